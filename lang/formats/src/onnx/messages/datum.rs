//! The `.pb` files of ONNX's test data, which hold one value each.
//!
//! A file does not say which message it holds, so the caller gives the type of the input or output. Every type but
//! a sequence, an optional and a map means a tensor.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use rulec_ir::{Datum, Type, refuse};

use super::map::TENSOR;
use super::schema::{MapProto, OptionalProto, SequenceProto, TensorProto};
use super::tensor::{put_tensor, take_tensor};
use super::{external, map};
use crate::file::Folder;
use crate::protobuf::{self, unless_empty};
use crate::{Error, Files, Result, write_whole};

// The other `elem_type` codes, which sequences and optionals share.
const SEQUENCE: i32 = 3;
const MAP: i32 = 4;
const OPTIONAL: i32 = 5;

/// Reads a value and its name, which may be empty. Only the kind of `ty` matters, not its element type or shape.
pub fn read_datum(path: impl AsRef<Path>, ty: &Type) -> Result<(String, Datum)> {
    let (path, files) = (path.as_ref(), Files::default());
    files.parse(path, |bytes| read(&bytes, ty, &mut Folder::of(&files, path)))
}

/// Reads only a value's name, for finding the input whose type [`read_datum`] needs. It is empty if there is none.
pub fn read_datum_name(path: impl AsRef<Path>) -> Result<String> {
    let bytes = Files::default().parse(path.as_ref(), Ok)?;
    // On the wire an optional is a sequence of at most one item.
    let of_container = || SequenceProto::decode(bytes.clone()).ok()?.name;
    let of_map = || MapProto::decode(bytes.clone()).ok()?.name;
    Ok(as_tensor(&bytes).map_or_else(|| of_container().or_else(of_map), |tensor| tensor.name).unwrap_or_default())
}

/// Writes a value whole or not at all. A bare value of an optional type is written as one that is present.
pub fn write_datum(path: impl AsRef<Path>, name: &str, datum: &Datum, ty: &Type) -> Result<()> {
    let (path, name) = (path.as_ref(), unless_empty(name));
    let failed = |cause: Error| cause.in_file(path);
    let item = match (datum, ty) {
        (Datum::Optional(item), _) => item.as_deref(),
        (_, Type::Optional(_)) => Some(datum),
        (Datum::Tensor(tensor), _) => {
            let proto = put_tensor(tensor, TensorProto { name, ..TensorProto::default() });
            return write_whole(path, |out| protobuf::stream(&proto, out));
        }
        (Datum::Sequence(items), _) => {
            let proto = SequenceProto { name, ..sequence_proto(items, ty).map_err(failed)? };
            return write_whole(path, |out| protobuf::stream(&proto, out));
        }
        (Datum::Resident(_), _) => return write_datum(path, name.as_deref().unwrap_or(""), &datum.fetched()?, ty),
        (Datum::Map { keys, values }, _) => {
            let proto = MapProto { name, ..map::write(keys, values).map_err(failed)? };
            return write_whole(path, |out| protobuf::stream(&proto, out));
        }
    };
    let proto = OptionalProto { name, ..optional_proto(item, ty).map_err(failed)? };
    write_whole(path, |out| protobuf::stream(&proto, out))
}

/// The messages share field numbers, so one often parses as another. Only a tensor has a name there, or fits its shape.
fn as_tensor(bytes: &Bytes) -> Option<TensorProto> {
    let mut proto = TensorProto::decode(bytes.clone()).ok()?;
    (proto.name.is_some() || take_tensor(&mut proto).is_ok()).then_some(proto)
}

fn read(bytes: &Bytes, ty: &Type, folder: &mut Folder) -> Result<(String, Datum)> {
    match ty {
        Type::Sequence(_) if as_tensor(bytes).is_some() => refuse!("it holds a tensor, but a sequence is needed"),
        Type::Optional(item) if as_tensor(bytes).is_some() => {
            read(bytes, item, folder).map(|(name, datum)| (name, Datum::Optional(Some(datum.into()))))
        }
        // An absent optional is the one value that needs no field.
        Type::Optional(_) => {
            let proto: OptionalProto = protobuf::parse(bytes, "an ONNX optional")?;
            Ok((proto.name().into(), optional(proto, folder)?))
        }
        _ if bytes.is_empty() => Err(Error::Empty),
        Type::Sequence(_) => {
            let proto: SequenceProto = protobuf::parse(bytes, "an ONNX sequence")?;
            Ok((proto.name().into(), sequence(proto, folder)?))
        }
        Type::Map(..) => {
            let proto: MapProto = protobuf::parse(bytes, "an ONNX map")?;
            Ok((proto.name().into(), map::read(proto, ty)?))
        }
        _ => {
            let proto: TensorProto = protobuf::parse(bytes, "an ONNX tensor")?;
            Ok((proto.name().into(), tensor(proto, folder)?))
        }
    }
}

fn tensor(mut proto: TensorProto, folder: &mut Folder) -> Result<Datum> {
    external::load(&mut proto, folder)?;
    take_tensor(&mut proto).map(Datum::Tensor)
}

