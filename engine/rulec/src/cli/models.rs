//! The commands that work on a model without running it.

use std::io;

use super::commands::{Build, Device, Explain, Inspect, Opt, Product};
use super::flags::{Passes, Source};
use super::progress;
use super::terminal::{has_color, print, tell, warn};
use crate::tools::{self, Baseline, Question};
use crate::{Error, ErrorKind, Format, Model, Numerics, Options};

/// Tests the user's rules that may run, and refuses a refuted one.
pub fn screen(passes: &Passes, source: &Source) -> Result<Options, Error> {
    let options = passes.checked_options(source);
    if !passes.no_verify {
        progress::doing("testing your rules");
        options.test_rules()?.iter().for_each(|warning| tell(&format!("warning: {warning}\n")));
    }
    progress::doing("reading the model");
    Ok(options)
}

pub fn opt(Opt { source, output, opset, target, checks, passes }: Opt) -> Result<(), Error> {
    let options = Options { target: target.map(Into::into), ..screen(&passes, &source)? };
    let mut model = Model::load_for_saving(&source.model, &options)?;
    opset.map(|opset| model.set_opset(opset)).transpose()?;
    let format = Format::of(&output)?;
    progress::doing("optimising");
    let validated =
        checks.validate.then(|| tools::validate(&model, format, &checks.data, checks.tolerance)).transpose()?;
    let compares = validated.is_none() && (options.numerics == Numerics::Lossy || !checks.data.is_empty());
    let baseline = compares.then(|| Baseline::of(&mut model, &checks.data)).transpose()?;
    let (mut model, report) = model.optimize(format)?;
    warn(&report);
    tools::expect(&model, &report, &checks.expect)?;
    let loss = baseline.map(|baseline| baseline.compare(&mut model)).transpose()?;
    progress::doing("writing");
    model.save(&output)?;
    print(&format!("{report}{}", validated.or(loss).unwrap_or_default()))
}

pub fn build(Build { source, output, emit, device, cpu, arch, passes }: Build) -> Result<(), Error> {
    let product = match (device, emit, cpu.as_deref(), arch.as_deref()) {
        (Device::Cpu, Product::So, cpu, None) => tools::Product::SharedLibrary(cpu),
        (Device::Cpu, Product::Llvm, cpu, None) => tools::Product::Llvm(cpu),
        (Device::Cpu, Product::Asm, cpu, None) => tools::Product::Assembly(cpu),
        (Device::Cuda, Product::Ptx, None, arch) => tools::Product::Ptx(arch),
        _ => {
            let rule = "`--device cuda` goes with `--emit ptx` and `--arch`, and `--device cpu` with the other forms and `--cpu`";
            return Err(Error::new(ErrorKind::Argument, rule));
        }
    };
    let options = passes.checked_options(&source);
    let build = tools::Build::new(&source.model, &options, product, &output)?;
    screen(&passes, &source)?;
    progress::doing("compiling");
    print(&build.write(warn)?)
}

pub fn inspect(Inspect { source, around, html, egraph, clusters, placing, passes }: Inspect) -> Result<(), Error> {
    let (path, session) = (&source.model, clusters.then(|| placing.options()));
    let options = if clusters || html.is_some() { screen(&passes, &source)? } else { passes.options(&source) };
    if let Some((page, node)) = html.as_ref().zip(egraph) {
        let model = if clusters { Model::load(path, &options) } else { Model::load_for_saving(path, &options) }?;
        return tools::draw_egraphs(&model, &node, (!clusters).then(|| Format::of(path).unwrap_or(Format::Onnx)), page);
    }
    if let Some(page) = html {
        return tools::draw(path, &options, session.as_ref(), &page).map(|report| warn(&report));
    }
    // A session has to start for its clusters. Otherwise the model is shown as far as it can be read.
    let model = match Model::load(path, &options) {
        Err(error) if !clusters => Model::load_for_saving(path, &options).map_err(|_| error)?,
        loaded => loaded?,
    };
    if let Some(node) = &around.around {
        return print(&tools::around(&model, node, around.depth)?);
    }
    let (text, report) = tools::summary(&model, path, session.as_ref())?;
    warn(&report);
    print(&text)
}

pub fn explain(Explain { source, rule, at, all, opset, target, run, passes }: Explain) -> Result<(), Error> {
    let (path, options) = (&source.model, Options { target: target.map(Into::into), ..passes.options(&source) });
    let mut model = if run { Model::load(path, &options) } else { Model::load_for_saving(path, &options) }?;
    opset.map(|opset| model.set_opset(opset)).transpose()?;
    let format = (!run).then(|| Format::of(path).ok().filter(|_| opset.is_none()).unwrap_or(Format::Onnx));
    let question = Question { rule: &rule, at: at.as_deref(), all, format, color: has_color(&io::stdout()) };
    print(&tools::explain(&model, &question)?)
}
