//! Types, as the text declares them.

use std::fmt;
use std::rc::Rc;

use itertools::Itertools;
use rulec_ir::{DType, Dim, TensorType, Type};

use super::cursor::Cursor;
use crate::Result;
use crate::stablehlo::fault::{Fault, fault};

/// Far more than any model has. Some ops take time that is quadratic in the rank.
const MAX_RANK: usize = 64;

/// The first name of a dtype is the one that is written.
const ELEMENTS: &[(&str, DType)] = &[
    ("i1", DType::Bool),
    ("i2", DType::I2),
    ("i4", DType::I4),
    ("i8", DType::I8),
    ("i16", DType::I16),
    ("i32", DType::I32),
    ("i64", DType::I64),
    ("index", DType::I64),
    ("ui2", DType::U2),
    ("ui4", DType::U4),
    ("ui8", DType::U8),
    ("ui16", DType::U16),
    ("ui32", DType::U32),
    ("ui64", DType::U64),
    ("f4E2M1FN", DType::F4E2M1),
    ("f6E2M3FN", DType::F6E2M3),
    ("f6E3M2FN", DType::F6E3M2),
    ("f8E4M3FN", DType::F8E4M3Fn),
    ("f8E4M3FNUZ", DType::F8E4M3Fnuz),
    ("f8E5M2", DType::F8E5M2),
    ("f8E5M2FNUZ", DType::F8E5M2Fnuz),
    ("f8E8M0FNU", DType::F8E8M0),
    ("f16", DType::F16),
    ("bf16", DType::BF16),
    ("f32", DType::F32),
    ("f64", DType::F64),
    ("complex<f32>", DType::C64),
    ("complex<f64>", DType::C128),
];

pub fn element_name(dtype: DType) -> Option<&'static str> {
    ELEMENTS.iter().find(|(_, known)| *known == dtype).map(|(name, _)| *name)
}

fn element_named(name: &str) -> Option<DType> {
    ELEMENTS.iter().find(|(known, _)| *known == name).map(|(_, dtype)| *dtype)
}

/// What the integers of a `!quant.uniform` tensor stand for.
#[derive(Debug, PartialEq)]
pub struct Quantization {
    pub expressed: DType,
    pub bounds: Option<[i64; 2]>,
    pub axis: Option<i64>,
    pub scales: Vec<f64>,
    pub zero_points: Vec<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ty {
    /// With no shape it is unranked. A size of `None` is `?`.
    Tensor {
        dtype: DType,
        shape: Option<Rc<[Option<usize>]>>,
        quantization: Option<Rc<Quantization>>,
    },
    Tuple(Rc<[Ty]>),
    Token,
    Function(Rc<[Ty]>, Rc<[Ty]>),
}

impl Ty {
    pub fn scalar(&self) -> Ty {
        let mut scalar = self.clone();
        if let Ty::Tensor { shape, .. } = &mut scalar {
            *shape = Some([].into());
        }
        scalar
    }

    /// The tensors that a value of this type is made of. A token has none.
    pub fn leaves(&self) -> Vec<&Ty> {
        match self {
            Ty::Tensor { .. } => vec![self],
            Ty::Tuple(items) => items.iter().flat_map(Ty::leaves).collect(),
            Ty::Token | Ty::Function(..) => vec![],
        }
    }

    /// The real tensors that stand for it in a graph: its leaves, with two for a complex one.
    pub fn parts(&self) -> Vec<Ty> {
        let split = |leaf: &Ty| match leaf {
            Ty::Tensor { dtype: DType::C64, .. } => vec![leaf.with_dtype(DType::F32); 2],
            Ty::Tensor { dtype: DType::C128, .. } => vec![leaf.with_dtype(DType::F64); 2],
            _ => vec![leaf.clone()],
        };
        self.leaves().into_iter().flat_map(split).collect()
    }

    fn with_dtype(&self, dtype: DType) -> Ty {
        let Ty::Tensor { shape, .. } = self else { return self.clone() };
        Ty::Tensor { dtype, shape: shape.clone(), quantization: None }
    }

    pub fn is_complex(&self) -> bool {
        matches!(self, Ty::Tensor { dtype, .. } if dtype.is_complex())
    }

    /// The type of the numbers that a quantised tensor stands for.
    pub fn expressed(&self) -> Ty {
        self.quantization().map_or_else(|| self.clone(), |quantization| self.with_dtype(quantization.expressed))
    }

    pub fn quantization(&self) -> Option<&Quantization> {
        if let Ty::Tensor { quantization, .. } = self { quantization.as_deref() } else { None }
    }

    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        if let Ty::Tensor { shape: Some(shape), .. } = self { shape.iter().copied().collect() } else { None }
    }

    /// `unknown` gives the size of an axis that is `?`.
    pub fn to_type(&self, mut unknown: impl FnMut(usize) -> Dim) -> Type {
        match self {
            Ty::Tensor { dtype, shape: Some(shape), .. } => {
                let sizes = shape.iter().enumerate().map(|(axis, size)| size.map_or_else(|| unknown(axis), Dim::from));
                TensorType::new(*dtype, sizes).into()
            }
            Ty::Tensor { dtype, .. } => Type::Unranked(*dtype),
            _ => Type::Unknown,
        }
    }

