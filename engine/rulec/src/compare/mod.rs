//! Whether two models are the same, and if not, where they part.
//!
//! Their [interface] is matched first. Then a [proof] is tried, in one e-graph. If that fails, a [trial] runs both.
//! A walk in [lockstep] finds where they part or, if they differ in structure, a [sketch] of each value does.

mod comparison;
mod interface;
mod lockstep;
mod proof;
mod sketch;
mod trial;

use std::path::PathBuf;

use rulec_dsl::bind_inputs;
use rulec_ir::{Graph, OpError, refuse};
use rulec_session::with_deep_stack;

pub use comparison::{Comparison, Likeness, OutputError, Parting, PartingNode};
use interface::{Interface, Mismatch};
use lockstep::Typed;
use proof::{Candidate, Outcome, Proof, is_tensorflow};
use trial::Trial;

use crate::session::input_position;
use crate::tools::data::read_folder;
use crate::{Datum, Error, Options, Source, random};

/// How two models are run, if they cannot be shown equal.
#[derive(Clone, Debug, Default)]
pub struct CompareOptions {
    /// A folder of `input_N.pb` files. With neither this nor `inputs`, the inputs are random.
    pub data: Option<PathBuf>,
    /// Inputs by their names in the first model.
    pub inputs: Vec<(String, Datum)>,
    /// The difference that counts as close, as a share of an output's largest value. By default it is 1e-4, more for
    /// narrow floats, and 0 for integers.
    pub tolerance: Option<f64>,
    /// What random inputs are drawn from.
    pub seed: u64,
}

/// Says whether two models of any formats compute the same, as `rulec compare` does. No lossy rule is used.
///
/// ```
/// # use rulec::*;
/// # let folder = tempfile::tempdir()?;
/// let (source, small) = ("examples/block.graph", folder.path().join("small.onnx"));
/// Model::load_for_saving(source, &Options::default())?.optimize(Format::Onnx)?.0.save(&small)?;
/// let comparison = compare(source, &small, &Options::default(), &CompareOptions::default())?;
/// assert_eq!(comparison.verdict, Likeness::Equal);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn compare(
    first: impl Into<Source>,
    second: impl Into<Source>,
    options: &Options,
    running: &CompareOptions,
) -> Result<Comparison, Error> {
    let sources = [first.into(), second.into()];
    if running.tolerance.is_some_and(|share| !(0.0..f64::INFINITY).contains(&share)) {
        refuse!(Error::argument, "the tolerance must be a number, 0 or more");
    }
    if options.dump.is_some() {
        refuse!(Error::argument, "a comparison writes no dump; `opt` does");
    }
    let picks = options.signature.iter().chain(&options.feeds).chain(&options.fetches).chain(&options.initializer);
    if (picks.count() > 0 || options.restore.is_some()) && !sources.iter().any(is_tensorflow) {
        refuse!(
            Error::argument,
            "a signature, feeds, fetches and variables are for TensorFlow models, and neither is one"
        );
    }
    with_deep_stack(|| {
        let [first, second] = sources;
        compare_loaded(&[Candidate::load(first, options)?, Candidate::load(second, options)?], options, running)
    })
}

fn compare_loaded(
    candidates: &[Candidate; 2],
    options: &Options,
    running: &CompareOptions,
) -> Result<Comparison, Error> {
    let different = |mismatch: Mismatch| Ok(Comparison::new(Likeness::Different, mismatch.to_string()));
    let libraries = candidates.each_ref().map(|candidate| &candidate.model.library);
    let originals = candidates.each_ref().map(|candidate| &candidate.graph);
    let mut interface = match Interface::of(originals) {
        Ok(interface) => interface,
        Err(mismatch) => return different(mismatch),
    };
    for (name, size) in &options.dims {
        match interface.fix(name, *size) {
            Ok(true) if *size <= rulec_ir::MAX_DIM as usize => {}
            Ok(false) => refuse!(Error::argument, "neither model has a dimension `{name}`"),
            _ => refuse!(Error::argument, "`{name}` cannot be {size} in both models"),
        }
    }
    let graphs = match interface.settle(libraries, originals) {
        Ok(graphs) => graphs,
        Err(error) if options.dims.is_empty() => return different(Mismatch::Sizes(error)),
        Err(error) => refuse!(Error::argument, "the models do not both take these dimensions: {error}"),
    };
    let given = given_inputs(&interface.shared, running)?;
    let comparison = match (Proof { candidates, interface: &interface, graphs: &graphs }).attempt()? {
        Outcome::Joined(reason) => Comparison::new(Likeness::Equal, reason),
        Outcome::Apart(alignment) => {
            let sides = [0, 1].map(|side| Typed { library: libraries[side], graph: &graphs[side] });
            let is_random = given.is_none();
            let drawn = || arranged(&interface.shared, random::inputs(&interface.shared, &graphs[0], running.seed)?);
            let inputs = given.map_or_else(drawn, Ok);
            Trial { sides, inputs, is_random, tolerance: running.tolerance }.judge(alignment.as_deref())
        }
    };
    Ok(Comparison { conditions: interface.conditions, ..comparison })
}

/// One for each shared input, unless the caller gave none.
fn given_inputs(shared: &Graph, running: &CompareOptions) -> Result<Option<Vec<Datum>>, Error> {
    if running.data.is_none() && running.inputs.is_empty() {
        return Ok(None);
    }
    running.inputs.iter().try_for_each(|(name, _)| input_position(shared, name).map(drop))?;
    let mut given = running.inputs.clone();
    given.extend(running.data.as_ref().map(|folder| read_folder(folder, shared)).transpose()?.unwrap_or_default());
    let inputs = arranged(shared, given)?;
    if let Some(fact) = shared.facts.broken_by(&bind_inputs(shared, &inputs)?) {
        refuse!(Error::argument, "the models are compared where `{fact}`, which these inputs break");
    }
    Ok(Some(inputs))
}

/// Of two values for one name, the earlier counts.
fn arranged(shared: &Graph, given: Vec<(String, Datum)>) -> Result<Vec<Datum>, OpError> {
    let value = |input: &rulec_ir::Input| {
        let named = given.iter().find(|(name, _)| **name == *input.name).map(|(_, datum)| datum.clone());
        let missing = || OpError::Argument(format!("the input `{}` ({}) is missing", input.name, input.declared));
        named.or_else(|| input.default.clone().map(Datum::from)).ok_or_else(missing)
    };
    shared.inputs.iter().map(value).collect()
}
