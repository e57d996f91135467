//! Checks each match of a user's rule where it is applied: at that model's own shapes, settings and constants.
//!
//! Samples can miss the one shape at which a rule is wrong. The model in hand either has that shape or does not.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, MutexGuard, PoisonError};

use fastrand::Rng;
use itertools::Itertools;
use rulec_dsl::{Form, Library, Rule, print_briefly};
use rulec_ir::{Bindings, Dim, Graph, Symbol, Tensor};
use rulec_rules::Referee;
use rustc_hash::FxHashSet;

use crate::case::{Case, Difference, at_sizes};
use crate::counterexample::first_difference;
use crate::general::{Ignored, exemption, is_understood, reads};
use crate::generate::Problem;
use crate::judge::Finding;
use crate::loss::tolerance;
use crate::values::Draw;

/// The work after which no further run of one match is started, and that of a run which is never started.
const MAX_WORK: usize = 5_000_000;
const MAX_RUN_WORK: usize = 1 << 28;

/// Sizes for the symbols of a match, which each take one in turn: unequal ones, 1, equal ones, and a long one.
const SIZES: [&[i64]; 6] = [&[3, 2, 5, 7], &[1], &[2], &[2, 300, 3], &[300, 2, 3], &[6, 10, 4]];
/// For a model whose facts rule all those out. Windows and patches need the larger ones.
const OTHER_SIZES: [&[i64]; 8] = [&[8], &[16], &[2, 32], &[32], &[64], &[2, 128], &[2, 224], &[256]];

/// The referee of a user's rules.
#[derive(Debug, Default)]
pub struct InPlace(Mutex<Record>);

#[derive(Debug, Default)]
struct Record {
    /// A digest of each match that has passed.
    passed: FxHashSet<u64>,
    warnings: BTreeSet<String>,
}

impl InPlace {
    /// A line for each rule that had a match which could not be checked.
    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.record().warnings).into_iter().collect()
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Referee for InPlace {
    fn watches(&self, library: &Library, rule: &Rule) -> bool {
        !library.is_standard(rule.key.file) && exemption(library, rule).is_none()
    }

    fn objection(&self, library: &Library, rule: &Rule, before: Graph, after: Graph) -> Option<String> {
        let problem = Problem::new(library, rule);
        let digest = digest(&problem, [&before, &after]);
        if self.record().passed.contains(&digest) {
            return None;
        }
        match problem.check_match(&before, &after) {
            Err(objection) => return Some(objection),
            Ok(Some(why)) => {
                _ = self.record().warnings.insert(format!("a match of `{}` was not checked: {why}", rule.name()))
            }
            Ok(None) => {}
        }
        self.record().passed.insert(digest);
        None
    }
}

/// Equal layers have one digest, unless the outcome may go by their weights.
fn digest(problem: &Problem, sides: [&Graph; 2]) -> u64 {
    let (library, rule, mut hasher) = (problem.library, problem.rule, DefaultHasher::new());
    let mut expressions = rule.item.statements.iter().map(|line| line.expr()).chain([&rule.item.replacement]);
    let goes_by_weights = problem.is_lossy()
        || !is_understood(library, rule)
        || expressions.any(|expr| reads(library, rule.key, expr, Ignored::Contents.words()));
    rule.key.hash(&mut hasher);
    for side in sides {
        side.output_values().collect_vec().hash(&mut hasher);
        for node in &side.nodes {
            (node.op, &node.operands, &node.results).hash(&mut hasher);
            match node.as_constant() {
                Some(tensor) if goes_by_weights || !tensor.dtype().is_float() => tensor.bytes().hash(&mut hasher),
                Some(_) => {}
                None => node.attrs.hash(&mut hasher),
            }
        }
    }
    hasher.finish()
}

/// The symbols of the match, and then the others that its facts tie them to.
pub fn symbols(graph: &Graph) -> (Vec<Symbol>, usize) {
    let in_dims = |dims: &mut dyn Iterator<Item = &Dim>| {
        let mut found = vec![];
        dims.for_each(|dim| dim.visit_symbols(&mut |symbol| found.push(symbol)));
        found.into_iter().unique().collect_vec()
    };
    let own = in_dims(&mut graph.inputs.iter().flat_map(|input| graph[input.value].all_dims()));
    let others = in_dims(&mut graph.facts.iter().flat_map(|fact| fact.dims()));
    let count = own.len();
    (own.into_iter().chain(others).unique().collect(), count)
}

