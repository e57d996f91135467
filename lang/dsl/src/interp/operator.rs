//! Arithmetic, comparison and logic. Between tensors they stand for ops.

use rulec_ir::{Dim, Fact, refuse};

use super::{Interpreter, Val, budget};
use crate::ast::{Expr, Operator};
use crate::failure::Stop;

/// Keeps a polynomial from growing without bound under repeated multiplication.
const MAX_FACTORS: usize = 256;

fn undecided() -> Val {
    Val::Open([].into())
}

/// The conjunction of two conditions.
pub(super) fn both(a: Val, b: Val) -> Result<Val, Stop> {
    Ok(match (a, b) {
        (Val::Open(a), Val::Open(b)) if a.is_empty() || b.is_empty() => undecided(),
        (Val::Open(a), Val::Open(b)) => Val::Open([&a[..], &b[..]].concat().into()),
        (open @ Val::Open(_), other) | (other, open @ Val::Open(_)) if other.bool()? => open,
        (Val::Open(_), _) | (_, Val::Open(_)) => Val::Bool(false),
        (a, b) => Val::Bool(a.bool()? & b.bool()?),
    })
}

/// The disjunction of two conditions.
pub(super) fn either(a: Val, b: Val) -> Result<Val, Stop> {
    Ok(match (a, b) {
        (Val::Open(_), Val::Open(_)) => undecided(),
        (open @ Val::Open(_), other) | (other, open @ Val::Open(_)) if !other.bool()? => open,
        (Val::Open(_), _) | (_, Val::Open(_)) => Val::Bool(true),
        (a, b) => Val::Bool(a.bool()? | b.bool()?),
    })
}

