//! The values of the meta-language.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use rulec_ir::{Attr, Attrs, DType, Dim, Fact, Name, Region, Tensor, Type, Value, refuse};

use crate::failure::{Need, Stop};
use crate::library::ItemKey;

/// A graph, and the tensors that it captures.
pub type Closure = (Region, Vec<Val>);

#[derive(Clone, Debug, PartialEq)]
pub enum Val {
    None,
    Bool(bool),
    /// A condition on symbols that is neither proved nor refuted. It holds if these facts do, when there are any.
    Open(Rc<[Fact]>),
    Int(Dim),
    Float(f64),
    Str(Arc<str>),
    Bytes(Bytes),
    DType(DType),
    Type(Type),
    List(Rc<[Val]>),
    /// A value of the graph being built. `level` counts the regions around it.
    Tensor {
        level: usize,
        value: Value,
    },
    /// A constant that is in no graph yet.
    Literal(Tensor),
    Closure(Rc<Closure>),
    /// A value inside such a graph, which is only to look at.
    Inner(Rc<Closure>, Value),
    /// What `..rest` binds.
    Attrs(Attrs),
    Op(Name),
    Fn(ItemKey),
    Builtin(&'static str),
}

impl Val {
    pub fn list(items: impl IntoIterator<Item = Val>) -> Val {
        Val::List(items.into_iter().collect())
    }

    pub fn closure(region: Region, captures: Vec<Val>) -> Val {
        Val::Closure((region, captures).into())
    }

    pub(crate) fn is_tensor(&self) -> bool {
        matches!(self, Val::Tensor { .. } | Val::Literal(_))
    }

    pub(crate) fn expected<T>(&self, what: &str) -> Result<T, Stop> {
        refuse!("expected {what}, found {self}")
    }

    pub(crate) fn dim(&self) -> Result<Dim, Stop> {
        if let Val::Int(dim) = self { Ok(dim.clone()) } else { self.expected("an integer") }
    }

    pub(crate) fn int(&self) -> Result<i64, Stop> {
        self.dim()?.as_int().ok_or(Stop::Blocked(Need::Sizes))
    }

    pub(crate) fn float(&self) -> Result<f64, Stop> {
        match self {
            Val::Float(value) => Ok(*value),
            Val::Int(_) => Ok(self.int()? as f64),
            _ => self.expected("a number"),
        }
    }

    pub(crate) fn bool(&self) -> Result<bool, Stop> {
        match self {
            Val::Bool(value) => Ok(*value),
            Val::Open(_) => Err(Stop::Blocked(Need::Sizes)),
            _ => self.expected("true or false"),
        }
    }

    pub(crate) fn str(&self) -> Result<&str, Stop> {
        if let Val::Str(text) = self { Ok(text) } else { self.expected("a string") }
    }

    pub(crate) fn dtype(&self) -> Result<DType, Stop> {
        if let Val::DType(dtype) = self { Ok(*dtype) } else { self.expected("a dtype") }
    }

    pub(crate) fn items(&self) -> Result<&[Val], Stop> {
        if let Val::List(items) = self { Ok(items) } else { self.expected("a list") }
    }

    /// The results that a body or a graph gives, which need no list if there is one.
    pub(crate) fn into_results(self) -> Vec<Val> {
        if let Val::List(items) = self { items.to_vec() } else { vec![self] }
    }

    pub(crate) fn dims(&self) -> Result<Vec<Dim>, Stop> {
        self.items()?.iter().map(Val::dim).collect()
    }

    pub(crate) fn sizes(&self) -> Result<Vec<usize>, Stop> {
        self.items()?.iter().map(|item| item.int()?.try_into().or_else(|_| item.expected("a size"))).collect()
    }

    pub fn attr(&self) -> Result<Attr, Stop> {
        Ok(match self {
            Val::Bool(_) | Val::Open(_) => Attr::Bool(self.bool()?),
            Val::Int(dim) => Attr::Int(dim.clone()),
            Val::Float(value) => Attr::float(*value),
            Val::Str(text) => Attr::Str(text.clone()),
            Val::Bytes(bytes) => Attr::Opaque(bytes.clone()),
            Val::DType(dtype) => Attr::DType(*dtype),
            Val::Type(ty) => Attr::Type(ty.clone()),
            Val::List(items) => Attr::List(items.iter().map(Val::attr).try_collect()?),
            Val::Literal(tensor) => Attr::Tensor(tensor.clone()),
            Val::Closure(closure) => Attr::Region(closure.0.clone()),
            _ => return self.expected("a value that is known at compile time"),
        })
    }
}

impl From<&Attr> for Val {
    fn from(attr: &Attr) -> Val {
        match attr {
            Attr::Bool(value) => Val::Bool(*value),
            Attr::Int(dim) => Val::Int(dim.clone()),
            Attr::Float(bits) => Val::Float(f64::from_bits(*bits)),
            Attr::Str(text) => Val::Str(text.clone()),
            Attr::DType(dtype) => Val::DType(*dtype),
            Attr::List(items) => Val::list(items.iter().map(Val::from)),
            Attr::Tensor(tensor) => Val::Literal(tensor.clone()),
            Attr::Type(ty) => Val::Type(ty.clone()),
            Attr::Region(region) => Val::closure(region.clone(), vec![]),
            Attr::Opaque(bytes) => Val::Bytes(bytes.clone()),
        }
    }
}

impl From<usize> for Val {
    fn from(value: usize) -> Val {
        Val::Int(value.into())
    }
}

impl From<i64> for Val {
    fn from(value: i64) -> Val {
        Val::Int(value.into())
    }
}

impl fmt::Display for Val {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Val::None => f.write_str("none"),
            Val::Bool(value) => value.fmt(f),
            Val::Open(facts) if facts.is_empty() => f.write_str("a condition on symbolic sizes"),
            Val::Open(facts) => write!(f, "`{}`", facts.iter().format(" and ")),
            Val::Int(dim) => dim.fmt(f),
            Val::Float(value) => write!(f, "{value:?}"),
            Val::Str(text) => write!(f, "{text:?}"),
            Val::Bytes(_) => f.write_str("bytes"),
            Val::DType(dtype) => dtype.fmt(f),
            Val::Type(ty) => ty.fmt(f),
            Val::List(items) if items.len() > 16 => write!(f, "[{}, ...]", items[..16].iter().format(", ")),
            Val::List(items) => write!(f, "[{}]", items.iter().format(", ")),
            Val::Tensor { .. } | Val::Literal(_) => f.write_str("a tensor"),
            Val::Closure(_) => f.write_str("a graph"),
            Val::Inner(..) => f.write_str("a value inside a graph"),
            Val::Attrs(_) => f.write_str("attributes"),
            Val::Op(name) => write!(f, "the op `{name}`"),
            Val::Fn(key) => write!(f, "the function `{}`", key.name),
            Val::Builtin(name) => write!(f, "the function `{name}`"),
        }
    }
}