fn sequence(proto: SequenceProto, folder: &mut Folder) -> Result<Datum> {
    if !proto.sparse_tensor_values.is_empty() {
        refuse!(Error::Unsupported, "sequences of sparse tensors are not supported");
    }
    let items: Result<Arc<[Datum]>> = match proto.elem_type() {
        SEQUENCE => proto.sequence_values.into_iter().map(|item| sequence(item, folder)).collect(),
        OPTIONAL => proto.optional_values.into_iter().map(|item| optional(item, folder)).collect(),
        MAP => proto.map_values.into_iter().map(|item| map::read(item, &Type::Unknown)).collect(),
        _ => proto.tensor_values.into_iter().map(|item| tensor(item, folder)).collect(),
    };
    items.map(Datum::Sequence)
}

fn optional(proto: OptionalProto, folder: &mut Folder) -> Result<Datum> {
    if proto.sparse_tensor_value.is_some() {
        refuse!(Error::Unsupported, "optional sparse tensors are not supported");
    }
    let item = match proto.elem_type() {
        SEQUENCE => proto.sequence_value.map(|item| sequence(item, folder)),
        OPTIONAL => proto.optional_value.map(|item| optional(*item, folder)),
        MAP => proto.map_value.map(|item| map::read(item, &Type::Unknown)),
        _ => proto.tensor_value.map(|item| tensor(*item, folder)),
    };
    Ok(Datum::Optional(item.transpose()?.map(Arc::new)))
}

fn item_type(container: &Type) -> &Type {
    match container {
        Type::Sequence(item) | Type::Optional(item) => item,
        _ => &Type::Unknown,
    }
}

/// The code of an item, or that of its type when the container is empty.
fn item_code(item: Option<&Datum>, ty: &Type) -> i32 {
    match (item, ty) {
        (Some(Datum::Sequence(_)), _) | (None, Type::Sequence(_)) => SEQUENCE,
        (Some(Datum::Optional(_)), _) | (None, Type::Optional(_)) => OPTIONAL,
        (Some(Datum::Map { .. }), _) | (None, Type::Map(..)) => MAP,
        _ => TENSOR,
    }
}

fn sequence_proto(items: &[Datum], ty: &Type) -> Result<SequenceProto> {
    let ty = item_type(ty);
    let code = item_code(items.first(), ty);
    let mut proto = SequenceProto { elem_type: Some(code), ..SequenceProto::default() };
    for item in items {
        match item {
            _ if item_code(Some(item), ty) != code => refuse!("the items of a sequence must be of one kind"),
            Datum::Tensor(tensor) => proto.tensor_values.push(put_tensor(tensor, TensorProto::default())),
            Datum::Resident(_) => refuse!("a sequence cannot hold a tensor that is on a device"),
            Datum::Sequence(items) => proto.sequence_values.push(sequence_proto(items, ty)?),
            Datum::Optional(item) => proto.optional_values.push(optional_proto(item.as_deref(), ty)?),
            Datum::Map { keys, values } => proto.map_values.push(map::write(keys, values)?),
        }
    }
    Ok(proto)
}

fn optional_proto(item: Option<&Datum>, ty: &Type) -> Result<OptionalProto> {
    let ty = item_type(ty);
    let mut proto = OptionalProto { elem_type: Some(item_code(item, ty)), ..OptionalProto::default() };
    match item {
        Some(Datum::Tensor(tensor)) => proto.tensor_value = Some(put_tensor(tensor, TensorProto::default()).into()),
        Some(resident @ Datum::Resident(_)) => return optional_proto(Some(&resident.fetched()?), &Type::Unknown),
        Some(Datum::Sequence(items)) => proto.sequence_value = Some(sequence_proto(items, ty)?),
        Some(Datum::Optional(item)) => proto.optional_value = Some(optional_proto(item.as_deref(), ty)?.into()),
        Some(Datum::Map { keys, values }) => proto.map_value = Some(map::write(keys, values)?),
        None => {}
    }
    Ok(proto)
}

#[cfg(test)]
mod tests {
    use rulec_ir::Tensor;

    use super::*;

    #[test]
    fn every_kind_round_trips_with_and_without_a_name() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("input_0.pb");
        let (scalar, vector) = (Datum::from(Tensor::scalar(1f32)), Datum::from(Tensor::vector(vec![1i64, 2])));
        let list = Datum::Sequence([scalar.clone(), vector.clone()].into());
        let (empty, absent) = (Datum::Sequence([].into()), Datum::Optional(None));
        let nested = Datum::Sequence([list.clone(), empty.clone()].into());
        let present = |datum: &Datum| Datum::Optional(Some(datum.clone().into()));
        for datum in [present(&list), present(&empty), present(&scalar), scalar, vector, list, empty, nested, absent] {
            for name in ["x", ""] {
                write_datum(&path, name, &datum, &datum.ty()).unwrap();
                assert_eq!(read_datum_name(&path).unwrap(), name);
                assert_eq!(read_datum(&path, &datum.ty()).unwrap(), (name.into(), datum.clone()));
            }
        }
    }

    #[test]
    fn a_tensor_serves_as_an_optional_but_not_as_a_sequence() {
        let folder = tempfile::tempdir().unwrap();
        let (path, scalar) = (folder.path().join("input_0.pb"), Datum::from(Tensor::scalar(1f32)));
        write_datum(&path, "", &scalar, &Type::Unknown).unwrap();
        let error = read_datum(&path, &Type::Sequence(Type::Unknown.into())).unwrap_err();
        assert!(error.to_string().ends_with("input_0.pb: it holds a tensor, but a sequence is needed"));
        let (_, optional) = read_datum(&path, &Type::Optional(Type::Unknown.into())).unwrap();
        assert_eq!(optional, Datum::Optional(Some(scalar.into())));
    }
}
