//! What is known about a value before it is computed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{DType, Dim, Tensor, TensorType, Type};

/// What is known of a tensor's elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Known {
    Nothing,
    /// All of them. See [`Known::is_small`].
    Tensor(Tensor),
    /// Every element, however many there are, is this scalar.
    Splat(Tensor),
    /// All those of a small integer tensor, in row-major order. At least one has a symbol.
    Dims(Arc<[Dim]>),
}

impl Known {
    /// Whether the elements of a tensor this size are tracked. Shapes, axes and scalars fit; weights do not.
    pub fn is_small(dtype: DType, count: usize) -> bool {
        count <= if dtype.is_float() { 16 } else { 128 }
    }
}

/// A value's type, and what is known of its contents. Equal layers with other weights have equal infos.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Info {
    pub ty: Type,
    /// Whether it is the same in every run. True whenever `known` is [`Known::Tensor`].
    pub constant: bool,
    pub known: Known,
}

impl Info {
    pub fn of_constant(tensor: &Tensor) -> Info {
        let known = match Known::is_small(tensor.dtype(), tensor.len()) {
            true => Known::Tensor(tensor.clone()),
            false => tensor.splat().map_or(Known::Nothing, Known::Splat),
        };
        Info { ty: tensor.ty().into(), constant: true, known }
    }

    /// An integer tensor with these elements, which is a constant if none has a symbol.
    pub fn of_dims(ty: TensorType, dims: Arc<[Dim]>) -> Info {
        let values = dims.iter().map(Dim::as_int).collect::<Option<Vec<i64>>>();
        match values.zip(ty.fixed_shape()).and_then(|(values, shape)| Tensor::new(shape, values).cast(ty.dtype).ok()) {
            Some(tensor) => Info::of_constant(&tensor),
            None => Info { ty: ty.into(), constant: false, known: Known::Dims(dims) },
        }
    }

    /// The elements, if it is a small tensor whose values are known.
    pub fn tensor(&self) -> Option<&Tensor> {
        match &self.known {
            Known::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// The elements of a small integer or bool tensor, if they are known, perhaps as symbols.
    pub fn dims(&self) -> Option<Vec<Dim>> {
        match &self.known {
            Known::Tensor(tensor) if tensor.dtype().is_int() || tensor.dtype() == DType::Bool => {
                let values = tensor.to_i64s().ok()?;
                let wrapped = tensor.dtype() == DType::U64 && values.iter().any(|&value| value < 0);
                (!wrapped).then(|| values.into_iter().map(Dim::from).collect())
            }
            Known::Dims(dims) => Some(dims.to_vec()),
            _ => None,
        }
    }

    /// The scalar that every element equals. An empty constant has none.
    pub fn splat(&self) -> Option<Tensor> {
        match &self.known {
            Known::Tensor(tensor) => tensor.splat(),
            Known::Splat(scalar) => Some(scalar.clone()),
            _ => None,
        }
    }

    pub fn map_dims(&self, map: &impl Fn(&Dim) -> Dim) -> Info {
        match (self.ty.map_dims(map), &self.known) {
            (Type::Tensor(ty), Known::Dims(dims)) => Info::of_dims(ty, dims.iter().map(map).collect()),
            (ty, known) => Info { ty, constant: self.constant, known: known.clone() },
        }
    }

    /// Every dimension in the type and the known elements.
    pub fn all_dims(&self) -> impl Iterator<Item = &Dim> {
        let elements = if let Known::Dims(dims) = &self.known { &dims[..] } else { &[] };
        self.ty.dims().iter().chain(elements)
    }
}

impl From<Type> for Info {
    fn from(ty: Type) -> Info {
        Info { ty, constant: false, known: Known::Nothing }
    }
}

impl From<TensorType> for Info {
    fn from(ty: TensorType) -> Info {
        Type::from(ty).into()
    }
}
