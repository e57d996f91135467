//! What a lossy `rulec opt` gains in size, and what it costs on the user's data.

use std::fmt::Write;
use std::path::PathBuf;

use itertools::Itertools;
use rulec_ir::{Datum, Graph, Tensor};
use rulec_optimize::largest_difference;

use super::data::read_folder;
use crate::{Device, Error, Model, Numerics, SessionOptions};

/// A model's size and outputs, to compare with another's.
pub struct Baseline<'a> {
    folders: &'a [PathBuf],
    bytes: usize,
    /// For each folder.
    outputs: Vec<Vec<Datum>>,
}

impl Baseline<'_> {
    /// The outputs are those for these folders of inputs.
    pub fn of<'a>(model: &mut Model, folders: &'a [PathBuf]) -> Result<Baseline<'a>, Error> {
        Ok(Baseline { folders, bytes: weight_bytes(&model.graph), outputs: run(model, folders)? })
    }

    /// How the weights and the outputs of `model` differ from those.
    pub fn compare(&self, model: &mut Model) -> Result<String, Error> {
        let (before, after) = (self.bytes, weight_bytes(&model.graph));
        let mut text = format!("\nweights: {before} bytes, now {after}");
        if after > 0 && after < before {
            let _ = write!(text, " ({:.2} times smaller)", before as f64 / after as f64);
        }
        if self.folders.is_empty() {
            return Ok(text + "\n`--data DIR` reports how far the outputs have moved\n");
        }
        let found = run(model, self.folders)?;
        let width = model.graph.outputs.iter().map(|output| output.name.chars().count()).fold(6, usize::max);
        let _ = writeln!(text, "\n\n{:width$}  largest error  rms error  same argmax", "output");
        for (index, output) in model.graph.outputs.iter().enumerate() {
            let mut drift = Drift::default();
            self.outputs.iter().zip(&found).for_each(|(wanted, found)| drift.add(&wanted[index], &found[index]));
            let [largest, rms, same] = drift.cells();
            let _ = writeln!(text, "{:width$}  {largest:>13}  {rms:>9}  {same:>11}", output.name);
        }
        Ok(text)
    }
}

/// Runs the model as it stands, with no lossy rule.
fn run(model: &mut Model, folders: &[PathBuf]) -> Result<Vec<Vec<Datum>>, Error> {
    if folders.is_empty() {
        return Ok(vec![]);
    }
    let chosen = model.passes.options.clone();
    let options = &mut model.passes.options;
    (options.pipeline, options.dump, options.numerics) = (None, None, chosen.numerics.min(Numerics::Rounding));
    let device = if cfg!(feature = "llvm") { Device::Cpu } else { Device::Reference };
    let session = model.session(&SessionOptions { device, seed: Some(0), ..SessionOptions::default() });
    model.passes.options = chosen;
    let session = session?;
    let outputs =
        |folder: &PathBuf| session.run(read_folder(folder, &model.graph)?).map_err(|error| Error::at(folder, error));
    folders.iter().map(outputs).collect()
}

/// A weight that several regions hold counts once.
fn weight_bytes(graph: &Graph) -> usize {
    let weights = graph.with_regions().into_iter().flat_map(|graph| &graph.nodes).filter_map(|node| node.as_constant());
    weights.map(Tensor::bytes).unique_by(|bytes| bytes.as_ptr_range()).map(|bytes| bytes.len()).sum()
}

/// How far one output has moved, over all runs.
#[derive(Default)]
struct Drift {
    largest: f64,
    squared_error: f64,
    squared_size: f64,
    /// The lines along the last axis of a float tensor, or the elements of any other.
    choices: usize,
    same_choices: usize,
    is_float: bool,
}

impl Drift {
    fn add(&mut self, wanted: &Datum, found: &Datum) {
        let tensors = wanted.as_tensor().zip(found.as_tensor()).filter(|(a, b)| a.ty() == b.ty());
        let numbers = tensors.and_then(|(a, b)| Some((a, a.to_f64s().ok()?, b.to_f64s().ok()?)));
        if let Some((_, a, b)) = numbers.as_ref().filter(|(tensor, ..)| !tensor.dtype().is_float()) {
            self.choices += a.len();
            self.same_choices += a.iter().zip(b).filter(|(a, b)| a == b).count();
            return;
        }
        (self.largest, self.is_float) = (self.largest.max(largest_difference(wanted, found)), true);
        let Some((tensor, a, b)) = numbers else { return };
        for (a, b) in a.iter().zip(&b).filter(|(a, _)| a.is_finite()) {
            self.squared_error += (a - b).powi(2);
            self.squared_size += a * a;
        }
        let Some(&width) = tensor.shape().last().filter(|&&width| width > 1) else { return };
        let best = |line: &[f64]| line.iter().position_max_by(|a, b| a.total_cmp(b));
        self.choices += a.len() / width;
        self.same_choices += a.chunks(width).zip(b.chunks(width)).filter(|(a, b)| best(a) == best(b)).count();
    }

    fn cells(&self) -> [String; 3] {
        let rms = (self.squared_error / self.squared_size.max(f64::MIN_POSITIVE)).sqrt();
        let error = |share: f64| if self.is_float { format!("{share:.1e}") } else { "-".into() };
        // Rounded down, so that 100% means all.
        let same = (1000 * self.same_choices).checked_div(self.choices);
        [error(self.largest), error(rms), same.map_or("-".into(), |share| format!("{}.{}%", share / 10, share % 10))]
    }
}