    /// Whether a value of type `actual` may have this type.
    pub fn admits(&self, actual: &Type) -> bool {
        let Ty::Tensor { dtype, shape, .. } = self else { return false };
        let agree = |(size, dim): (&Option<usize>, &Dim)| size.zip(dim.as_usize()).is_none_or(|(a, b)| a == b);
        actual.dtype().is_none_or(|actual| actual == *dtype)
            && shape.as_ref().zip(actual.as_tensor()).is_none_or(|(shape, actual)| {
                shape.len() == actual.rank() && shape.iter().zip(actual.shape.iter()).all(agree)
            })
    }
}

impl fmt::Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Ty::Tensor { dtype, shape, quantization } => {
                let size = |size: &Option<usize>| size.map_or("?x".into(), |size| format!("{size}x"));
                let sizes = shape.as_ref().map_or("*x".into(), |shape| shape.iter().map(size).join(""));
                match (element_name(*dtype).unwrap_or_default(), quantization) {
                    (element, None) => write!(f, "tensor<{sizes}{element}>"),
                    (element, Some(_)) => write!(f, "tensor<{sizes}!quant.uniform<{element}:...>>"),
                }
            }
            Ty::Tuple(items) => write!(f, "tuple<{}>", items.iter().format(", ")),
            Ty::Token => f.write_str("!stablehlo.token"),
            Ty::Function(from, to) => write!(f, "({}) -> ({})", from.iter().format(", "), to.iter().format(", ")),
        }
    }
}

impl Cursor<'_> {
    pub fn ty(&mut self) -> Result<Ty, Fault> {
        if self.eat("tensor") {
            self.tensor_type()
        } else if self.eat("tuple") {
            self.expect("<")?;
            Ok(Ty::Tuple(self.nested(|this| this.list(">", Cursor::ty))?.into()))
        } else if self.eat("!stablehlo.token") {
            Ok(Ty::Token)
        } else if self.eat("(") {
            self.nested(|this| {
                let from = this.list(")", Cursor::ty)?;
                this.expect("->")?;
                Ok(Ty::Function(from.into(), this.result_types()?.into()))
            })
        } else {
            self.expected("a type")
        }
    }

    /// One type, or any number in parentheses.
    pub fn result_types(&mut self) -> Result<Vec<Ty>, Fault> {
        if self.eat("(") { self.list(")", Cursor::ty) } else { Ok(vec![self.ty()?]) }
    }

    fn tensor_type(&mut self) -> Result<Ty, Fault> {
        let start = self.here();
        self.expect("<")?;
        let (ranked, mut sizes) = (!self.eat("*"), vec![]);
        let mut separator = !ranked;
        loop {
            if separator {
                if self.peek() != Some(b'x') {
                    return self.expected("`x`");
                }
                self.at += 1;
            }
            match self.peek() {
                Some(b'?') if ranked && self.eat("?") => sizes.push(None),
                Some(b'0'..=b'9') if ranked => sizes.push(Some(self.integer::<usize>()?)),
                _ => break,
            }
            separator = true;
        }
        let count = sizes.iter().flatten().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
        if sizes.len() > MAX_RANK || count.is_none_or(|count| count > 1 << 56) {
            fault!(start, Limit, "a tensor has at most {MAX_RANK} axes and 2^56 elements");
        }
        let (dtype, quantization) = match self.eat("!quant.uniform") {
            true => self.quantized().map(|(dtype, quantization)| (dtype, Some(quantization.into())))?,
            false => (self.element()?, None),
        };
        // An encoding gives bounds for the sizes, which nothing here needs.
        if self.eat(",") {
            self.attribute()?;
        }
        self.expect(">")?;
        Ok(Ty::Tensor { dtype, shape: ranked.then(|| sizes.into()), quantization })
    }

    pub fn element(&mut self) -> Result<DType, Fault> {
        let start = self.here();
        if self.word("an element type")? == "complex" && self.sees("<") {
            self.skip_brackets()?;
        }
        let name = &self.text[start..self.at];
        let signless = name.strip_prefix('s').filter(|rest| rest.starts_with('i')).unwrap_or(name);
        let Some(dtype) = element_named(signless) else {
            fault!(start, Unsupported, "the element type `{name}` is not supported")
        };
        Ok(dtype)
    }

    /// `<i8<-127:127>:f32:1, {0.5:3, 0.25}>`, in which the bounds, the axis and the zero points are optional.
    fn quantized(&mut self) -> Result<(DType, Quantization), Fault> {
        self.expect("<")?;
        let (start, name) = (self.here(), self.word("a storage type")?);
        let storage = element_named(name).or_else(|| element_named(&name.replacen('u', "ui", 1)));
        let Some(storage) = storage.filter(|dtype| dtype.is_int()) else {
            fault!(start, "`{name}` is not an integer type");
        };
        let mut bounds = None;
        if self.eat("<") {
            let least = self.integer()?;
            self.expect(":")?;
            bounds = Some([least, self.integer()?]);
            self.expect(">")?;
        }
        self.expect(":")?;
        let expressed = self.element()?;
        let axis = self.eat(":").then(|| self.integer()).transpose()?;
        self.expect(",")?;
        let pair = |this: &mut Self| {
            let start = this.here();
            let Ok(scale) = this.number()?.parse::<f64>() else { fault!(start, "this is not a scale") };
            Ok((scale, if this.eat(":") { this.integer::<i64>()? } else { 0 }))
        };
        let pairs = if self.eat("{") { self.list("}", pair)? } else { vec![pair(self)?] };
        self.expect(">")?;
        let (scales, zero_points) = pairs.into_iter().unzip();
        Ok((storage, Quantization { expressed, bounds, axis, scales, zero_points }))
    }
}
