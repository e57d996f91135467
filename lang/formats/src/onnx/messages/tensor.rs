//! Dense tensors: element type codes, the typed data fields, and the packing of types narrower than a byte.

use std::mem::take;

use bytes::Bytes;
use rulec_ir::{DType, Tensor, refuse};

use super::schema::{EXTERNAL, TensorProto};
use crate::tensors::{checked_shape, with_clean_bools};
use crate::{Error, Result};

/// In the order of their codes, which start at 1.
const DTYPES: [DType; 28] = {
    use DType::*;
    [
        F32, U8, I8, U16, I16, I32, I64, String, Bool, F16, F64, U32, U64, C64, C128, BF16, F8E4M3Fn, F8E4M3Fnuz,
        F8E5M2, F8E5M2Fnuz, U4, I4, F4E2M1, F8E8M0, U2, I2, F6E2M3, F6E3M2,
    ]
};

/// The element type of a `TensorProto.DataType` code, such as `Cast`'s `to`.
pub fn dtype_from_code(code: impl Into<i64>) -> Option<DType> {
    DTYPES.get(usize::try_from(code.into()).ok()?.checked_sub(1)?).copied()
}

/// The `TensorProto.DataType` code of an element type.
pub fn dtype_code(dtype: DType) -> i32 {
    DTYPES.iter().position(|&known| known == dtype).expect("every element type is one of ONNX's") as i32 + 1
}

/// Takes the type, shape and data out of `proto`, which keeps its name, doc string and properties.
pub fn take_tensor(proto: &mut TensorProto) -> Result<Tensor> {
    let rest = TensorProto {
        name: proto.name.take(),
        doc_string: proto.doc_string.take(),
        metadata_props: take(&mut proto.metadata_props),
        ..TensorProto::default()
    };
    decode(std::mem::replace(proto, rest)).map_err(|cause| cause.within("tensor", proto.name()))
}

/// The reverse of [`take_tensor`]. Whole bytes are shared, not copied.
pub fn put_tensor(tensor: &Tensor, rest: TensorProto) -> TensorProto {
    let dtype = tensor.dtype();
    let raw_data = match dtype.bits() {
        0 => None,
        bits @ 1..8 => Some(pack(tensor.bytes(), bits)),
        _ => Some(tensor.bytes().clone()),
    };
    TensorProto {
        dims: tensor.shape().iter().map(|&dim| dim as i64).collect(),
        data_type: Some(dtype_code(dtype)),
        string_data: tensor.strings().to_vec(),
        raw_data,
        ..rest
    }
}

/// How many bytes of `raw_data` the tensor's type and shape call for, if they are valid.
pub fn raw_size(proto: &TensorProto) -> Option<u128> {
    let count = Tensor::count(&checked_shape(&proto.dims).ok()?)?;
    Some(packed_size(count, dtype_from_code(proto.data_type())?))
}

fn packed_size(count: usize, dtype: DType) -> u128 {
    (count as u128 * dtype.bits() as u128).div_ceil(8)
}

fn decode(mut proto: TensorProto) -> Result<Tensor> {
    let Some(dtype) = dtype_from_code(proto.data_type()) else {
        refuse!("{} is not the code of an element type", proto.data_type());
    };
    if proto.data_location() == EXTERNAL {
        refuse!("its data is in an external file, which can be found only when reading from a path");
    }
    if proto.segment.is_some() {
        refuse!(Error::Unsupported, "tensors stored in segments are not supported");
    }
    let shape = checked_shape(&proto.dims)?;
    let count = shape.iter().product();
    if dtype == DType::String {
        if proto.string_data.len() != count {
            refuse!("it has {} strings, but its shape {shape:?} needs {count}", proto.string_data.len());
        }
        return Ok(Tensor::from_strings(shape, proto.string_data));
    }
    // `int32_data` holds 4- and 2-bit elements packed as `raw_data` does, but 6-bit ones singly.
    let (data, bits) = match proto.raw_data.take().filter(|raw| !raw.is_empty()) {
        Some(raw) => (raw, dtype.bits()),
        None if dtype.bits() == 6 => (proto.int32_data.iter().map(|&code| code as u8 & 0x3f).collect(), 8),
        None => (typed_data(&proto, dtype).into(), dtype.bits()),
    };
    let needed = if bits == 8 { count as u128 } else { packed_size(count, dtype) };
    if data.len() as u128 != needed {
        refuse!("it has {} bytes of data, but its type and shape {dtype}{shape:?} need {needed}", data.len());
    }
    let data = if bits < 8 { unpack(&data, count, dtype) } else { with_clean_bools(dtype, data) };
    Ok(Tensor::from_bytes(dtype, shape, data)?)
}

/// The field that holds `dtype`, as little-endian bytes.
fn typed_data(proto: &TensorProto, dtype: DType) -> Vec<u8> {
    let size = dtype.size();
    match dtype {
        DType::F32 | DType::C64 => proto.float_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::F64 | DType::C128 => proto.double_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::I64 => proto.int64_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::U32 | DType::U64 => {
            proto.uint64_data.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect()
        }
        DType::Bool => proto.int32_data.iter().map(|&value| u8::from(value != 0)).collect(),
        _ => proto.int32_data.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect(),
    }
}

