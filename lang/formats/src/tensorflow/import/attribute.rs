//! A node's attributes.

use rulec_dsl::ast::OpItem;
use rulec_ir::{Attr, Attrs, DType, Dim, Tensor, TensorType, Type, refuse};

use crate::tensorflow::messages::{self, ListValue, NodeDef, Shape, Value};
use crate::{Error, Result};

pub fn get<'n>(node: &'n NodeDef, name: &str) -> Option<&'n Value> {
    node.attr.get(name)?.value.as_ref()
}

pub fn string(node: &NodeDef, name: &str) -> String {
    if let Some(Value::String(text)) = get(node, name) { String::from_utf8_lossy(text).into() } else { String::new() }
}

pub fn shape<'n>(node: &'n NodeDef, name: &str) -> Option<&'n Shape> {
    if let Some(Value::Shape(shape)) = get(node, name) { Some(shape) } else { None }
}

pub fn list<'n>(node: &'n NodeDef, name: &str) -> Option<&'n ListValue> {
    if let Some(Value::List(list)) = get(node, name) { Some(list) } else { None }
}

pub fn function<'n>(node: &'n NodeDef, name: &str) -> Result<&'n str> {
    match get(node, name) {
        Some(Value::Function(function)) => Ok(&function.name),
        _ => refuse!("the attribute `{name}` must name a function"),
    }
}

pub fn tensor(node: &NodeDef, name: &str) -> Result<Tensor> {
    match get(node, name) {
        Some(Value::Tensor(tensor)) => tensor.to_tensor(),
        _ => refuse!("the attribute `{name}` must be a tensor"),
    }
}

pub fn dtype(node: &NodeDef, name: &str) -> Result<DType> {
    match get(node, name) {
        Some(Value::Type(code)) => messages::dtype(*code),
        _ => refuse!("the attribute `{name}` must be a dtype"),
    }
}

/// The type of the input `name`, with a symbol for each size that is not given.
pub fn input_type(name: &str, dtype: DType, sizes: Option<Vec<Option<usize>>>) -> Type {
    let dim = |(axis, size): (usize, Option<usize>)| size.map_or(Dim::named(&format!("{name}_dim{axis}")), Dim::from);
    sizes.map_or(Type::Unranked(dtype), |sizes| TensorType::new(dtype, sizes.into_iter().enumerate().map(dim)).into())
}

/// Those that `op` declares. The others repeat the operands' types or steer TensorFlow's own kernels.
pub fn declared(node: &NodeDef, op: &OpItem) -> Result<Attrs> {
    let mut attrs = Attrs::default();
    for name in op.attrs.iter().map(|param| param.name.name) {
        let converted = convert(node, &name).map_err(|error| error.about(format!("the attribute `{name}`")))?;
        converted.into_iter().for_each(|attr| attrs.set(name, attr));
    }
    Ok(attrs)
}

/// A shape is a list in which -1 is a size that is not known. One of unknown rank is left out.
fn convert(node: &NodeDef, name: &str) -> Result<Option<Attr>> {
    let text = |bytes: &[u8]| Attr::Str(String::from_utf8_lossy(bytes).into());
    let sizes = |shape: &Shape| Attr::ints(shape.dim.iter().map(|dim| dim.size));
    Ok(Some(match get(node, name) {
        None => return Ok(None),
        Some(Value::Shape(shape)) if shape.unknown_rank => return Ok(None),
        Some(Value::Shape(shape)) => sizes(shape),
        Some(Value::String(bytes)) => text(bytes),
        Some(Value::Int(value)) => Attr::int(*value),
        Some(Value::Float(value)) => Attr::float((*value).into()),
        Some(Value::Bool(flag)) => Attr::Bool(*flag),
        Some(Value::Type(code)) => Attr::DType(messages::dtype(*code)?),
        Some(Value::Tensor(_)) => Attr::Tensor(tensor(node, name)?),
        Some(Value::Function(_)) => refuse!(Error::Unsupported, "a function is not supported here"),
        Some(Value::List(list)) => {
            let mut items: Vec<Attr> = list.strings.iter().map(|bytes| text(bytes)).collect();
            items.extend(list.ints.iter().map(|&value| Attr::int(value)));
            items.extend(list.floats.iter().map(|&value| Attr::float(value.into())));
            items.extend(list.bools.iter().map(|&flag| Attr::Bool(flag)));
            items.extend(list.shapes.iter().map(sizes));
            for &code in &list.types {
                items.push(Attr::DType(messages::dtype(code)?));
            }
            Attr::List(items.into())
        }
    }))
}
