//! The types of a graph's values.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{Bindings, DType, Dim};

/// A tensor of known dtype and rank.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorType {
    pub dtype: DType,
    pub shape: Arc<[Dim]>,
}

impl TensorType {
    pub fn new(dtype: DType, shape: impl IntoIterator<Item = Dim>) -> TensorType {
        TensorType { dtype, shape: shape.into_iter().collect() }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn size(&self) -> Dim {
        Dim::product(self.shape.iter())
    }

    /// The shape, if it has no symbols.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(Dim::as_usize).collect()
    }

    /// The shape in one run, if its symbols are bound and no size is negative.
    pub fn eval_shape(&self, bindings: &Bindings) -> Option<Vec<usize>> {
        self.shape.iter().map(|dim| dim.eval(bindings)?.try_into().ok()).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Type {
    Tensor(TensorType),
    /// A tensor of unknown rank.
    Unranked(DType),
    Sequence(Arc<Type>),
    Optional(Arc<Type>),
    /// A handle to a variable that holds the given type.
    Resource(Arc<Type>),
    /// Anything, such as the result of an unknown op.
    Unknown,
    /// From keys of the first dtype to scalars of the second.
    Map(DType, DType),
}

impl Type {
    pub fn as_tensor(&self) -> Option<&TensorType> {
        match self {
            Type::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }

    pub fn dtype(&self) -> Option<DType> {
        match self {
            Type::Tensor(TensorType { dtype, .. }) | Type::Unranked(dtype) => Some(*dtype),
            _ => None,
        }
    }

    pub fn dims(&self) -> &[Dim] {
        match self {
            Type::Tensor(tensor) => &tensor.shape,
            Type::Sequence(inner) | Type::Optional(inner) | Type::Resource(inner) => inner.dims(),
            Type::Unranked(_) | Type::Unknown | Type::Map(..) => &[],
        }
    }

    pub fn map_dims(&self, map: &impl Fn(&Dim) -> Dim) -> Type {
        match self {
            _ if self.dims().iter().all(|dim| dim.as_int().is_some()) => self.clone(),
            Type::Tensor(tensor) => TensorType::new(tensor.dtype, tensor.shape.iter().map(map)).into(),
            Type::Sequence(inner) => Type::Sequence(inner.map_dims(map).into()),
            Type::Optional(inner) => Type::Optional(inner.map_dims(map).into()),
            Type::Resource(inner) => Type::Resource(inner.map_dims(map).into()),
            Type::Unranked(_) | Type::Unknown | Type::Map(..) => self.clone(),
        }
    }
}

impl From<TensorType> for Type {
    fn from(tensor: TensorType) -> Type {
        Type::Tensor(tensor)
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype, self.shape.iter().format(", "))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Tensor(tensor) => tensor.fmt(f),
            Type::Unranked(dtype) => dtype.fmt(f),
            Type::Sequence(inner) => write!(f, "sequence({inner})"),
            Type::Optional(inner) => write!(f, "optional({inner})"),
            Type::Resource(inner) => write!(f, "resource({inner})"),
            Type::Unknown => f.write_str("any"),
            Type::Map(key, value) => write!(f, "map({key}, {value})"),
        }
    }
}
