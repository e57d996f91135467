//! `rulec build`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::arguments::{Passes, Source};
use crate::Error;

#[derive(Args)]
pub struct Build {
    #[command(flatten)]
    source: Source,
    /// The file to write; a library gets a `.h` and a `.weights` file beside it
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// What to write
    #[arg(long, value_enum, default_value = "so", default_value_if("device", "cuda", "ptx"))]
    emit: Product,
    /// What to compile for
    #[arg(long, value_enum, default_value = "cpu")]
    device: Device,
    /// The CPU to compile for, such as `avx2`, `avx512` or `neon` [default: the best that this machine runs]
    #[arg(long, value_name = "NAME")]
    cpu: Option<String>,
    /// The GPU to compile for [default: sm_80]
    #[arg(long, value_name = "NAME", value_parser = ["sm_80", "sm_90"], conflicts_with = "cpu")]
    arch: Option<String>,
    #[command(flatten)]
    passes: Passes,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Product {
    /// A shared library, a C header and a weights file
    So,
    /// The kernels, as LLVM IR
    Llvm,
    /// The kernels, as assembly
    Asm,
    /// The kernels for `--device cuda`, as PTX
    Ptx,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Device {
    Cpu,
    Cuda,
}

#[cfg(feature = "llvm")]
pub fn build(Build { source, output, emit, device, cpu, arch, passes }: &Build) -> Result<(), Error> {
    use rulec_runtime::cpu::{Emit, Export, Target};
    use rulec_runtime::gpu::{self, Architecture, Gpu};

    use super::terminal::{print, warn};
    use crate::shared_library::{self, Paths};

    let for_gpu = *device == Device::Cuda;
    if for_gpu != (*emit == Product::Ptx) || if for_gpu { cpu } else { arch }.is_some() {
        rulec_ir::refuse!(
            "`--device cuda` goes with `--emit ptx` and `--arch`, and `--device cpu` with the other forms and `--cpu`"
        );
    }
    let target = Target::chosen(cpu.as_deref(), Target::portable)?;
    if output.canonicalize().is_ok_and(|output| source.model.canonicalize().is_ok_and(|model| model == output)) {
        return Err(Error::at(output, "this is the model, which would be lost"));
    }
    let paths = (*emit == Product::So).then(|| Paths::beside(output)).transpose()?;

    super::verify::screen(passes, source)?;
    let model = crate::Model::load(&source.model, &passes.options(source))?;
    model.unverified.verify_all(&[])?;
    super::progress::doing("compiling");
    let (optimized, report) =
        model.passes.run(&model.library, model.graph.clone(), crate::compiled::passes(for_gpu))?;
    warn(&report);
    let unbuildable = |error| Error::at(&source.model, format!("cannot be built: {error}"));
    if for_gpu {
        let architecture = arch.as_deref().map_or(Ok(Architecture::Sm80), Architecture::named)?;
        let gpu = Gpu { architecture, tf32: crate::placement::allows_tf32(&model) };
        let text = gpu::listing(&model.library, &model.graph, optimized, &gpu).map_err(unbuildable)?;
        return Ok(rulec_formats::write_whole(output, |out| out.write_all(text.as_bytes()))?);
    }
    let export = Export::new(&model.library, &model.graph, optimized, target).map_err(unbuildable)?;

    let Some(paths) = paths else {
        let text = export.kernels(if *emit == Product::Llvm { Emit::Llvm } else { Emit::Assembly })?;
        return Ok(rulec_formats::write_whole(output, |out| out.write_all(&text))?);
    };
    shared_library::write(&export, &paths)?;
    let [library, header, weights] = [&paths.library, &paths.header, &paths.weights].map(|path| path.display());
    print(&format!("wrote {library} for {}, with {header} and {weights}\n", export.target().name()))
}

#[cfg(not(feature = "llvm"))]
pub fn build(_: &Build) -> Result<(), Error> {
    rulec_ir::refuse!("`rulec build` needs the `llvm` feature, which this build leaves out")
}
