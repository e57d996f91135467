//! `.shape`, `.rank`, `.dtype` and the other fields.

use rulec_ir::{Name, Type, Value, refuse};

use super::inside::{inner_values, outer, users};
use super::{Interpreter, Val};
use crate::failure::{Need, Stop};
use crate::kind::{Kind, elements};
use crate::structure::is_total;

/// Each field, and the kind of its value.
pub const FIELDS: &[(&str, Kind)] = &[
    ("shape", Kind::Dims),
    ("rank", Kind::Int),
    ("size", Kind::Dim),
    ("dtype", Kind::DType),
    ("type", Kind::Type),
    ("element", Kind::Type),
    ("container", Kind::Str),
    ("key", Kind::DType),
    ("constant", Kind::Bool),
    ("known", Kind::Bool),
    ("users", Kind::Int),
    ("device", Kind::Any),
    ("stored", Kind::Bool),
    ("accesses", Kind::Strs),
    ("bounds", Kind::Ints),
    ("name", Kind::Str),
    ("inputs", Kind::Any),
    ("outputs", Kind::Any),
    ("total", Kind::Bool),
    ("parameters", Kind::Any),
    ("results", Kind::Any),
    ("outer", Kind::Any),
];

impl Interpreter<'_> {
    pub(super) fn field(&self, value: &Val, field: Name) -> Result<Val, Stop> {
        match (value, field.as_str()) {
            (Val::Type(ty), _) => type_field(ty, field),
            (Val::Op(op), "name") => Ok(Val::Str(op.strip_prefix("onnx.").unwrap_or(op).into())),
            (Val::Closure(closure), "inputs") => {
                let parameters = &closure.0.graph.inputs[..closure.0.parameters()];
                Ok(Val::list(parameters.iter().map(|input| Val::Type(input.declared.clone()))))
            }
            (Val::Closure(closure), "outputs") => {
                let graph = &closure.0.graph;
                Ok(Val::list(graph.output_values().map(|value| Val::Type(graph[value].ty.clone()))))
            }
            (Val::Closure(closure), "total") => Ok(Val::Bool(is_total(self.library, &closure.0.graph))),
            (Val::Closure(closure), "parameters") => {
                let parameters = &closure.0.graph.inputs[..closure.0.parameters()];
                Ok(inner_values(closure, parameters.iter().map(|input| input.value)))
            }
            (Val::Closure(closure), "results") => Ok(inner_values(closure, closure.0.graph.output_values())),
            (Val::Inner(closure, value), "outer") => Ok(outer(closure, *value)),
            (Val::Inner(closure, value), "users") => Ok(users(&closure.0.graph, *value).into()),
            (Val::Tensor { value, .. }, "users" | "device" | "stored") => match self.usage.get(value) {
                Some(usage) if field == "users" => Ok(usage.users.into()),
                Some(usage) if field == "stored" => Ok(Val::Bool(usage.stored)),
                Some(usage) => Ok(usage.device.map_or(Val::None, |device| Val::Str(device.as_str().into()))),
                None => refuse!("only a tensor that a pattern matched has `.{field}`"),
            },
            (Val::Tensor { value, .. }, "accesses") => match self.accesses.get(value) {
                Some(ops) => Ok(Val::list(ops.iter().map(|op| Val::Str(op.as_str().into())))),
                None => refuse!("only a resource that a pattern matched has `.accesses`"),
            },
            (Val::Tensor { value, .. }, "bounds") if self.usage.contains_key(value) => self.bounds_of(*value),
            (_, "bounds") => refuse!("only a tensor that a pattern matched has `.bounds`"),
            (_, "constant") => Ok(Val::Bool(self.info(value)?.constant)),
            (_, "known") => Ok(Val::Bool(elements(&self.info(value)?).is_some())),
            _ => type_field(&self.info(value)?.ty, field),
        }
    }

    /// Finding them may mean reading weights, so it stops for the matcher to do that only when it is asked.
    fn bounds_of(&self, value: Value) -> Result<Val, Stop> {
        match self.bounds.borrow_mut().entry(value).or_default() {
            Some(Some([least, most])) => Ok(Val::list([Val::from(*least), Val::from(*most)])),
            Some(None) => refuse!("only integers that an `i64` holds have `.bounds`"),
            None => Err(Stop::Blocked(Need::Values(vec![]))),
        }
    }
}

fn type_field(ty: &Type, field: Name) -> Result<Val, Stop> {
    Ok(match (ty, field.as_str()) {
        (_, "type") => Val::Type(ty.clone()),
        (Type::Tensor(tensor), "shape") => Val::list(tensor.shape.iter().cloned().map(Val::Int)),
        (Type::Tensor(tensor), "rank") => tensor.rank().into(),
        (Type::Tensor(tensor), "size") => Val::Int(tensor.size()),
        (Type::Tensor(tensor), "dtype") => Val::DType(tensor.dtype),
        (Type::Unranked(dtype), "dtype") => Val::DType(*dtype),
        (Type::Tensor(_) | Type::Unranked(_), "container") => Val::Str("tensor".into()),
        (Type::Sequence(_), "container") => Val::Str("sequence".into()),
        (Type::Optional(_), "container") => Val::Str("optional".into()),
        (Type::Resource(_), "container") => Val::Str("resource".into()),
        (Type::Sequence(item) | Type::Optional(item) | Type::Resource(item), "element") => Val::Type((**item).clone()),
        (Type::Map(..), "container") => Val::Str("map".into()),
        (Type::Map(key, _), "key") => Val::DType(*key),
        (Type::Map(_, value), "element") => Val::Type(Type::Unranked(*value)),
        (Type::Unknown, "element") => Val::Type(Type::Unknown),
        (Type::Unranked(_) | Type::Unknown, _) => return Err(Stop::Blocked(Need::Types)),
        _ => refuse!("a value of type {ty} has no `.{field}`"),
    })
}
