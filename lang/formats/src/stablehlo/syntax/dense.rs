//! The elements of constant tensors.

use bytes::Bytes;
use rulec_ir::{DType, Tensor};
use rustc_hash::FxHashMap;

use super::cursor::{Cursor, hex_byte};
use super::{Attribute, Ty};
use crate::Result;
use crate::stablehlo::fault::{Fault, fault};

fn hex_bytes(text: &str, at: usize) -> Result<Vec<u8>, Fault> {
    let pairs = text.strip_prefix("0x").map(|digits| digits.as_bytes().as_chunks::<2>());
    let Some((pairs, [])) = pairs else { fault!(at, "expected `0x` and pairs of hexadecimal digits") };
    let mut bytes = Vec::with_capacity(pairs.len());
    for &pair in pairs {
        let Some(byte) = hex_byte(pair) else { fault!(at, "this constant has a digit that is not hexadecimal") };
        bytes.push(byte);
    }
    Ok(bytes)
}

/// A decimal or hexadecimal integer.
pub fn whole_number(text: &str) -> Option<i128> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let magnitude = digits.strip_prefix("0x").map_or_else(|| digits.parse(), |digits| u64::from_str_radix(digits, 16));
    Some(sign * i128::from(magnitude.ok()?))
}

impl<'t> Cursor<'t> {
    /// What follows `dense`. The type comes last, but is needed first.
    pub fn dense(&mut self) -> Result<(Attribute<'t>, Ty), Fault> {
        let start = self.here();
        self.expect("<")?;
        let hex = self.sees("\"").then(|| self.raw_string()).transpose()?;
        if hex.is_none() {
            let Some(length) = self.text[self.at..].find('>') else { fault!(start, "this bracket is never closed") };
            self.at += length;
        }
        self.expect(">")?;
        let (ty, dtype, shape) = self.constant_type()?;
        let end = self.at;
        let bytes = match hex {
            Some(hex) => hex_bytes(hex, start + 1)?,
            None => {
                let mut bytes = vec![];
                self.at = start + 1;
                if self.sees("[") {
                    self.rows(dtype, &shape, &mut bytes)?;
                } else if !self.sees(">") {
                    self.literal(dtype, &mut bytes)?;
                }
                self.expect(">")?;
                bytes
            }
        };
        self.at = end;
        Ok((from_bytes(bytes, dtype, shape, start)?, ty))
    }

    /// What follows `dense_resource`: the name of some data at the end of the text.
    pub fn dense_resource(&mut self) -> Result<(Attribute<'t>, Ty), Fault> {
        self.expect("<")?;
        let (start, name) = (self.here(), self.word_or_string("the name of a resource")?);
        self.expect(">")?;
        let (ty, dtype, shape) = self.constant_type()?;
        let text = self.text;
        let Some(hex) = self.resources.get_or_insert_with(|| resources(text)).get(&name) else {
            fault!(start, "the text lacks the data of `{name}`; print the module with its large constants");
        };
        // The first four bytes are an alignment.
        let bytes = hex_bytes(hex, start)?.into_iter().skip(4).collect();
        Ok((from_bytes(bytes, dtype, shape, start)?, ty))
    }

    fn constant_type(&mut self) -> Result<(Ty, DType, Vec<usize>), Fault> {
        self.expect(":")?;
        let (start, ty) = (self.here(), self.ty()?);
        match (&ty, ty.fixed_shape()) {
            (&Ty::Tensor { dtype, .. }, Some(shape)) => Ok((ty, dtype, shape)),
            _ => fault!(start, "a constant must be a tensor of fixed shape, not {ty}"),
        }
    }

    /// Recurses once for each axis, and the rank is bounded.
    fn rows(&mut self, dtype: DType, shape: &[usize], bytes: &mut Vec<u8>) -> Result<(), Fault> {
        let Some((&size, inner)) = shape.split_first() else { return self.literal(dtype, bytes) };
        let start = self.here();
        self.expect("[")?;
        match self.list("]", |this| this.rows(dtype, inner, bytes))?.len() {
            found if found == size => Ok(()),
            found => fault!(start, "this list has {found} items, but the type calls for {size}"),
        }
    }

    fn literal(&mut self, dtype: DType, bytes: &mut Vec<u8>) -> Result<(), Fault> {
        if dtype.is_complex() {
            let part = if dtype == DType::C64 { DType::F32 } else { DType::F64 };
            for before in ["(", ","] {
                self.expect(before)?;
                self.literal(part, bytes)?;
            }
            return self.expect(")");
        }
        if dtype == DType::Bool && (self.sees("true") || self.sees("false")) {
            bytes.push((self.word("a bool")? == "true").into());
            return Ok(());
        }
        let (start, text) = (self.here(), self.number()?);
        let bits = if dtype == DType::Bool { 1 } else { dtype.bits() };
        if dtype.is_float() && !text.starts_with("0x") {
            let Some(value) = text.parse::<f64>().ok().and_then(|value| Tensor::scalar(value).cast(dtype).ok()) else {
                fault!(start, "`{text}` is not a number");
            };
            bytes.extend_from_slice(value.bytes());
            return Ok(());
        }
        // MLIR's signless integers may be written in either half of their range.
        let least = dtype.int_range().map_or(0, |(least, _)| least);
        let Some(value) = whole_number(text).filter(|value| (least..1 << bits).contains(value)) else {
            fault!(start, "`{text}` is not a value of {dtype}");
        };
        bytes.extend_from_slice(&value.to_le_bytes()[..dtype.size()]);
        Ok(())
    }
}

/// `bytes` holds every element, or one for all.
fn from_bytes<'t>(mut bytes: Vec<u8>, dtype: DType, shape: Vec<usize>, at: usize) -> Result<Attribute<'t>, Fault> {
    let count: usize = shape.iter().product();
    // Older versions of MLIR pack eight bools into a byte.
    if dtype == DType::Bool && count > 1 && bytes.len() == count.div_ceil(8) && (count > 8 || bytes[0] > 1) {
        bytes = (0..count).map(|index| bytes[index / 8] >> (index % 8) & 1).collect();
    }
    let spare = if dtype == DType::Bool { 7 } else { 8usize.saturating_sub(dtype.bits()) };
    for byte in bytes.iter_mut().filter(|_| spare > 0) {
        *byte = if dtype.is_signed_int() { (((*byte << spare) as i8) >> spare) as u8 } else { *byte << spare >> spare };
    }
    let stored = if bytes.len() == dtype.size() && count != 1 { vec![] } else { shape.clone() };
    match Tensor::from_bytes(dtype, stored, Bytes::from(bytes)) {
        Ok(elements) => Ok(Attribute::Dense { elements, shape }),
        Err(error) => fault!(at, "{error}"),
    }
}

/// Each `name: "data"` in the section that `{-#` opens.
fn resources(text: &str) -> FxHashMap<String, &str> {
    let mut cursor = Cursor::new(text.rsplit_once("{-#").map_or("", |(_, section)| section));
    let mut found = FxHashMap::default();
    while cursor.peek().is_some() {
        cursor.take(|byte| b"{},:".contains(&byte) || byte.is_ascii_whitespace());
        let Ok(name) = cursor.word_or_string("a name") else { break };
        if cursor.eat(":") && cursor.sees("\"") {
            let Ok(data) = cursor.raw_string() else { break };
            found.insert(name, data);
        }
    }
    found
}
