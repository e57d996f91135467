//! A GPU, as one session sees it.

use std::sync::{Arc, Mutex, Weak};

use rulec_codegen::Image;
use rulec_codegen::gpu::Architecture;
use rulec_ir::{DeviceKind, DeviceName, refuse};

use super::cuda::Cuda;
use super::driver::Driver;
use super::held::Heap;
use super::link::{Link, Open};
use super::program::Program;
use super::simulator::Simulator;
use crate::{Executable, Loader, Meter, Pool, RunError, lock};

/// The GPUs that anything in this process uses. A tensor passes from one session to another, so they share these.
static OPEN: Mutex<Vec<(DeviceName, Weak<dyn Loading>)>> = Mutex::new(vec![]);

pub struct Card {
    gpu: Arc<dyn Loading>,
    heap: Heap,
}

trait Loading: Link {
    fn architecture(&self) -> Architecture;

    fn load(&self, image: Image, heap: Heap) -> Result<Box<dyn Executable>, RunError>;
}

impl<D: Driver> Loading for Open<D> {
    fn architecture(&self) -> Architecture {
        self.driver.architecture()
    }

    fn load(&self, image: Image, heap: Heap) -> Result<Box<dyn Executable>, RunError> {
        Ok(Box::new(Program::load(image, self.driver.clone(), heap)?))
    }
}

impl Card {
    /// A GPU whose memory nothing else shares.
    pub fn new(driver: impl Driver) -> Card {
        Card::with_new_meter(Arc::new(Open::new(driver)))
    }

    /// A `cuda` or `cuda-sim` device.
    pub fn open(name: DeviceName) -> Result<Card, RunError> {
        let mut open = lock(&OPEN);
        if let Some(gpu) = open.iter().filter(|(known, _)| *known == name).find_map(|(_, gpu)| gpu.upgrade()) {
            return Ok(Card::with_new_meter(gpu));
        }
        let card = match name.kind {
            DeviceKind::Cuda => Card::new(Cuda::open(name.ordinal)?),
            DeviceKind::CudaSim => Card::new(Simulator::from_environment()?),
            _ => refuse!(RunError::Device, "`{name}` is not a GPU"),
        };
        open.retain(|(_, gpu)| gpu.strong_count() > 0);
        open.push((name, Arc::downgrade(&card.gpu)));
        Ok(card)
    }

    fn with_new_meter(gpu: Arc<dyn Loading>) -> Card {
        Card { heap: Heap { link: gpu.clone(), meter: Arc::default() }, gpu }
    }

    /// The one whose code suits it best.
    pub fn architecture(&self) -> Architecture {
        self.gpu.architecture()
    }

    pub fn heap(&self) -> &Heap {
        &self.heap
    }
}

impl Loader for Card {
    fn load(&self, image: Image, _: &Pool) -> Result<Box<dyn Executable>, RunError> {
        self.gpu.load(image, self.heap.clone())
    }

    fn meter(&self) -> &Meter {
        &self.heap.meter
    }
}
