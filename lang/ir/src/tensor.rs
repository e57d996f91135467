//! Concrete values: tensors, and the sequences, optionals and maps made of them.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;

use crate::{DType, Dim, OpError, Resident, TensorType, Type, refuse};

/// A Rust type with the memory layout of a [`DType`].
pub trait Element: bytemuck::Pod + Send + Sync {
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => { $(impl Element for $rust { const DTYPE: DType = DType::$dtype; })* };
}

elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64);
elements!(half::f16 => F16, half::bf16 => BF16, f32 => F32, f64 => F64);

#[derive(Clone, Eq)]
enum Data {
    Bytes(Bytes),
    Strings(Arc<[Bytes]>),
}

impl PartialEq for Data {
    /// Clones are equal unread, which matters where a large attribute is part of a key.
    fn eq(&self, other: &Data) -> bool {
        match (self, other) {
            (Data::Bytes(a), Data::Bytes(b)) => std::ptr::eq(&a[..], &b[..]) || a == b,
            (Data::Strings(a), Data::Strings(b)) => Arc::ptr_eq(a, b) || a == b,
            _ => false,
        }
    }
}

/// A dense row-major tensor. Clones share their elements, which may lie unaligned in a mapped file.
///
/// A bool is a byte that holds 0 or 1. A type narrower than a byte takes a whole one: integers are
/// extended to `i8` or `u8`, floats keep their code in the low bits. Equality is of bits.
#[derive(Clone, PartialEq, Eq)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    data: Data,
}

struct Owner<T>(Vec<T>);

impl<T: bytemuck::Pod> AsRef<[u8]> for Owner<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Tensor {
    /// The number of elements in `shape`, unless it overflows.
    pub fn count(shape: &[usize]) -> Option<usize> {
        if shape.contains(&0) { Some(0) } else { shape.iter().try_fold(1usize, |n, &d| n.checked_mul(d)) }
    }

    /// Wraps little-endian elements without copying them.
    pub fn from_bytes(dtype: DType, shape: Vec<usize>, bytes: Bytes) -> Result<Tensor, OpError> {
        let needed = Tensor::count(&shape).and_then(|count| count.checked_mul(dtype.size()));
        if dtype == DType::String || needed != Some(bytes.len()) {
            refuse!("{} bytes of data do not make a tensor of type {dtype}{shape:?}", bytes.len());
        }
        Ok(Tensor { dtype, shape, data: Data::Bytes(bytes) })
    }

    /// Panics unless `shape` has as many elements as `values`.
    pub fn new<T: Element>(shape: Vec<usize>, values: Vec<T>) -> Tensor {
        Tensor::from_raw(T::DTYPE, shape, values)
    }

    /// Like [`Tensor::new`], for values that hold the bits of `dtype`, such as `u8` for bool.
    pub fn from_raw<T: bytemuck::Pod + Send>(dtype: DType, shape: Vec<usize>, values: Vec<T>) -> Tensor {
        Tensor::from_bytes(dtype, shape, Bytes::from_owner(Owner(values))).expect("one value for each element")
    }

    /// Panics unless `shape` has as many elements as `strings`.
    pub fn from_strings(shape: Vec<usize>, strings: Vec<Bytes>) -> Tensor {
        assert_eq!(Tensor::count(&shape), Some(strings.len()), "one string for each element");
        Tensor { dtype: DType::String, shape, data: Data::Strings(strings.into()) }
    }

    pub fn scalar<T: Element>(value: T) -> Tensor {
        Tensor::new(vec![], vec![value])
    }

    pub fn vector<T: Element>(values: Vec<T>) -> Tensor {
        Tensor::new(vec![values.len()], values)
    }

