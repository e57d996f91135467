//! `rulec build`.

use std::path::Path;

use rulec_codegen::gpu::{Architecture, Gpu};
use rulec_codegen::{Cpu, Emit, Target};
use rulec_compile::{compile_whole, listing, purpose};
use rulec_formats::{Files, Use, write_whole};

use super::shared_library::{self, Paths};
use crate::{Error, Model, Options, Report};

/// What is written, with the name of the CPU or the GPU that it is for unless that is the default.
#[derive(Clone, Copy)]
pub enum Product<'a> {
    /// A shared library, a C header and a weights file.
    SharedLibrary(Option<&'a str>),
    /// The kernels, as LLVM IR.
    Llvm(Option<&'a str>),
    /// The kernels, as assembly.
    Assembly(Option<&'a str>),
    /// The kernels, as PTX.
    Ptx(Option<&'a str>),
}

/// A model that is to be compiled for use without rulec.
pub struct Build<'a> {
    paths: [&'a Path; 2],
    options: &'a Options,
    target: Target,
    emit: Emit,
    library: Option<Paths>,
}

impl<'a> Build<'a> {
    /// Checks what can be known without reading the model.
    pub fn new(model: &'a Path, options: &'a Options, product: Product, output: &'a Path) -> Result<Build<'a>, Error> {
        let cpu = |name| Cpu::chosen(name, Cpu::portable).map(Target::Cpu);
        let (target, emit) = match product {
            Product::SharedLibrary(name) => (cpu(name)?, Emit::Object),
            Product::Llvm(name) => (cpu(name)?, Emit::Llvm),
            Product::Assembly(name) => (cpu(name)?, Emit::Assembly),
            Product::Ptx(name) => {
                let architecture = name.map_or(Ok(Architecture::Sm80), Architecture::named)?;
                (Target::Gpu(Gpu { architecture, precision: options.gpu_precision() }), Emit::Assembly)
            }
        };
        if output.canonicalize().is_ok_and(|output| model.canonicalize().is_ok_and(|model| model == output)) {
            return Err(Error::at(output, Error::argument("this is the model, which would be lost")));
        }
        let library = (emit == Emit::Object).then(|| Paths::beside(output)).transpose()?;
        Ok(Build { paths: [model, output], options, target, emit, library })
    }

    /// Writes the files. `optimized` is told what the passes did. The text says what was written besides the output.
    pub fn write(&self, optimized: impl FnOnce(&Report)) -> Result<String, Error> {
        let [path, output] = self.paths;
        let model = Model::read(path.into(), self.options, Use::Building, Files::default())?;
        model.unverified.verify_all(&[])?;
        let (graph, mut report) = model.passes.run(&model.library, model.graph.clone(), purpose(&self.target))?;
        let passes = model.passes.for_programs(&model.library, &model.graph)?;
        let compiled = compile_whole(&model.library, &model.graph, &graph, &passes, &self.target);
        report.add_firings(&passes);
        optimized(&report);
        let compiled = compiled.map_err(|error| {
            Error::from(error).reworded(|cause| format!("{}: cannot be built: {cause}", path.display()))
        })?;
        let (Some(paths), Target::Cpu(cpu)) = (&self.library, &self.target) else {
            let text = listing(&compiled, &self.target, self.emit)?;
            write_whole(output, |out| out.write_all(&text))?;
            return Ok(String::new());
        };
        let defaults = Vec::from_iter(model.graph.inputs.iter().map(|input| input.default.clone()));
        shared_library::write(&compiled, &defaults, cpu, paths)?;
        let [library, header, weights] = [&paths.library, &paths.header, &paths.weights].map(|path| path.display());
        Ok(format!("wrote {library} for {}, with {header} and {weights}\n", cpu.name()))
    }
}
