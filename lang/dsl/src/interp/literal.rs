//! Numbers and lists as tensors.

use bytes::Bytes;
use itertools::Itertools;
use rulec_ir::{Attr, DType, Dim, Tensor, Value, refuse};

use super::{Interpreter, Level, Val, budget};
use crate::failure::Stop;

/// Nested lists as a shape and its elements.
pub(super) struct Array {
    pub shape: Vec<usize>,
    elements: Vec<Val>,
}

impl Array {
    pub fn of(value: &Val) -> Result<Array, Stop> {
        let (mut shape, mut elements) = (vec![], vec![value.clone()]);
        while let Some(Val::List(first)) = elements.first() {
            let length = first.len();
            budget::spend(length.saturating_mul(elements.len()) / 64)?;
            if elements.iter().any(|row| !matches!(row, Val::List(items) if items.len() == length)) {
                refuse!("the rows of a tensor must have one length");
            }
            shape.push(length);
            elements = elements.iter().flat_map(|row| row.items().unwrap_or_default()).cloned().collect();
        }
        Ok(Array { shape, elements })
    }

    pub fn reshape(&mut self, shape: Vec<usize>) -> Result<(), Stop> {
        if Tensor::count(&shape) != Some(self.elements.len()) {
            refuse!("{} values do not fill the shape {shape:?}", self.elements.len());
        }
        self.shape = shape;
        Ok(())
    }

    /// The dtype that it has with no neighbour to take one from.
    pub fn own_dtype(&self) -> DType {
        match self.elements.first() {
            Some(Val::Bool(_) | Val::Open(_)) => DType::Bool,
            Some(Val::Str(_)) => DType::String,
            _ if self.elements.iter().any(|element| matches!(element, Val::Float(_))) => DType::F32,
            _ => DType::I64,
        }
    }

    /// Fails if a value would change by more than a float's rounding. An integer type takes an infinity as its extreme.
    pub fn constant(&self, dtype: DType) -> Result<Tensor, Stop> {
        let shape = self.shape.clone();
        if dtype == DType::String {
            let text = |element: &Val| Ok::<_, Stop>(Bytes::copy_from_slice(element.str()?.as_bytes()));
            return Ok(Tensor::from_strings(shape, self.elements.iter().map(text).try_collect()?));
        }
        if dtype.is_float() {
            let wide = Tensor::new(shape, self.elements.iter().map(Val::float).try_collect()?);
            let narrow = wide.cast(dtype)?;
            if wide.all_finite() && !narrow.all_finite() {
                refuse!("{} overflows {dtype}", Val::list(self.elements.iter().cloned()));
            }
            return Ok(narrow);
        }
        let (least, greatest) = dtype.int_range().unwrap_or((0, 1));
        let integer = |element: &Val| {
            let value = match element {
                Val::Bool(_) | Val::Open(_) => Some(element.bool()?.into()),
                Val::Float(value) if value.is_infinite() => Some(if *value > 0.0 { greatest } else { least }),
                Val::Float(value) => (value.fract() == 0.0).then_some(*value as i128),
                // The upper half of u64 has no other spelling than as a negative number.
                _ if dtype == DType::U64 => Some((element.int()? as u64).into()),
                _ => Some(element.int()?.into()),
            };
            let value = value.filter(|value| (least..=greatest).contains(value));
            value.map_or_else(|| element.expected(&format!("a value of {dtype}")), |value| Ok(value as i64))
        };
        Ok(Tensor::new(shape, self.elements.iter().map(integer).try_collect()?).cast(dtype)?)
    }
}

impl Interpreter<'_> {
    pub(super) fn array(&mut self, array: &Array, dtype: DType) -> Result<Val, Stop> {
        let symbolic = |element: &Val| matches!(element, Val::Int(dim) if dim.as_int().is_none());
        if !array.elements.iter().any(symbolic) {
            return array.constant(dtype).map(Val::Literal);
        }
        let values: Vec<Dim> = array.elements.iter().map(Val::dim).try_collect()?;
        let attrs = [("values", Attr::ints(values)), ("shape", Attr::ints(array.shape.iter().copied()))];
        let named = attrs.iter().map(|(name, attr)| ((*name).into(), attr.into())).collect();
        let dims = self.call_op("core.dims".into(), vec![], named, None)?;
        match dtype {
            DType::I64 => Ok(dims),
            _ => self.call_op("core.cast".into(), vec![dims], vec![("to".into(), Val::DType(dtype))], None),
        }
    }

    /// `value` in the innermost graph. Numbers and lists become constants, of `dtype` if it is given.
    pub fn operand(&mut self, value: Val, dtype: Option<DType>) -> Result<Value, Stop> {
        match value {
            Val::Tensor { level, value } => self.capture(level, value),
            Val::Literal(tensor) => {
                let Level { builder, constants, .. } = self.level();
                Ok(*constants.entry(tensor).or_insert_with_key(|tensor| builder.graph.add_constant(tensor.clone())))
            }
            Val::List(items) if items.len() == 1 && items[0].is_tensor() => self.operand(items[0].clone(), dtype),
            Val::Bool(_) | Val::Open(_) | Val::Int(_) | Val::Float(_) | Val::Str(_) | Val::List(_) => {
                let array = Array::of(&value)?;
                let tensor = self.array(&array, dtype.unwrap_or_else(|| array.own_dtype()))?;
                self.operand(tensor, None)
            }
            _ => value.expected("a tensor"),
        }
    }
}
