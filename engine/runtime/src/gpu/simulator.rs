//! The driver of `cuda-sim`. Its streams do their work at once.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{env, fs};

use rulec_codegen::gpu::Architecture;
use rulec_codegen::{Grids, Kernels};
use rulec_ir::refuse;
use rulec_simulator::{self as simulator, Launch, Module, Order};

use super::driver::{Call, Driver, Parameter, Span, Users};
use crate::{RunError, Traffic, lock};

/// An address has the number of its allocation above this many bits, which also bound an allocation's size.
const OFFSET_BITS: u32 = 33;
/// What new memory is full of. It reads as NaN, so that using an element that nothing wrote shows.
const POISON: u8 = 0xff;

/// A free place has an empty allocation.
type Heap = Arc<Mutex<Vec<Vec<u8>>>>;

pub struct Simulator {
    architecture: Architecture,
    order: Order,
    /// See [`Launch::sample`].
    sample: Option<u64>,
    /// Where it leaves each module that it loads.
    ptx_folder: Option<PathBuf>,
    heap: Heap,
    /// Changes the PTX before it is loaded, for tests of what the simulator notices.
    pub tamper: Box<dyn Fn(&str) -> String + Send + Sync>,
}

pub struct Allocation {
    heap: Heap,
    number: usize,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        lock(&self.heap)[self.number] = vec![];
    }
}

fn locate(Span { address, size }: Span) -> (usize, Range<usize>) {
    let start = (address & ((1 << OFFSET_BITS) - 1)) as usize;
    ((address >> OFFSET_BITS) as usize, start..start + size)
}

/// Names the file after its text, as several sessions may share the folder.
fn save(ptx: &str, folder: &Path) -> Result<(), RunError> {
    let mut hasher = DefaultHasher::new();
    ptx.hash(&mut hasher);
    let file = folder.join(format!("{:016x}.ptx", hasher.finish()));
    let written = fs::create_dir_all(folder).and_then(|()| fs::write(&file, ptx));
    written.map_err(|error| RunError::Device(format!("RULEC_SIM_PTX: cannot write {}: {error}", file.display())))
}

impl Simulator {
    pub fn new(architecture: Architecture, order: Order) -> Simulator {
        // The first place is taken, so that no address is null.
        Simulator {
            architecture,
            order,
            sample: None,
            ptx_folder: None,
            heap: Heap::new(vec![vec![POISON]].into()),
            tamper: Box::new(str::to_string),
        }
    }

    /// As the variables `RULEC_SIM_*` say.
    pub fn from_environment() -> Result<Simulator, RunError> {
        let setting = |name: &str| env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
        let order = match &*setting("RULEC_SIM_ORDER") {
            "" => Order::Shuffled(0),
            "forward" => Order::Forward,
            "reverse" => Order::Reverse,
            other => match other.parse() {
                Ok(seed) => Order::Shuffled(seed),
                Err(_) => refuse!(
                    RunError::Device,
                    "RULEC_SIM_ORDER is `{other}`, but must be `forward`, `reverse` or a seed"
                ),
            },
        };
        let sample = match &*setting("RULEC_SIM_SAMPLE") {
            "" => None,
            other => match other.parse() {
                Ok(instructions) => Some(instructions),
                Err(_) => refuse!(RunError::Device, "RULEC_SIM_SAMPLE is `{other}`, but must count instructions"),
            },
        };
        let architecture = match &*setting("RULEC_SIM_ARCH") {
            "" => Architecture::Sm80,
            name => Architecture::named(name).map_err(|error| RunError::Device(format!("RULEC_SIM_ARCH: {error}")))?,
        };
        let ptx_folder = env::var_os("RULEC_SIM_PTX").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        Ok(Simulator { sample, ptx_folder, ..Simulator::new(architecture, order) })
    }

    fn with_bytes(&self, span: Span, work: impl FnOnce(&mut [u8])) -> Result<(), RunError> {
        let ((number, range), mut heap) = (locate(span), lock(&self.heap));
        let bytes = heap.get_mut(number).and_then(|allocation| allocation.get_mut(range));
        bytes.map(work).ok_or_else(|| RunError::Device("cuda-sim: a copy is out of bounds".into()))
    }