fn bound(graph: &Graph, symbols: &[Symbol], sizes: &[i64]) -> Option<Bindings> {
    let free: Bindings = symbols.iter().copied().zip(sizes.iter().copied().cycle()).collect();
    let solved =
        |(&symbol, &size): (&Symbol, &i64)| (symbol, graph.facts.simplify(&symbol.into()).eval(&free).unwrap_or(size));
    let bindings: Bindings = free.iter().map(solved).collect();
    (bindings.values().all(|&size| size >= 0) && graph.facts.broken_by(&bindings).is_none()).then_some(bindings)
}

impl Problem<'_> {
    /// Fails with what is wrong. Otherwise gives why the match could not be checked, if that is news.
    fn check_match(&self, before: &Graph, after: &Graph) -> Result<Option<&'static str>, String> {
        let (symbols, own) = symbols(before);
        let (mut random, mut work, mut tried) = (Rng::with_seed(1), 0, vec![]);
        let mut obstacle = Some("no sizes were found that fit the model");
        for (at, sizes) in SIZES.into_iter().chain(OTHER_SIZES).enumerate() {
            if obstacle.is_none() && (work > MAX_WORK || at >= SIZES.len()) {
                break;
            }
            let Some(bindings) = bound(before, &symbols, sizes) else { continue };
            let named = symbols[..own].iter().map(|symbol| format!("{symbol} = {}", bindings[symbol])).join(", ");
            if tried.contains(&named) {
                continue;
            }
            let [left, right] = [before, after].map(|side| at_sizes(self.library, side, &bindings));
            let case = Case::new(left, right, Graph::default(), self.approximate(before));
            let run = case.work(self.library);
            if run > if obstacle.is_none() { MAX_WORK } else { MAX_RUN_WORK } {
                obstacle = obstacle.and(Some("it is too large to run"));
                continue;
            }
            let describe = |heading: String, difference: &Difference| {
                let sizes = if named.is_empty() { String::new() } else { format!("with {named}, ") };
                let (graph, place) = (print_briefly(self.library, before), first_difference(before, difference));
                format!("{heading}\n\n{graph}\n{sizes}{place}\n\nMend it, or pass `--no-verify`.")
            };
            let outcome = match self.is_lossy() {
                true => self.loss(&case, &mut random).map(|loss| {
                    let heading = format!("it is off by {:.1e} of its result here. {}", loss.error, self.allowance());
                    (loss.error > tolerance(self.rule)).then(|| describe(heading, &loss.worst))
                }),
                false => self.compare(&case, (MAX_WORK / run).max(1), &mut random).map(|difference| {
                    difference.map(|difference| describe("it changes results here".into(), &difference))
                }),
            };
            match outcome {
                Ok(Some(objection)) => return Err(objection),
                Ok(None) => obstacle = None,
                // The tests have warned of an op with no body already.
                Err(_) if self.has_no_body(&case) => return Ok(None),
                Err(_) => obstacle = obstacle.and(Some("it fails on the inputs that were drawn")),
            }
            work += run * Draw::IN_PLACE.len();
            tried.push(named);
        }
        Ok(obstacle)
    }

    /// Runs the case on `most` sets of inputs. Fails, with the reason, if none could be run.
    fn compare(&self, case: &Case, most: usize, random: &mut Rng) -> Result<Option<Difference>, String> {
        let (mut runs, mut obstacle) = (0, String::new());
        for draw in Draw::IN_PLACE {
            let Some(inputs) = self.inputs(&case.left, draw, random) else { continue };
            match self.judge(case, &inputs) {
                Finding::Agree => runs += 1,
                Finding::Unbound(why) => obstacle = why,
                Finding::Differ(difference) => return Ok(Some(difference)),
            }
            if runs == most || inputs.is_empty() {
                break;
            }
        }
        if runs == 0 { Err(obstacle) } else { Ok(None) }
    }

    fn has_no_body(&self, case: &Case) -> bool {
        [&case.left, &case.right].into_iter().any(|side| {
            let is_opaque = |node| self.library.instance_of(side, node).is_ok_and(|own| own.form == Form::Opaque);
            side.ops().any(is_opaque)
        })
    }

    /// The constants of a match that a `~c` of the rule stands for, each with one unit of its last digit.
    fn approximate(&self, graph: &Graph) -> Vec<(Tensor, f64)> {
        let near = |tensor: &Tensor| {
            let found = tensor.splat().filter(|scalar| scalar.dtype().is_float())?.to_f64s().ok()?[0];
            let is_near =
                |(value, unit): &&(f64, f64)| (found - value).abs() <= unit.max(value.abs() * tensor.dtype().epsilon());
            self.near_numbers().iter().find(is_near).map(|(value, unit)| (tensor.clone(), unit + (found - value).abs()))
        };
        graph.nodes.iter().filter_map(|node| node.as_constant()).filter_map(near).collect()
    }
}
