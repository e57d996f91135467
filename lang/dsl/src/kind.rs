//! The words of type annotations: kinds of attribute, and classes of dtype.

use rulec_ir::{Attr, DType, Dim, Info};

use crate::ast::{Param, TypeExpr};
use crate::traits::Trait;

rulec_ir::named! {
    /// What an attribute, or an operand taken by value, holds.
    Kind {
        Any "any",
        Bool "bool",
        /// A fixed integer.
        Int "int",
        /// An integer that may be symbolic.
        Dim "dim",
        /// `axis(rank)`: an integer from `-rank` to `rank - 1`, seen as not negative.
        Axis "axis",
        Float "float",
        Str "str",
        DType "dtype",
        Tensor "tensor",
        Type "type",
        Graph "graph",
        Ints "ints",
        Dims "dims",
        Axes "axes",
        Floats "floats",
        Strs "strs",
        /// What a file holds as a list, of any length, and a body sees as a vector of i64, f32 or str.
        Vector "vector",
    }
}

impl Kind {
    pub(crate) fn named(ty: &TypeExpr) -> Option<Kind> {
        Kind::from_name(&ty.word().filter(|_| ty.shape.is_none() && !ty.constant)?)
    }

    pub fn of(param: &Param) -> Kind {
        param.ty.as_ref().and_then(Kind::named).unwrap_or(Kind::Any)
    }

    /// The kind of a list's items.
    pub fn item(self) -> Option<Kind> {
        match self {
            Kind::Ints => Some(Kind::Int),
            Kind::Dims => Some(Kind::Dim),
            Kind::Axes => Some(Kind::Axis),
            Kind::Floats => Some(Kind::Float),
            Kind::Strs => Some(Kind::Str),
            _ => None,
        }
    }

    pub(crate) fn describe(self) -> &'static str {
        match self {
            Kind::Any => "a value",
            Kind::Bool => "true or false",
            Kind::Int | Kind::Dim | Kind::Axis => "an integer",
            Kind::Float => "a number",
            Kind::Str => "a string",
            Kind::DType => "a dtype",
            Kind::Tensor => "a constant tensor",
            Kind::Type => "a type",
            Kind::Graph => "a graph",
            Kind::Ints | Kind::Dims | Kind::Axes => "a list of integers",
            Kind::Floats => "a list of numbers",
            Kind::Strs => "a list of strings",
            Kind::Vector => "a constant vector of i64, f32 or str",
        }
    }

    /// `attr` as this kind, if it is one. Integers serve as floats, and booleans as integers.
    pub fn coerce(self, attr: &Attr) -> Option<Attr> {
        match (self, attr) {
            (Kind::Float, Attr::Int(dim)) => Some(Attr::float(dim.as_int()? as f64)),
            (Kind::Int | Kind::Dim, Attr::Bool(flag)) => Some(Attr::int((*flag).into())),
            (Kind::Bool, Attr::Int(dim)) => Some(Attr::Bool(dim.as_int()? != 0)),
            (Kind::Vector, Attr::Tensor(tensor)) => {
                let is_listable = matches!(tensor.dtype(), DType::I64 | DType::F32 | DType::String);
                (is_listable && tensor.shape().len() == 1).then(|| attr.clone())
            }
            (Kind::Any, _)
            | (Kind::Bool, Attr::Bool(_))
            | (Kind::Int | Kind::Dim | Kind::Axis, Attr::Int(_))
            | (Kind::Float, Attr::Float(_))
            | (Kind::Str, Attr::Str(_))
            | (Kind::DType, Attr::DType(_))
            | (Kind::Tensor, Attr::Tensor(_))
            | (Kind::Type, Attr::Type(_))
            | (Kind::Graph, Attr::Region(_)) => Some(attr.clone()),
            (_, Attr::List(items)) => {
                let item = self.item()?;
                items.iter().map(|attr| item.coerce(attr)).collect::<Option<_>>().map(Attr::List)
            }
            _ => None,
        }
    }
}

/// The known elements of a small tensor, in row-major order.
pub(crate) fn elements(info: &Info) -> Option<Vec<Attr>> {
    let dtype = info.ty.dtype()?;
    if dtype.is_float() {
        return Some(info.tensor()?.to_f64s().ok()?.into_iter().map(Attr::float).collect());
    }
    if dtype == DType::String {
        return Some(
            info.tensor()?.strings().iter().map(|text| Attr::Str(String::from_utf8_lossy(text).into())).collect(),
        );
    }
    let element = |dim: Dim| if dtype == DType::Bool { Attr::Bool(dim != Dim::ZERO) } else { Attr::Int(dim) };
    Some(info.dims()?.into_iter().map(element).collect())
}

/// A set of dtypes that one word names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DTypeClass {
    Only(DType),
    Float,
    Int,
    Signed,
    Unsigned,
    Number,
    Any,
}

impl DTypeClass {
    pub(crate) const ALL: [(&str, DTypeClass); 6] = [
        ("float", DTypeClass::Float),
        ("int", DTypeClass::Int),
        ("signed", DTypeClass::Signed),
        ("unsigned", DTypeClass::Unsigned),
        ("number", DTypeClass::Number),
        ("any", DTypeClass::Any),
    ];

    pub fn named(word: &str) -> Option<DTypeClass> {
        let class = DTypeClass::ALL.iter().find(|(name, _)| *name == word).map(|(_, class)| *class);
        class.or_else(|| DType::from_name(word).map(DTypeClass::Only))
    }

    pub fn contains(self, dtype: DType) -> bool {
        match self {
            DTypeClass::Only(only) => dtype == only,
            DTypeClass::Float => dtype.is_float(),
            DTypeClass::Int => dtype.is_int(),
            DTypeClass::Signed => dtype.is_signed_int(),
            DTypeClass::Unsigned => dtype.is_int() && !dtype.is_signed_int(),
            DTypeClass::Number => dtype.is_int() || dtype.is_float(),
            DTypeClass::Any => true,
        }
    }
}

impl crate::ast::OpItem {
    /// Whether it makes or uses a variable's handle, and so has a meaning only in a session.
    pub fn handles_variable(&self) -> bool {
        [Trait::Declaring, Trait::Initializing, Trait::Restoring, Trait::Reading, Trait::Assigning]
            .into_iter()
            .any(|name| self.has_trait(name))
    }

    /// Whether the `where` clause lets the dtype variable be `dtype`.
    pub fn admits(&self, variable: rulec_ir::Name, dtype: DType) -> bool {
        let mut bounds = self.bounds.iter().filter(|(name, _)| name.name == variable);
        bounds.all(|(_, classes)| {
            classes.iter().any(|class| DTypeClass::named(&class.name).is_some_and(|c| c.contains(dtype)))
        })
    }
}