    fn run(
        &self,
        module: &Module,
        Call { label, kernel, blocks, threads, shared_bytes, parameters, .. }: &Call,
    ) -> Result<Traffic, RunError> {
        let translate = |parameter: &Parameter| match *parameter {
            Parameter::Integer(value) => simulator::Parameter::Integer(value),
            Parameter::Pointer { buffer, offset } => {
                let (allocation, buffer) = locate(buffer);
                simulator::Parameter::Pointer { allocation, buffer, offset }
            }
        };
        let (kernel, parameters) = (&Kernels::symbol(*kernel), &Vec::from_iter(parameters.iter().map(translate)));
        let (blocks, threads, shared_bytes) = (*blocks, *threads, *shared_bytes);
        let launch =
            Launch { kernel, blocks, threads, shared_bytes, parameters, order: self.order, sample: self.sample };
        module
            .run(&launch, &mut lock(&self.heap))
            .map(|simulator::Traffic { bytes, coalesced_bytes }| Traffic { bytes, coalesced_bytes })
            .map_err(|fault| RunError::Device(format!("cuda-sim: `{label}` failed: {fault}")))
    }
}

impl Driver for Simulator {
    type Memory = Allocation;
    type Pinned = Vec<u8>;
    type Module = Arc<Module>;
    type Stream = ();
    type Recording = (Arc<Module>, Vec<Call>);

    const TIMED_REPEATS: usize = 0;

    fn architecture(&self) -> Architecture {
        self.architecture
    }

    fn allocate(&self, size: usize) -> Result<(Allocation, u64), RunError> {
        let mut bytes = vec![];
        if size >> OFFSET_BITS > 0 || bytes.try_reserve_exact(size).is_err() {
            refuse!(RunError::Limit, "cannot allocate {size} bytes on the simulated GPU");
        }
        bytes.resize(size, POISON);
        let mut heap = lock(&self.heap);
        let number = heap.iter().position(Vec::is_empty).unwrap_or(heap.len());
        match heap.get_mut(number) {
            Some(free) => *free = bytes,
            None => heap.push(bytes),
        }
        Ok((Allocation { heap: self.heap.clone(), number }, (number as u64) << OFFSET_BITS))
    }

    fn pin(&self, size: usize) -> Result<(Vec<u8>, *mut u8), RunError> {
        let mut bytes = vec![POISON; size];
        let start = bytes.as_mut_ptr();
        Ok((bytes, start))
    }

    fn load(&self, ptx: &str, _: &Grids) -> Result<Arc<Module>, RunError> {
        self.ptx_folder.iter().try_for_each(|folder| save(ptx, folder))?;
        Module::parse(&(self.tamper)(ptx)).map(Arc::new).map_err(|fault| RunError::Device(format!("cuda-sim: {fault}")))
    }

    fn stream(&self) -> Result<(), RunError> {
        Ok(())
    }

    fn handle((): &()) -> u64 {
        1
    }

    fn has(&self, span: Span) -> bool {
        self.with_bytes(span, |_| {}).is_ok()
    }

    unsafe fn upload(&self, (): &(), to: Span, from: *const u8) -> Result<(), RunError> {
        // SAFETY: the caller vouches for the bytes, which are no part of the heap.
        self.with_bytes(to, |target| unsafe { target.as_mut_ptr().copy_from_nonoverlapping(from, target.len()) })
    }

    unsafe fn download(&self, (): &(), from: Span, to: *mut u8) -> Result<(), RunError> {
        // SAFETY: the caller vouches for the room, which is no part of the heap.
        self.with_bytes(from, |source| unsafe { to.copy_from_nonoverlapping(source.as_ptr(), source.len()) })
    }

    fn copy(&self, (): &(), to: Span, from: u64) -> Result<(), RunError> {
        let mut bytes = vec![];
        self.with_bytes(Span { address: from, ..to }, |source| bytes = source.to_vec())?;
        self.with_bytes(to, |target| target.copy_from_slice(&bytes))
    }

    fn clear(&self, (): &(), span: Span) -> Result<(), RunError> {
        self.with_bytes(span, |bytes| bytes.fill(0))
    }

    unsafe fn launch(&self, (): &(), module: &Arc<Module>, call: &Call) -> Result<Option<Traffic>, RunError> {
        self.run(module, call).map(Some)
    }

    unsafe fn record(&self, module: &Arc<Module>, calls: &[Call]) -> Result<Self::Recording, RunError> {
        Ok((module.clone(), calls.to_vec()))
    }

    fn replay(&self, (): &(), (module, calls): &Self::Recording) -> Result<(), RunError> {
        calls.iter().try_for_each(|call| self.run(module, call).map(drop))
    }

    fn synchronize(&self, (): &()) -> Result<(), RunError> {
        Ok(())
    }

    fn wait_for(&self, _: Users) -> Result<(), RunError> {
        Ok(())
    }
}
