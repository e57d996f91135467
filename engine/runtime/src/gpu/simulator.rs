//! The driver of `cuda-sim`. Its streams do their work at once.

use std::env;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use rulec_codegen::Kernels;
use rulec_ir::{OpError, refuse};
use rulec_simulator::{self as simulator, Launch, Module, Order};

use super::Architecture;
use super::driver::{Call, Driver, Parameter, Span};
use crate::resources::lock;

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
        Simulator { architecture, order, heap: Heap::default(), tamper: Box::new(str::to_string) }
    }

    /// With the order that `RULEC_SIM_ORDER` gives.
    pub fn from_environment() -> Result<Simulator, OpError> {
        let order = match &*env::var_os("RULEC_SIM_ORDER").unwrap_or_default().to_string_lossy() {
            "" => Order::Shuffled(0),
            "forward" => Order::Forward,
            "reverse" => Order::Reverse,
            other => match other.parse() {
                Ok(seed) => Order::Shuffled(seed),
                Err(_) => refuse!("RULEC_SIM_ORDER is `{other}`, but must be `forward`, `reverse` or a seed"),
            },
        };
        Ok(Simulator::new(Architecture::Sm80, order))
    }

    fn with_bytes(&self, span: Span, work: impl FnOnce(&mut [u8])) -> Result<(), OpError> {
        let ((number, range), mut heap) = (locate(span), lock(&self.heap));
        let bytes = heap.get_mut(number).and_then(|allocation| allocation.get_mut(range));
        bytes.map(work).ok_or_else(|| OpError("cuda-sim: a copy is out of bounds".into()))
    }

    fn run(
        &self,
        module: &Module,
        Call { label, kernel, blocks, threads, parameters, .. }: &Call,
    ) -> Result<(), OpError> {
        let translate = |parameter: &Parameter| match *parameter {
            Parameter::Integer(value) => simulator::Parameter::Integer(value),
            Parameter::Pointer { buffer, offset } => {
                let (allocation, buffer) = locate(buffer);
                simulator::Parameter::Pointer { allocation, buffer, offset }
            }
        };
        let (kernel, parameters) = (&Kernels::symbol(*kernel), &Vec::from_iter(parameters.iter().map(translate)));
        let launch = Launch { kernel, blocks: *blocks, threads: *threads, parameters, order: self.order };
        module
            .run(&launch, &mut lock(&self.heap))
            .map_err(|fault| OpError(format!("cuda-sim: `{label}` failed: {fault}")))
    }
}

impl Driver for Simulator {
    type Memory = Allocation;
    type Module = Arc<Module>;
    type Stream = ();
    type Recording = (Arc<Module>, Vec<Call>);

    fn architecture(&self) -> Architecture {
        self.architecture
    }

    fn allocate(&self, size: usize) -> Result<(Allocation, u64), OpError> {
        let mut bytes = vec![];
        if size >> OFFSET_BITS > 0 || bytes.try_reserve_exact(size).is_err() {
            refuse!("cannot allocate {size} bytes on the simulated GPU");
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

    fn load(&self, ptx: &str, _: usize) -> Result<Arc<Module>, OpError> {
        Module::parse(&(self.tamper)(ptx)).map(Arc::new).map_err(|fault| OpError(format!("cuda-sim: {fault}")))
    }

    fn stream(&self) -> Result<(), OpError> {
        Ok(())
    }

    fn upload(&self, (): &(), address: u64, bytes: &[u8]) -> Result<(), OpError> {
        self.with_bytes(Span { address, size: bytes.len() }, |target| target.copy_from_slice(bytes))
    }

    fn download(&self, (): &(), address: u64, bytes: &mut [u8]) -> Result<(), OpError> {
        self.with_bytes(Span { address, size: bytes.len() }, |source| bytes.copy_from_slice(source))
    }

    fn clear(&self, (): &(), span: Span) -> Result<(), OpError> {
        self.with_bytes(span, |bytes| bytes.fill(0))
    }

    unsafe fn launch(&self, (): &(), module: &Arc<Module>, call: &Call) -> Result<(), OpError> {
        self.run(module, call)
    }

    unsafe fn record(&self, (): &(), module: &Arc<Module>, calls: &[Call]) -> Result<Self::Recording, OpError> {
        Ok((module.clone(), calls.to_vec()))
    }

    fn replay(&self, (): &(), (module, calls): &Self::Recording) -> Result<(), OpError> {
        calls.iter().try_for_each(|call| self.run(module, call))
    }

    fn synchronize(&self, (): &()) -> Result<(), OpError> {
        Ok(())
    }
}
