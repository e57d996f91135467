//! Arithmetic on symbolic sizes.
//!
//! JAX rounds its quotients down with signs and comparisons. Those depend on what the module has asserted, which an
//! op's instance cannot know, so they are followed here.

use itertools::{Itertools, izip};
use rulec_ir::{Core, DType, Dim, Fact, Facts};

use super::scope::{Draft, Importer, Item, Sizes};
use crate::Result;
use crate::stablehlo::fault::{Fault, fault};
use crate::stablehlo::syntax::{Attribute, Operation, Ty};

/// Repeated products can grow a polynomial exponentially.
const MAX_ATOMS: usize = 128;
const MAX_ELEMENTS: usize = 128;

impl<'m> Importer<'m> {
    pub(super) fn sizes_of(&self, item: &Item) -> Option<Vec<Dim>> {
        match (&item.sizes, &item.parts[..]) {
            (Some(sizes), _) => Some(sizes.elements.iter().map(|size| self.graph().facts.simplify(size)).collect()),
            (None, &[held]) if item.ty.quantization().is_none() => self.info(held).dims(),
            _ => None,
        }
    }

    /// A node that gives the sizes of `item` directly.
    pub(super) fn as_sizes(&self, item: &Item) -> Option<Draft> {
        item.sizes.as_ref()?;
        let (op, attrs) = Core::Dims { values: self.sizes_of(item)?, shape: item.ty.fixed_shape()? }.encode();
        Some(Draft { attrs, ..Draft::new(&op, vec![]) })
    }

    pub(super) fn computed_sizes(&self, operation: &Operation, operands: &[Item]) -> Option<Sizes> {
        let [result @ Ty::Tensor { dtype: dtype @ (DType::I32 | DType::I64 | DType::Bool), .. }] =
            &operation.result_types[..]
        else {
            return None;
        };
        let (name, shape) = (operation.name.strip_prefix("stablehlo.")?, result.fixed_shape()?);
        if let ("get_dimension_size", [x], Some(&Attribute::Int(axis))) = (name, operands, operation.get("dimension")) {
            let size = self.info(*x.parts.first()?).ty.dims().get(usize::try_from(axis).ok()?)?.clone();
            return Some(Sizes { elements: vec![size], claim: None });
        }
        let count = Some(shape.iter().product::<usize>()).filter(|&count| count <= MAX_ELEMENTS)?;
        if operands.iter().all(|item| item.sizes.is_none()) {
            return None;
        }
        let lists: Vec<Vec<Dim>> = operands.iter().map(|item| self.sizes_of(item)).collect::<Option<_>>()?;
        let (facts, mut claim) = (&self.graph().facts, None);
        let is_first_axis = matches!(operation.get("dimension"), Some(Attribute::Int(0)));
        let elements = match (name, &lists[..]) {
            ("reshape", [x]) => x.clone(),
            ("convert", [x]) if *dtype != DType::Bool => x.clone(),
            ("broadcast_in_dim", [x]) if x.len() == 1 => vec![x[0].clone(); count],
            ("broadcast_in_dim", [x]) if shape.iter().filter(|&&size| size != 1).count() == 1 => x.clone(),
            ("concatenate", _) if is_first_axis => lists.concat(),
            ("compare", [a, b]) => {
                let direction = operation.get("comparison_direction")?.as_str()?;
                let claims: Vec<Fact> =
                    a.iter().zip(b).map(|(a, b)| relation(direction, a, b)).collect::<Option<_>>()?;
                let truths = claims.iter().map(|claim| truth(claim, facts));
                let truths = truths.map(|truth| if direction == "NE" { &Dim::ONE - &truth } else { truth }).collect();
                claim = claims.into_iter().exactly_one().ok().filter(|_| direction != "NE");
                truths
            }
            ("select", [c, a, b]) => izip!(c.iter().cycle(), a, b).map(|(c, a, b)| b + &(c * &(a - b))).collect(),
            (_, [x]) => x.iter().map(|x| unary(name, *dtype, x, facts)).collect::<Option<_>>()?,
            (_, [a, b]) => a.iter().zip(b).map(|(a, b)| binary(name, *dtype, a, b, facts)).collect::<Option<_>>()?,
            _ => return None,
        };
        (elements.len() == count && elements.iter().all(is_modest)).then_some(Sizes { elements, claim })
    }

