//! What NumPy and ONNX Runtime call each dtype.

use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use rulec_ir::{DType, Type};

/// The module that has it, its name there, and its name in ONNX's types.
fn names(dtype: DType) -> (&'static str, &'static str, &'static str) {
    let (plain, extended) = (|name| ("numpy", name, name), |name, onnx| ("ml_dtypes", name, onnx));
    match dtype {
        DType::Bool => ("numpy", "bool_", "bool"),
        DType::I8 => plain("int8"),
        DType::I16 => plain("int16"),
        DType::I32 => plain("int32"),
        DType::I64 => plain("int64"),
        DType::U8 => plain("uint8"),
        DType::U16 => plain("uint16"),
        DType::U32 => plain("uint32"),
        DType::U64 => plain("uint64"),
        DType::F16 => plain("float16"),
        DType::F32 => ("numpy", "float32", "float"),
        DType::F64 => ("numpy", "float64", "double"),
        DType::C64 => plain("complex64"),
        DType::C128 => plain("complex128"),
        DType::String => ("numpy", "object_", "string"),
        DType::I2 => extended("int2", "int2"),
        DType::I4 => extended("int4", "int4"),
        DType::U2 => extended("uint2", "uint2"),
        DType::U4 => extended("uint4", "uint4"),
        DType::BF16 => extended("bfloat16", "bfloat16"),
        DType::F4E2M1 => extended("float4_e2m1fn", "float4e2m1"),
        DType::F6E2M3 => extended("float6_e2m3fn", "float6e2m3"),
        DType::F6E3M2 => extended("float6_e3m2fn", "float6e3m2"),
        DType::F8E4M3Fn => extended("float8_e4m3fn", "float8e4m3fn"),
        DType::F8E4M3Fnuz => extended("float8_e4m3fnuz", "float8e4m3fnuz"),
        DType::F8E5M2 => extended("float8_e5m2", "float8e5m2"),
        DType::F8E5M2Fnuz => extended("float8_e5m2fnuz", "float8e5m2fnuz"),
        DType::F8E8M0 => extended("float8_e8m0fnu", "float8e8m0"),
    }
}

pub fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<&Bound<'_, PyArrayDescr>> {
    static KNOWN: [PyOnceLock<Py<PyArrayDescr>>; DType::ALL.len()] = [const { PyOnceLock::new() }; DType::ALL.len()];
    let (module, name, _) = names(dtype);
    let find = || PyArrayDescr::new(py, py.import(module)?.getattr(name)?).map(Bound::unbind);
    Ok(KNOWN[dtype as usize].get_or_try_init(py, find)?.bind(py))
}

pub fn called(numpy_name: &str) -> Option<DType> {
    DType::ALL.iter().copied().find(|&dtype| names(dtype).1.trim_end_matches('_') == numpy_name)
}

/// As in `seq(tensor(float))`.
pub fn spelling(ty: &Type) -> String {
    match (ty, ty.dtype()) {
        (_, Some(dtype)) => format!("tensor({})", names(dtype).2),
        (Type::Sequence(item), _) => format!("seq({})", spelling(item)),
        (Type::Optional(item), _) => format!("optional({})", spelling(item)),
        (Type::Map(key, value), _) => format!("map({},tensor({}))", names(*key).2, names(*value).2),
        _ => "unknown".into(),
    }
}