/// Widens a stream of bits, lowest first, to a byte for each element.
fn unpack(packed: &[u8], count: usize, dtype: DType) -> Bytes {
    let (bits, signed) = (dtype.bits(), dtype.is_signed_int());
    let spare = 8 - bits;
    let element = |index: usize| {
        let (byte, shift) = (index * bits / 8, index * bits % 8);
        let window = u16::from_le_bytes([packed[byte], packed.get(byte + 1).copied().unwrap_or(0)]);
        let high = ((window >> shift) as u8) << spare;
        if signed { (high as i8 >> spare) as u8 } else { high >> spare }
    };
    (0..count).map(element).collect()
}

fn pack(elements: &[u8], bits: usize) -> Bytes {
    let mask = (1u64 << bits) - 1;
    let mut packed = Vec::with_capacity((elements.len() * bits).div_ceil(8));
    // Eight elements always end on a byte boundary.
    for group in elements.chunks(8) {
        let word = group.iter().rev().fold(0, |word, &element| word << bits | u64::from(element) & mask);
        packed.extend_from_slice(&word.to_le_bytes()[..(group.len() * bits).div_ceil(8)]);
    }
    packed.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proto(dtype: DType, dims: &[i64]) -> TensorProto {
        let name = Some("w".into());
        TensorProto { name, data_type: Some(dtype_code(dtype)), dims: dims.into(), ..TensorProto::default() }
    }

    #[test]
    fn every_element_type_round_trips_at_every_length() {
        for &dtype in DType::ALL {
            assert_eq!(dtype_from_code(dtype_code(dtype)), Some(dtype));
            for count in 0..11 {
                let bytes = (0..count * dtype.size()).map(|index| u8::from(index % 3 == 0));
                let tensor = match dtype {
                    DType::String => Tensor::from_strings(vec![count], vec!["é".into(); count]),
                    _ => Tensor::from_bytes(dtype, vec![count], bytes.collect()).unwrap(),
                };
                assert_eq!(take_tensor(&mut put_tensor(&tensor, TensorProto::default())).unwrap(), tensor);
            }
        }
        assert_eq!([0, 29, -1].map(dtype_from_code), [None; 3]);
    }

    #[test]
    fn narrow_types_are_packed_lowest_bits_first() {
        for (dtype, elements, packed) in [
            (DType::I4, vec![-8i8, 7, -1], vec![0x78u8, 0x0f]),
            (DType::U4, vec![15, 1], vec![0x1f]),
            (DType::I2, vec![-2, -1, 0, 1, -1], vec![0b01_00_11_10, 0b11]),
            (DType::F6E2M3, vec![0x3f, 0x01, 0x20, 0x15, 0x2a], vec![0x7f, 0x00, 0x56, 0x2a]),
        ] {
            let tensor = Tensor::from_raw(dtype, vec![elements.len()], elements);
            let mut written = put_tensor(&tensor, TensorProto::default());
            assert_eq!(written.raw_data(), packed, "{dtype}");
            assert_eq!(take_tensor(&mut written).unwrap(), tensor);
        }
    }

    #[test]
    fn reads_the_typed_fields() {
        let pair = |dtype| proto(dtype, &[2]);
        let cases: [(TensorProto, &[u8]); 9] = [
            (TensorProto { int32_data: vec![-2, 3], ..pair(DType::I16) }, &[0xfe, 0xff, 3, 0]),
            (TensorProto { int32_data: vec![0x3c00, 0], ..pair(DType::F16) }, &[0, 0x3c, 0, 0]),
            (TensorProto { int32_data: vec![0x2f], ..pair(DType::I4) }, &[0xff, 2]),
            (TensorProto { int32_data: vec![0x3f, 1], ..pair(DType::F6E3M2) }, &[0x3f, 1]),
            (TensorProto { int32_data: vec![256, 0], ..pair(DType::Bool) }, &[1, 0]),
            (TensorProto { raw_data: Some(vec![0, 255].into()), ..pair(DType::Bool) }, &[0, 1]),
            (TensorProto { uint64_data: vec![1, 2], ..pair(DType::U32) }, &[1, 0, 0, 0, 2, 0, 0, 0]),
            (TensorProto { float_data: vec![0.0, 2.0], ..proto(DType::C64, &[]) }, &[0, 0, 0, 0, 0, 0, 0, 0x40]),
            (TensorProto { int64_data: vec![-1], ..proto(DType::I64, &[]) }, &[0xff; 8]),
        ];
        for (mut proto, bytes) in cases {
            assert_eq!(take_tensor(&mut proto).unwrap().bytes(), bytes);
        }
    }

    #[test]
    fn a_bad_tensor_is_named() {
        for (mut proto, message) in [
            (TensorProto { float_data: vec![1.0], ..proto(DType::F32, &[2]) }, "4 bytes of data"),
            (proto(DType::U2, &[1 << 60]), "0 bytes of data"),
            (proto(DType::String, &[1 << 60]), "0 strings"),
            (proto(DType::F32, &[-1]), "negative"),
            (proto(DType::F32, &[0, 1 << 40, 1 << 40]), "overflows"),
            (TensorProto { data_type: Some(99), ..proto(DType::F32, &[]) }, "99 is not"),
        ] {
            let error = take_tensor(&mut proto).unwrap_err().to_string();
            assert!(error.starts_with("tensor `w`: ") && error.contains(message), "{error}");
        }
    }
}
