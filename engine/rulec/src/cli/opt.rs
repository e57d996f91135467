//! `rulec opt`.

use super::arguments::Opt;
use super::loss::Baseline;
use super::progress;
use super::terminal::{print, warn};
use crate::{Error, Format, Model, Numerics};

pub fn opt(arguments: &Opt) -> Result<(), Error> {
    super::verify::screen(&arguments.passes, &arguments.source)?;
    let mut model = Model::load_for_saving(&arguments.source.model, &arguments.passes.options(&arguments.source))?;
    if let Some(opset) = arguments.opset {
        model.set_opset(opset)?;
    }
    let format = Format::of(&arguments.output)?;
    progress::doing("optimising");
    let validated = arguments.checks.validate.then(|| arguments.checks.validate(&model, format)).transpose()?;
    let (data, is_lossy) = (&arguments.checks.data, model.passes.options.numerics == Numerics::Lossy);
    let compares = validated.is_none() && (is_lossy || !data.is_empty());
    let baseline = compares.then(|| Baseline::of(&mut model, data)).transpose()?;
    let (mut model, report) = model.optimize(format)?;
    warn(&report);
    arguments.checks.expect(&model, &report)?;
    let loss = baseline.map(|baseline| baseline.compare(&mut model)).transpose()?;
    progress::doing("writing");
    model.save(&arguments.output)?;
    print(&format!("{report}{}", validated.or(loss).unwrap_or_default()))
}
