//! Proves that two graphs of fixed shapes agree on all inputs.
//!
//! Each element of each result is a term in the inputs' elements. Equal terms need no more; a pair that differs is
//! renamed, so that like pairs are decided once.
//!
//! - Exact results, and all that are not floats, must have the same bits, with any NaN for a NaN.
//! - The floats of a rounding rule must be equal over the reals. Rounding its constants is part of what such a rule
//!   may do, so two coefficients within twice the result's epsilon of each other count as one, except in what feeds
//!   a comparison, an integer or another function that jumps. Inputs that are not finite are left to testing.

mod polynomial;
mod positions;
mod primitive;
mod query;
mod smt;
mod symbolic;
mod term;
#[cfg(test)]
mod tests;
mod z3;

use rulec_dsl::Library;
use rulec_dsl::ast::Numerics;
use rulec_ir::{DType, Graph, OpError, Tensor, refuse};
use rustc_hash::{FxHashMap, FxHashSet};

use query::Query;
use smt::Floats;
use symbolic::{Array, MAX_TERMS, Machine, Symbolic};
use term::{Excerpt, Id, Op, Term, Terms};
use z3::Z3;

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Equal,
    /// Inputs on which the graphs may differ. Only the evaluator can confirm that they do.
    Differ(Vec<Tensor>),
    /// Z3 has reached its limit.
    TooHard(String),
    Unknown(String),
}

/// A number that stands for any value of its dtype, wherever a constant has it.
#[derive(Clone, Copy, Debug)]
pub struct Marker {
    pub value: f64,
    pub dtype: DType,
}

/// What two sides must have in common.
pub struct Claim {
    pub numerics: Numerics,
    /// How much further apart, relative to their size, two coefficients may be because a `~c` has few digits.
    pub slack: f64,
    pub markers: Vec<Marker>,
    /// Whether what normal forms do not settle is worth a question to Z3.
    pub may_ask: bool,
}

impl From<Numerics> for Claim {
    fn from(numerics: Numerics) -> Claim {
        Claim { numerics, slack: 0.0, markers: vec![], may_ask: true }
    }
}

/// The bits of each variable in a counterexample, or `None` if there is no counterexample.
type Verdict = Result<Option<Vec<u64>>, OpError>;

pub struct Solver {
    z3: Z3,
    verdicts: FxHashMap<Query, Verdict>,
    /// Whether the two terms have one normal form.
    identities: FxHashMap<Query, bool>,
}

impl Solver {
    /// `None` if there is no `z3` program.
    pub fn start() -> Option<Solver> {
        Some(Solver { z3: Z3::start()?, verdicts: FxHashMap::default(), identities: FxHashMap::default() })
    }

    /// How many queries have gone beyond the first look at their normal forms.
    pub(crate) fn queries(&self) -> usize {
        self.verdicts.len()
    }

    /// The graphs have the same inputs, all of fixed shapes, which stand for all values on which `left` is defined.
    pub(crate) fn equal(&mut self, library: &Library, left: &Graph, right: &Graph, claim: &Claim) -> Answer {
        self.compare(library, left, right, claim).unwrap_or_else(|error| Answer::Unknown(error.to_string()))
    }

    fn compare(&mut self, library: &Library, left: &Graph, right: &Graph, claim: &Claim) -> Result<Answer, OpError> {
        if claim.numerics == Numerics::Lossy {
            refuse!(OpError::Unsupported, "a lossy rule promises no equality");
        }
        if !left.inputs.iter().map(|input| &input.declared).eq(right.inputs.iter().map(|input| &input.declared)) {
            refuse!("the two sides have different inputs");
        }
        let mut machine = Machine::new(library);
        let inputs = variables(left, &mut machine.terms)?;
        let arguments: Vec<Symbolic> = inputs.iter().cloned().map(Symbolic::Terms).collect();
        let constants = left.inputs.iter().zip(&inputs).filter(|(input, _)| left[input.value].constant);
        let mut finite: FxHashSet<Id> = constants.flat_map(|(_, array)| array.elements.iter().copied()).collect();
        for marker in &claim.markers {
            let variable = machine.terms.add(marker.dtype, Op::Variable(machine.terms.len()), vec![]);
            machine.markers.push((marker.value, variable));
            finite.insert(variable);
        }
        let before = match machine.side(left, &arguments) {
            Err(_) if machine.undefined => return Ok(Answer::Equal),
            before => before?,
        };
        let shared = machine.terms.len();
        let assumptions = std::mem::take(&mut machine.conditions);
        let positions = std::mem::take(&mut machine.positions);
        let after = machine.side(right, &arguments)?;
        if !before.iter().map(|x| (x.dtype, &x.shape)).eq(after.iter().map(|x| (x.dtype, &x.shape))) {
            return Ok(Answer::Differ(candidate(&inputs, &FxHashMap::default())?));
        }
        let truth = machine.terms.number(DType::Bool, 1.0)?;
        let elements = before.iter().zip(&after).flat_map(|(a, b)| a.elements.iter().copied().zip(b.elements.clone()));
        let defined = machine.conditions.iter().filter(|id| !assumptions.contains(id)).map(|&id| (id, truth));
        let terms = &machine.terms;
        let reads = |id: Id| {
            let mut excerpt = Excerpt::default();
            excerpt.copy(terms, id);
            excerpt.variables
        };
        let assumptions: Vec<(Id, Vec<usize>)> = assumptions.iter().map(|&id| (id, reads(id))).collect();
        let mut seen = FxHashSet::default();
        for (a, b) in elements.chain(defined).filter(|&(a, b)| a != b && seen.insert((a, b))) {
            let over_reals = claim.numerics == Numerics::Rounding && terms[a].dtype.is_float();
            let query = |Excerpt { terms, variables, .. }, left, right, assumptions| {
                let finite = variables.iter().map(|variable| finite.contains(variable)).collect();
                let size = |variable: &usize| positions.iter().find(|(own, _)| own == variable).map(|(_, size)| *size);
                let positions = variables.iter().enumerate().filter_map(|(at, own)| Some((at, size(own)?))).collect();
                Query { terms, left, right, assumptions, over_reals, slack: claim.slack.to_bits(), finite, positions }
            };
            // What the right side takes over from the left may be any value at all, which makes most queries tiny.
            let mut outline = Excerpt::default();
            let (right, left) = (outline.copy_down_to(terms, b, shared), outline.copy(terms, a));
            if *self.identities.entry(query(outline, left, right, vec![])).or_insert_with_key(Query::is_identity) {
                continue;
            }
            let mut excerpt = Excerpt::default();
            let (left, right) = (excerpt.copy(terms, a), excerpt.copy(terms, b));
            let own = excerpt.variables.clone();
            let relevant = assumptions.iter().filter(|(_, reads)| reads.iter().all(|read| own.contains(read)));
            let assumptions = relevant.map(|(id, _)| excerpt.copy(terms, *id)).collect();
            let query = query(excerpt, left, right, assumptions);
            if *self.identities.entry(query.clone()).or_insert_with_key(Query::is_identity) {
                continue;
            }
            if !claim.may_ask {
                refuse!(OpError::Limit, "the two sides have no common normal form");
            }
            let verdict = self.verdicts.entry(query).or_insert_with_key(|query| query.decide(&mut self.z3));
            match verdict.clone() {
                Ok(None) => {}
                Ok(Some(values)) => {
                    return Ok(Answer::Differ(candidate(&inputs, &own.into_iter().zip(values).collect())?));
                }
                Err(error @ OpError::Limit(_)) => return Ok(Answer::TooHard(error.to_string())),
                Err(error) => return Err(error),
            }
        }
        Ok(Answer::Equal)
    }
}