impl Interpreter<'_> {
    /// True or false if the facts so far decide it.
    pub(super) fn decide(&self, fact: Fact) -> Val {
        if let Some(truth) = fact.truth() {
            return Val::Bool(truth);
        }
        let facts = &self.graph().facts;
        let below = |a: &Dim, b: &Dim| facts.imply(&Fact::AtMost(a + &Dim::ONE, b.clone()));
        match &fact {
            _ if facts.imply(&fact) => Val::Bool(true),
            Fact::AtMost(a, b) if below(b, a) => Val::Bool(false),
            Fact::Equal(a, b) if below(a, b) || below(b, a) => Val::Bool(false),
            _ => Val::Open([fact].into()),
        }
    }

    pub(super) fn negate(&mut self, value: Val) -> Result<Val, Stop> {
        match value {
            Val::Int(dim) => Ok(Val::Int(-&dim)),
            _ if value.is_tensor() => self.call_op("onnx.Neg".into(), vec![value], vec![], None),
            _ => Ok(Val::Float(-value.float()?)),
        }
    }

    pub(super) fn not(&mut self, value: Val) -> Result<Val, Stop> {
        match value {
            Val::Open(facts) => Ok(match &facts[..] {
                [Fact::AtMost(a, b)] => self.decide(Fact::AtMost(b + &Dim::ONE, a.clone())),
                _ => undecided(),
            }),
            _ if value.is_tensor() => self.call_op("onnx.Not".into(), vec![value], vec![], None),
            _ => Ok(Val::Bool(!value.bool()?)),
        }
    }

    pub(super) fn binary_expr(&mut self, operator: Operator, a: &Expr, b: &Expr) -> Result<Val, Stop> {
        match (operator, self.eval(a)?) {
            (Operator::Fallback, Val::None) => self.eval(b),
            (Operator::Fallback, a) | (Operator::And, a @ Val::Bool(false)) | (Operator::Or, a @ Val::Bool(true)) => {
                Ok(a)
            }
            (_, a) => self.eval(b).and_then(|b| self.binary(operator, a, b)),
        }
    }

    pub(super) fn binary(&mut self, operator: Operator, a: Val, b: Val) -> Result<Val, Stop> {
        let tensors = (a.is_tensor() || b.is_tensor()) && a != Val::None && b != Val::None;
        if let (true, Some(op)) = (tensors, operator.tensor_op()) {
            return self.call_op(op.into(), vec![a, b], vec![], None);
        }
        match (operator, &a, &b) {
            (Operator::And, ..) => both(a, b),
            (Operator::Or, ..) => either(a, b),
            (Operator::Eq, ..) => self.equal(&a, &b),
            (Operator::Ne, ..) => self.binary(Operator::Eq, a, b).and_then(|equal| self.not(equal)),
            (Operator::In, ..) => {
                b.items()?.iter().try_fold(Val::Bool(false), |found, item| either(found, self.equal(&a, item)?))
            }
            (Operator::Join, Val::Str(a), Val::Str(b)) => {
                budget::spend(a.len() + b.len()).map(|()| Val::Str(format!("{a}{b}").into()))
            }
            (Operator::Join, ..) => {
                budget::spend(a.items()?.len() + b.items()?.len())?;
                Ok(Val::list(a.items()?.iter().chain(b.items()?).cloned()))
            }
            (_, Val::Int(a), Val::Int(b)) => self.integers(operator, a, b),
            (Operator::Lt, Val::Str(a), Val::Str(b)) => Ok(Val::Bool(a < b)),
            _ => Ok(floats(operator, a.float()?, b.float()?)),
        }
    }

    fn integers(&self, operator: Operator, a: &Dim, b: &Dim) -> Result<Val, Stop> {
        let less = |a: &Dim, b: &Dim| match (a.as_int(), b.as_int()) {
            (Some(a), Some(b)) => Val::Bool(a < b),
            _ => self.decide(Fact::AtMost(a + &Dim::ONE, b.clone())),
        };
        let result = match operator {
            Operator::Add => a + b,
            Operator::Sub => a - b,
            Operator::Mul => a * b,
            Operator::Div | Operator::Mod if *b == Dim::ZERO => refuse!("division by zero"),
            Operator::Div => a.floor_div(b),
            Operator::Mod => a.modulo(b),
            Operator::Lt => return Ok(less(a, b)),
            Operator::Gt => return Ok(less(b, a)),
            Operator::Le => return Ok(self.decide(Fact::AtMost(a.clone(), b.clone()))),
            _ => return Ok(self.decide(Fact::AtMost(b.clone(), a.clone()))),
        };
        bounded(result)
    }

    /// Tensors are equal if they are the same value of the graph.
    pub fn equal(&self, a: &Val, b: &Val) -> Result<Val, Stop> {
        budget::spend(1)?;
        Ok(match (a, b) {
            (Val::Int(a), Val::Int(b)) => self.decide(Fact::Equal(a.clone(), b.clone())),
            (Val::Int(_) | Val::Float(_), Val::Int(_) | Val::Float(_)) => Val::Bool(a.float()? == b.float()?),
            (Val::Open(_), _) | (_, Val::Open(_)) => undecided(),
            (Val::List(a), Val::List(b)) if a.len() == b.len() => {
                a.iter().zip(&b[..]).try_fold(Val::Bool(true), |so_far, (a, b)| both(so_far, self.equal(a, b)?))?
            }
            _ => Val::Bool(a == b),
        })
    }
}

pub(super) fn bounded(dim: Dim) -> Result<Val, Stop> {
    let mut factors = 0;
    dim.visit_atoms(&mut |_| factors += 1);
    if factors > MAX_FACTORS {
        // A run has plain numbers in place of the symbols.
        return Err(Stop::Blocked(crate::Need::Sizes));
    }
    Ok(Val::Int(dim))
}

fn floats(operator: Operator, a: f64, b: f64) -> Val {
    match operator {
        Operator::Add => Val::Float(a + b),
        Operator::Sub => Val::Float(a - b),
        Operator::Mul => Val::Float(a * b),
        Operator::Div => Val::Float(a / b),
        Operator::Mod => Val::Float(a - b * (a / b).floor()),
        Operator::Lt => Val::Bool(a < b),
        Operator::Le => Val::Bool(a <= b),
        Operator::Gt => Val::Bool(a > b),
        _ => Val::Bool(a >= b),
    }
}
