//! The static types of the meta-language. What is not annotated is `Any`, and is checked when it runs.

use std::fmt;

use rulec_ir::DType;

use crate::kind::Kind;

#[derive(Clone, Debug, PartialEq)]
pub enum Ty {
    Any,
    Bool,
    Int,
    Float,
    Str,
    DType(Option<DType>),
    Tensor(Option<DType>),
    List(Box<Ty>),
    Type,
    Graph,
    Attrs,
}

impl Ty {
    pub const TENSOR: Ty = Ty::Tensor(None);

    pub fn list(self) -> Ty {
        Ty::List(self.into())
    }

    pub fn of(kind: Kind) -> Ty {
        match kind {
            Kind::Any => Ty::Any,
            Kind::Bool => Ty::Bool,
            Kind::Int | Kind::Dim | Kind::Axis => Ty::Int,
            Kind::Float => Ty::Float,
            Kind::Str => Ty::Str,
            Kind::DType => Ty::DType(None),
            Kind::Tensor | Kind::Vector => Ty::TENSOR,
            Kind::Type => Ty::Type,
            Kind::Graph => Ty::Graph,
            Kind::Ints | Kind::Dims | Kind::Axes | Kind::Floats | Kind::Strs => {
                kind.item().map_or(Ty::Any, Ty::of).list()
            }
        }
    }

    /// Whether a value of this type may serve where `wanted` is.
    pub fn fits(&self, wanted: &Ty) -> bool {
        match (self, wanted) {
            (Ty::Any, _) | (_, Ty::Any) | (Ty::Int, Ty::Float | Ty::Bool) | (Ty::Bool, Ty::Int) => true,
            (Ty::List(ours), Ty::List(theirs)) => ours.fits(theirs),
            _ => std::mem::discriminant(self) == std::mem::discriminant(wanted),
        }
    }

    /// Whether it is a tensor, or becomes one as an operand.
    pub fn is_operand(&self) -> bool {
        match self {
            Ty::List(item) => item.is_operand(),
            _ => !matches!(self, Ty::DType(_) | Ty::Type | Ty::Graph | Ty::Attrs),
        }
    }

    pub fn join(self, other: Ty) -> Ty {
        match (self, other) {
            (a, b) if a == b => a,
            (Ty::Tensor(_), Ty::Tensor(_)) => Ty::TENSOR,
            (Ty::List(a), Ty::List(b)) => a.join(*b).list(),
            _ => Ty::Any,
        }
    }
}

impl fmt::Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Ty::Any => "a value",
            Ty::Bool => "a condition",
            Ty::Int => "an integer",
            Ty::Float => "a number",
            Ty::Str => "a string",
            Ty::DType(_) => "a dtype",
            Ty::Tensor(_) => "a tensor",
            Ty::Type => "a type",
            Ty::Graph => "a graph",
            Ty::Attrs => "a set of attributes",
            Ty::List(item) => match **item {
                Ty::Int => "a list of integers",
                Ty::Float => "a list of numbers",
                Ty::Str => "a list of strings",
                Ty::Tensor(_) => "a list of tensors",
                _ => "a list",
            },
        })
    }
}