impl Query {
    fn is_identity(&self) -> bool {
        positions::agree_at_each(self)
            || polynomial::compare(self).is_some_and(|normal| normal.same_domain && normal.same_value)
    }

    fn decide(&self, z3: &mut Z3) -> Verdict {
        if self.over_reals
            && polynomial::compare(self).is_some_and(|normal| normal.same_domain)
            && let Ok(verdict) = self.ask(z3, Floats::Reals)
        {
            return Ok(verdict);
        }
        self.ask(z3, Floats::Ieee)
    }

    fn ask(&self, z3: &mut Z3, floats: Floats) -> Verdict {
        let variables: Vec<&Term> = self.terms.iter().filter(|term| matches!(term.op, Op::Variable(_))).collect();
        let Some(values) = z3.solve(&smt::script(self, floats)?, variables.len())? else { return Ok(None) };
        let read = |(text, variable): (&String, &&Term)| {
            read_value(text, variable.dtype).ok_or_else(|| OpError::Internal(format!("Z3 gave the value {text}")))
        };
        values.iter().zip(&variables).map(read).collect::<Result<_, _>>().map(Some)
    }
}

/// The bytes of a value that Z3 printed as a bit-vector or a decimal.
fn read_value(text: &str, dtype: DType) -> Option<u64> {
    let bits = match text.split_at_checked(2)? {
        ("#x", digits) => u64::from_str_radix(digits, 16).ok()?,
        ("#b", digits) => u64::from_str_radix(digits, 2).ok()?,
        _ => {
            let number: f64 = text.replace(['(', ')', ' ', '?'], "").parse().ok()?;
            return Some(term::bits(Tensor::scalar(number).cast(dtype).ok()?.bytes()));
        }
    };
    Some(if dtype.is_int() { term::bits(Tensor::scalar(bits).cast(dtype).ok()?.bytes()) } else { bits })
}

/// A variable for each element of each input. Its number is its id.
fn variables(graph: &Graph, terms: &mut Terms) -> Result<Vec<Array>, OpError> {
    let array = |input: &rulec_ir::Input| {
        let fixed = input.declared.as_tensor().and_then(|ty| Some((ty.dtype, ty.fixed_shape()?)));
        let Some((dtype, shape)) = fixed else {
            refuse!(OpError::Unsupported, "the input `{}` has no fixed shape", input.name)
        };
        let Some(count) = Tensor::count(&shape).filter(|&count| count <= MAX_TERMS) else {
            refuse!(OpError::Limit, "the instance is too large to prove");
        };
        let elements = (0..count).map(|_| terms.add(dtype, Op::Variable(terms.len()), vec![])).collect();
        Ok(Array { dtype, shape, elements })
    };
    graph.inputs.iter().map(array).collect()
}

/// Inputs with the given variables' values. An input's other elements repeat one of those, which keeps them within
/// the same assumptions, or else are 1.
fn candidate(inputs: &[Array], values: &FxHashMap<usize, u64>) -> Result<Vec<Tensor>, OpError> {
    let tensor = |input: &Array| {
        let (dtype, shape) = (input.dtype, input.shape.clone());
        let ones = Tensor::new(shape.clone(), vec![1i64; input.elements.len()]).cast(dtype);
        let Some(other) = input.elements.iter().find_map(|id| values.get(id)) else { return ones };
        let bytes = |id| values.get(id).unwrap_or(other).to_le_bytes().into_iter().take(dtype.size());
        Tensor::from_bytes(dtype, shape, input.elements.iter().flat_map(bytes).collect())
    };
    inputs.iter().map(tensor).collect()
}
