//! Graphs of core ops to PTX, and PTX to programs.

use std::sync::Arc;

use rulec_codegen::{Compiled, Kernels};
use rulec_dsl::Library;
use rulec_ir::{Block, Graph, OpError};

use super::program::Program;
use super::{Driver, Gpu};
use crate::cpu::{Image, Pool};
use crate::plan::compile_whole;
use crate::session::check_supported;
use crate::{Backend, Executable, Meter};

pub struct Compiler<D> {
    driver: Arc<D>,
    meter: Arc<Meter>,
    pub gpu: Gpu,
}

impl<D: Driver> Compiler<D> {
    pub fn new(driver: D, tf32: bool) -> Compiler<D> {
        Compiler {
            gpu: Gpu { architecture: driver.architecture(), tf32 },
            driver: driver.into(),
            meter: Arc::default(),
        }
    }
}

impl<D: Driver> Backend for Compiler<D> {
    fn schedule(&self, graph: &Graph) -> Result<Compiled, OpError> {
        rulec_codegen::gpu::compile(graph, &self.gpu)
    }

    fn emit(&self, Compiled { plan, kernels, constants }: Compiled) -> Result<Image, OpError> {
        let object = Block(kernels.ptx(self.gpu.architecture)?.into());
        Ok(Image { plan, object, constants: constants.iter().map(|tensor| Block(tensor.bytes().clone())).collect() })
    }

    fn load(&self, image: Image, _: &Pool) -> Result<Box<dyn Executable>, OpError> {
        Ok(Box::new(Program::load(self.driver.clone(), self.meter.clone(), image)?))
    }

    fn shared_meter(&self) -> &Arc<Meter> {
        &self.meter
    }
}

/// The PTX of a whole model, after a list of its launches. It needs no driver. `optimized` is what the passes made of
/// `original`, and an error names what needs the evaluator.
pub fn listing(library: &Library, original: &Graph, optimized: Graph, gpu: &Gpu) -> Result<String, OpError> {
    check_supported(library, &optimized)?;
    let Compiled { plan, kernels, .. } =
        compile_whole(library, original, optimized, &|graph| rulec_codegen::gpu::compile(graph, gpu))?;
    let mut text = format!("// At most {} launches a run. Those with no blocks are left out.\n", plan.grids.stages);
    for (when, launches) in [("setup", &plan.setup), ("run", &plan.launches)] {
        for launch in launches {
            let (name, threads) = (Kernels::symbol(launch.kernel), plan.grids.threads[launch.kernel]);
            let line = format!("// {when} {name}: {}; {} blocks of {threads}", launch.label, launch.tasks);
            // A symbol's name may hold anything.
            text.extend(line.chars().map(|letter| if letter.is_ascii_graphic() { letter } else { ' ' }).chain(['\n']));
        }
    }
    Ok(text + &kernels.ptx(gpu.architecture)?)
}