    /// What JAX asserts of the inputs' sizes becomes a fact, which each run checks.
    pub(super) fn assert_sizes(&mut self, operation: &'m Operation, operands: &[Item]) -> Result<Vec<Item>, Fault> {
        let Some(condition) = operands.first() else { fault!(operation.at, "an assertion needs a condition") };
        let claim = condition.sizes.as_ref().and_then(|sizes| sizes.claim.clone());
        let truth = self.sizes_of(condition).and_then(|truths| truths.into_iter().exactly_one().ok());
        let Some(fact) = claim.or(truth.map(|truth| Fact::Equal(truth, Dim::ONE))).filter(|fact| {
            let is_checked = self.levels.len() == 1 && !fact.dims().iter().any(|dim| dim.has_fresh_symbol());
            is_checked || self.graph().facts.imply(fact)
        }) else {
            return self.unknown(operation, operands);
        };
        match self.graph_mut().facts.assume(&fact) {
            Ok(()) => Ok(vec![]),
            Err(error) => fault!(operation.at, "this assertion always fails: {error}"),
        }
    }
}

/// Dimensions saturate where tensors wrap, so large numbers are left to the run.
fn is_modest(dim: &Dim) -> bool {
    let mut atoms = 0;
    dim.visit_atoms(&mut |_| atoms += 1);
    atoms <= MAX_ATOMS && dim.terms().all(|(_, factor)| i32::try_from(factor).is_ok())
}

/// For `NE`, its opposite.
fn relation(direction: &str, a: &Dim, b: &Dim) -> Option<Fact> {
    Some(match direction {
        "EQ" | "NE" => Fact::Equal(a.clone(), b.clone()),
        "LE" => Fact::AtMost(a.clone(), b.clone()),
        "GE" => Fact::AtMost(b.clone(), a.clone()),
        "LT" => Fact::AtMost(a + &Dim::ONE, b.clone()),
        "GT" => Fact::AtMost(b + &Dim::ONE, a.clone()),
        _ => return None,
    })
}

fn at_most(a: &Dim, b: &Dim, facts: &Facts) -> bool {
    facts.imply(&Fact::AtMost(a.clone(), b.clone()))
}

fn least(a: &Dim, b: &Dim, facts: &Facts) -> Dim {
    match () {
        _ if at_most(a, b, facts) => a.clone(),
        _ if at_most(b, a, facts) => b.clone(),
        _ => a.minimum(b),
    }
}

fn greatest(a: &Dim, b: &Dim, facts: &Facts) -> Dim {
    match () {
        _ if at_most(b, a, facts) => a.clone(),
        _ if at_most(a, b, facts) => b.clone(),
        _ => a.maximum(b),
    }
}

/// 1 if `x` is positive, and else 0.
fn is_positive(x: &Dim, facts: &Facts) -> Dim {
    least(&greatest(x, &Dim::ZERO, facts), &Dim::ONE, facts)
}

fn truth(fact: &Fact, facts: &Facts) -> Dim {
    let [a, b] = fact.dims();
    let below = if matches!(fact, Fact::Equal(..)) { is_positive(&(b - a), facts) } else { Dim::ZERO };
    &(&Dim::ONE - &is_positive(&(a - b), facts)) - &below
}

fn unary(name: &str, dtype: DType, x: &Dim, facts: &Facts) -> Option<Dim> {
    Some(match (name, dtype == DType::Bool) {
        ("not", true) => &Dim::ONE - x,
        ("negate", false) => -x,
        ("abs", false) => greatest(x, &-x, facts),
        ("sign", false) => &is_positive(x, facts) - &is_positive(&-x, facts),
        _ => return None,
    })
}

fn binary(name: &str, dtype: DType, a: &Dim, b: &Dim, facts: &Facts) -> Option<Dim> {
    // Division truncates.
    let quotient = || {
        let magnitude = |x: &Dim| greatest(x, &Dim::ZERO, facts).floor_div(b);
        at_most(&Dim::ONE, b, facts).then(|| &magnitude(a) - &magnitude(&-a))
    };
    Some(match (name, dtype == DType::Bool) {
        ("add", false) => a + b,
        ("subtract", false) => a - b,
        ("multiply", _) | ("and", true) => a * b,
        ("divide", false) => quotient()?,
        ("remainder", false) => a - &(b * &quotient()?),
        ("minimum", _) => least(a, b, facts),
        ("maximum", _) | ("or", true) => greatest(a, b, facts),
        _ => return None,
    })
}
