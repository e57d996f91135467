//! The values of attributes in a file and in a graph, and the constant operands that some of them became.

use bytes::Bytes;
use rulec_dsl::Kind;
use rulec_dsl::ast::{OpItem, Param};
use rulec_ir::{Attr, DType, Tensor, refuse};

use crate::onnx::{AttributeValue, dtype_code, dtype_from_code, types};
use crate::{Error, Result};

/// `None` is ONNX's undefined dtype, which stands for an attribute that is left out.
pub fn read(value: &AttributeValue, kind: Kind) -> Result<Option<Attr>> {
    let text = |bytes: &Bytes| match std::str::from_utf8(bytes) {
        Ok(text) => Ok(Attr::Str(text.into())),
        Err(_) => Err(Error::Invalid("it is not UTF-8".into())),
    };
    Ok(Some(match value {
        _ if kind == Kind::Vector => Attr::Tensor(to_tensor(value)?),
        AttributeValue::Int(0) if kind == Kind::DType => return Ok(None),
        AttributeValue::Int(code) if kind == Kind::DType => match dtype_from_code(*code) {
            Some(dtype) => Attr::DType(dtype),
            None => refuse!("{code} is not the code of a dtype"),
        },
        AttributeValue::Int(value) => Attr::int(*value),
        AttributeValue::Float(value) => Attr::float((*value).into()),
        AttributeValue::String(bytes) => text(bytes)?,
        AttributeValue::Ints(values) => Attr::ints(values.iter().copied()),
        AttributeValue::Floats(values) => Attr::List(values.iter().map(|&value| Attr::float(value.into())).collect()),
        AttributeValue::Strings(values) => Attr::List(values.iter().map(text).collect::<Result<_, _>>()?),
        AttributeValue::Type(ty) => Attr::Type(types::read_shapeless(ty)),
        other => Attr::Tensor(to_tensor(other)?),
    }))
}

/// `None` if no file can hold it, as with a symbolic size.
pub fn write(attr: &Attr, kind: Kind) -> Option<AttributeValue> {
    let int = |attr: &Attr| Kind::Int.coerce(attr)?.as_int();
    let float = |attr: &Attr| Some(Kind::Float.coerce(attr)?.as_float()? as f32);
    let text = |attr: &Attr| Some(Bytes::copy_from_slice(attr.as_str()?.as_bytes()));
    Some(match kind.coerce(attr)? {
        attr @ (Attr::Bool(_) | Attr::Int(_)) => AttributeValue::Int(int(&attr)?),
        attr @ Attr::Float(_) => AttributeValue::Float(float(&attr)?),
        attr @ Attr::Str(_) => AttributeValue::String(text(&attr)?),
        Attr::DType(dtype) => AttributeValue::Int(dtype_code(dtype).into()),
        Attr::Tensor(tensor) if kind == Kind::Vector => match tensor.dtype() {
            DType::String => AttributeValue::Strings(tensor.strings().to_vec()),
            DType::F32 => AttributeValue::Floats(tensor.elements().into_owned()),
            _ => AttributeValue::Ints(tensor.to_i64s().ok()?),
        },
        Attr::Tensor(tensor) => AttributeValue::Tensor(tensor),
        Attr::Type(ty) => AttributeValue::Type(types::write(&ty)),
        Attr::List(items) => match (kind, items.first()) {
            (Kind::Floats, _) | (_, Some(Attr::Float(_))) => {
                AttributeValue::Floats(items.iter().map(float).collect::<Option<_>>()?)
            }
            (Kind::Strs, _) | (_, Some(Attr::Str(_))) => {
                AttributeValue::Strings(items.iter().map(text).collect::<Option<_>>()?)
            }
            _ => AttributeValue::Ints(items.iter().map(int).collect::<Option<_>>()?),
        },
        Attr::Region(_) | Attr::Opaque(_) => return None,
    })
}

/// A number or string becomes a scalar, and a list a vector.
pub fn to_tensor(value: &AttributeValue) -> Result<Tensor> {
    Ok(match value {
        AttributeValue::Int(value) => Tensor::scalar(*value),
        AttributeValue::Float(value) => Tensor::scalar(*value),
        AttributeValue::String(text) => Tensor::from_strings(vec![], vec![text.clone()]),
        AttributeValue::Ints(values) => Tensor::vector(values.clone()),
        AttributeValue::Floats(values) => Tensor::vector(values.clone()),
        AttributeValue::Strings(texts) => Tensor::from_strings(vec![texts.len()], texts.clone()),
        AttributeValue::Tensor(tensor) => tensor.clone(),
        AttributeValue::SparseTensor(sparse) => sparse.to_dense()?,
        AttributeValue::Reference { name, .. } => refuse!("it refers to `{name}` outside any function"),
        other => refuse!("it cannot be of the kind {:?}", other.kind()),
    })
}

/// The attribute that says what this constant says as the operand `param`, if one does so exactly.
pub fn from_tensor(tensor: &Tensor, op: &OpItem, param: &Param) -> Option<AttributeValue> {
    let is_list = match param.by_value {
        true => Kind::of(param).item().is_some(),
        false => tensor.len() != 1,
    };
    if !is_list && tensor.len() != 1 {
        return None;
    }
    if tensor.dtype().is_float() {
        let narrow =
            tensor.cast(DType::F32).ok().filter(|narrow| narrow.cast(tensor.dtype()).as_ref() == Ok(tensor))?;
        let values = narrow.elements::<f32>().into_owned();
        return Some(if is_list { AttributeValue::Floats(values) } else { AttributeValue::Float(values[0]) });
    }
    // An attribute that stands for an element of the data is a float, and the opsets that have it take only floats.
    if dtype_sibling(op, param).is_some() {
        return None;
    }
    let values = tensor.to_i64s().ok()?;
    Some(if is_list { AttributeValue::Ints(values) } else { AttributeValue::Int(values[0]) })
}

/// The position of an operand that has always been one, and whose dtype `param` shares.
pub fn dtype_sibling(op: &OpItem, param: &Param) -> Option<usize> {
    let word = |param: &Param| param.ty.as_ref().filter(|_| !param.by_value)?.word();
    let wanted = word(param)?;
    op.operands.iter().position(|other| other.attribute_before.is_none() && word(other) == Some(wanted))
}
