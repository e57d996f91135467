//! The driver of `cuda-sim`. Its streams do their work at once.

use std::env;
use std::ops::Range;
use std::sync::{Arc, Mutex};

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

impl Simulator {
    pub fn new(architecture: Architecture, order: Order) -> Simulator {
        // The first place is taken, so that no address is null.
        Simulator { architecture, order, heap: Heap::new(vec![vec![POISON]].into()), tamper: Box::new(str::to_string) }
    }

    /// With the order that `RULEC_SIM_ORDER` gives.
    pub fn from_environment() -> Result<Simulator, RunError> {
        let order = match &*env::var_os("RULEC_SIM_ORDER").unwrap_or_default().to_string_lossy() {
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
        Ok(Simulator::new(Architecture::Sm80, order))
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
        let launch = Launch { kernel, blocks, threads, shared_bytes, parameters, order: self.order };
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