    /// A tensor with elements of its own, to keep in place of one that a caller has only lent.
    pub fn unshared(&self) -> Tensor {
        match &self.data {
            Data::Bytes(bytes) => Tensor { data: Data::Bytes(Bytes::copy_from_slice(bytes)), ..self.clone() },
            Data::Strings(_) => self.clone(),
        }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn len(&self) -> usize {
        match &self.data {
            Data::Bytes(bytes) => bytes.len() / self.dtype.size(),
            Data::Strings(strings) => strings.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn ty(&self) -> TensorType {
        TensorType::new(self.dtype, self.shape.iter().map(|&size| Dim::from(size)))
    }

    /// The elements' bytes; none for strings.
    pub fn bytes(&self) -> &Bytes {
        static NONE: Bytes = Bytes::new();
        match &self.data {
            Data::Bytes(bytes) => bytes,
            Data::Strings(_) => &NONE,
        }
    }

    /// The elements of a string tensor; none for other types.
    pub fn strings(&self) -> &[Bytes] {
        match &self.data {
            Data::Bytes(_) => &[],
            Data::Strings(strings) => strings,
        }
    }

    /// The elements' bits as `T`, copied only if they are misaligned. Panics if the sizes differ.
    pub fn elements<T: bytemuck::Pod>(&self) -> Cow<'_, [T]> {
        assert_eq!(size_of::<T>(), self.dtype.size(), "the element size of {}", self.dtype);
        match bytemuck::try_cast_slice(self.bytes()) {
            Ok(values) => Cow::Borrowed(values),
            Err(_) => Cow::Owned(bytemuck::pod_collect_to_vec(self.bytes())),
        }
    }

    /// The same elements in another shape. Panics if their number differs.
    pub fn reshaped(&self, shape: Vec<usize>) -> Tensor {
        assert_eq!(Tensor::count(&shape), Some(self.len()), "a reshape keeps the number of elements");
        Tensor { shape, ..self.clone() }
    }

    /// The least and the greatest element, if it has any and they are integers that an `i64` holds.
    pub fn int_bounds(&self) -> Option<(i128, i128)> {
        // Weights are bytes, and many, so they are read where they lie.
        let of_bytes = |shift: u8| {
            let codes = || self.bytes().iter().map(|byte| byte ^ shift);
            let value = |code: u8| i128::from(code) - i128::from(shift);
            (value(codes().fold(u8::MAX, u8::min)), value(codes().fold(0, u8::max)))
        };
        match self.dtype() {
            dtype if self.is_empty() || !dtype.is_int() || dtype == DType::U64 => None,
            DType::U8 => Some(of_bytes(0)),
            DType::I8 => Some(of_bytes(128)),
            _ => self.to_i64s().ok().and_then(|all| Some(((*all.iter().min()?).into(), (*all.iter().max()?).into()))),
        }
    }

    /// The one value, as a scalar, of a non-empty tensor whose elements all have the same bits.
    pub fn splat(&self) -> Option<Tensor> {
        let data = match &self.data {
            _ if self.is_empty() => return None,
            Data::Bytes(bytes) => {
                let size = self.dtype.size();
                (bytes[size..] == bytes[..bytes.len() - size]).then(|| Data::Bytes(bytes.slice(..size)))
            }
            Data::Strings(all) => all.iter().all(|one| *one == all[0]).then(|| Data::Strings(all[..1].into())),
        };
        Some(Tensor { dtype: self.dtype, shape: vec![], data: data? })
    }
}

impl Hash for Tensor {
    /// Reads only the start of the data, so that hashing a mapped weight does not load it.
    fn hash<H: Hasher>(&self, state: &mut H) {
        let bytes = self.bytes();
        (self.dtype, &self.shape, &bytes[..bytes.len().min(256)], self.strings().first()).hash(state);
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}{:?})", self.dtype, self.shape)
    }
}

/// What an edge of a graph holds at run time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Datum {
    Tensor(Tensor),
    Sequence(Arc<[Datum]>),
    Optional(Option<Arc<Datum>>),
    /// Two vectors of one length. Each key stands for the value at its position.
    Map {
        keys: Arc<Tensor>,
        values: Arc<Tensor>,
    },
    /// A tensor that may lie on a device. It is never in a sequence, and a run gives one only if it is asked to.
    Resident(Resident),
}

impl Datum {
    pub fn as_tensor(&self) -> Option<&Tensor> {
        match self {
            Datum::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// The dtype and the shape of a tensor, wherever it lies.
    pub fn layout(&self) -> Option<(DType, &[usize])> {
        match self {
            Datum::Tensor(tensor) => Some((tensor.dtype(), tensor.shape())),
            Datum::Resident(tensor) => Some((tensor.dtype(), tensor.shape())),
            _ => None,
        }
    }

    /// The shape of a tensor, wherever it lies. Anything else has no axes.
    pub fn shape(&self) -> &[usize] {
        self.layout().map_or(&[], |(_, shape)| shape)
    }

    /// Brings it to the host, if it is not there. An error leaves it as it was.
    pub fn fetch(&mut self) -> Result<(), OpError> {
        match self {
            Datum::Resident(tensor) => {
                *self = Tensor::from_bytes(tensor.dtype(), tensor.shape().to_vec(), tensor.fetch()?)?.into()
            }
            Datum::Optional(Some(item)) if matches!(**item, Datum::Resident(_)) => Arc::make_mut(item).fetch()?,
            _ => {}
        }
        Ok(())
    }

    /// The same value on the host.
    pub fn fetched(&self) -> Result<Datum, OpError> {
        let mut copy = self.clone();
        copy.fetch().map(|()| copy)
    }

    /// Takes it out of any memory of a device that a caller has only lent. A tensor stays on that device.
    pub fn make_lasting(&mut self) -> Result<(), OpError> {
        let Datum::Resident(tensor) = self else { return self.fetch() };
        tensor.lasting().map(|lasting| *tensor = lasting)
    }

    /// The same value, in a form that a device need be sent only once. Its elements must not change from now on.
    pub fn into_resident(self) -> Datum {
        match self {
            Datum::Tensor(Tensor { dtype, shape, data: Data::Bytes(bytes) }) => {
                Datum::Resident(Resident::on_host(dtype, shape, bytes))
            }
            other => other,
        }
    }

    /// See [`Tensor::unshared`]. It leaves what is resident to [`Datum::make_lasting`].
    pub fn unshared(&self) -> Datum {
        match self {
            Datum::Tensor(tensor) => tensor.unshared().into(),
            Datum::Resident(_) => self.clone(),
            Datum::Sequence(items) => Datum::Sequence(items.iter().map(Datum::unshared).collect()),
            Datum::Optional(item) => Datum::Optional(item.as_ref().map(|item| item.unshared().into())),
            Datum::Map { keys, values } => {
                Datum::Map { keys: keys.unshared().into(), values: values.unshared().into() }
            }
        }
    }

    /// Its type. The elements of a sequence may differ in shape, so theirs is unranked.
    pub fn ty(&self) -> Type {
        match self {
            Datum::Tensor(tensor) => tensor.ty().into(),
            Datum::Resident(tensor) => {
                TensorType::new(tensor.dtype(), tensor.shape().iter().map(|&size| Dim::from(size))).into()
            }
            Datum::Sequence(items) => Type::Sequence(Arc::new(match items.first() {
                Some(Datum::Tensor(tensor)) => Type::Unranked(tensor.dtype()),
                Some(map @ Datum::Map { .. }) => map.ty(),
                _ => Type::Unknown,
            })),
            Datum::Map { keys, values } => Type::Map(keys.dtype(), values.dtype()),
            Datum::Optional(item) => Type::Optional(Arc::new(item.as_deref().map_or(Type::Unknown, Datum::ty))),
        }
    }
}

impl From<Tensor> for Datum {
    fn from(tensor: Tensor) -> Datum {
        Datum::Tensor(tensor)
    }
}
