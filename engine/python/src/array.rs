//! NumPy's arrays as tensors and back, sharing memory where they can.

use std::ptr::null_mut;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString};
use rulec_ir::{DType, Datum, Tensor, Type};

use crate::dtype;
use crate::errors::ArgumentError;
use crate::threads::detached;

/// The elements of a contiguous array.
struct Borrowed {
    _array: Py<PyUntypedArray>,
    address: usize,
    length: usize,
}

impl AsRef<[u8]> for Borrowed {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: NumPy neither frees nor resizes an array that has another reference. That no other thread writes to
        // it during a run is the caller's duty, as the manual says.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.length) }
    }
}

/// What an output array keeps alive.
#[pyclass(frozen)]
struct Elements(#[expect(dead_code, reason = "the array points into it")] BytesMut);

/// Something that is not an array takes the dtype of `ty`. An array keeps its own, which the session checks.
pub fn to_datum(value: &Bound<'_, PyAny>, ty: &Type) -> PyResult<Datum> {
    Ok(match ty {
        Type::Optional(_) if value.is_none() => Datum::Optional(None),
        Type::Optional(item) => Datum::Optional(Some(Arc::new(to_datum(value, item)?))),
        Type::Sequence(item) => {
            Datum::Sequence(value.try_iter()?.map(|value| to_datum(&value?, item)).collect::<PyResult<_>>()?)
        }
        _ if value.is_none() => return Err(ArgumentError::new_err("it is None")),
        Type::Map(key, item) => {
            let entries = value.cast::<PyDict>().map_err(|_| ArgumentError::new_err("it must be a dict"))?;
            let (keys, values) = (to_tensor(&entries.keys(), Some(*key))?, to_tensor(&entries.values(), Some(*item))?);
            Datum::Map { keys: keys.into(), values: values.into() }
        }
        _ => to_tensor(value, ty.dtype())?.into(),
    })
}

pub fn to_tensor(value: &Bound<'_, PyAny>, wanted: Option<DType>) -> PyResult<Tensor> {
    let py = value.py();
    let wanted =
        wanted.map(|wanted| dtype::descriptor(py, wanted).map(|descriptor| (wanted, descriptor))).transpose()?;
    let array = match value.cast::<PyUntypedArray>() {
        Ok(array) => array.clone(),
        Err(_) => {
            let own = value.hasattr("__array__")?;
            let descriptor = wanted.filter(|_| !own).map(|(_, descriptor)| descriptor);
            py.import("numpy")?.call_method1("asarray", (value, descriptor))?.cast_into()?
        }
    };
    let found = array.dtype();
    let dtype = match wanted {
        _ if b"OSUT".contains(&found.kind()) => return strings(&array),
        Some((wanted, descriptor)) if found.is(descriptor) => wanted,
        _ => dtype::called(found.getattr("name")?.extract()?)
            .ok_or_else(|| ArgumentError::new_err(format!("its dtype {found} is not one of ONNX's")))?,
    };
    let array = match array.is_c_contiguous() && found.is_native_byteorder() != Some(false) {
        true => array,
        false => array.call_method1("astype", (dtype::descriptor(py, dtype)?, "C"))?.cast_into()?,
    };
    // SAFETY: the array is alive, and this thread is attached.
    let address = unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data } as usize;
    let (shape, length) = (array.shape().to_vec(), array.len() * dtype.size());
    let borrowed = || Bytes::from_owner(Borrowed { _array: array.unbind(), address, length });
    let bytes = if length == 0 { Bytes::new() } else { borrowed() };
    let unused = 8 - dtype.bits().min(8);
    let bytes = match unused {
        0 => rulec_formats::with_clean_bools(dtype, bytes),
        _ if dtype.is_signed_int() => bytes.iter().map(|&byte| ((byte << unused) as i8 >> unused) as u8).collect(),
        _ => bytes.iter().map(|&byte| byte << unused >> unused).collect(),
    };
    Tensor::from_bytes(dtype, shape, bytes).map_err(|error| ArgumentError::new_err(error.to_string()))
}

/// `None` unless the array is dense, can be written to, and has this dtype.
///
/// # Safety
/// Nothing else uses its elements while they are borrowed.
#[expect(clippy::mut_from_ref, reason = "Python has no exclusive references")]
pub unsafe fn elements_mut<'a>(array: &'a Bound<'_, PyUntypedArray>, dtype: DType) -> PyResult<Option<&'a mut [u8]>> {
    // SAFETY: the array is alive, and this thread is attached.
    let fields = unsafe { &*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr()) };
    let is_plain = array.is_c_contiguous() && fields.flags & NPY_ARRAY_WRITEABLE != 0 && !array.is_empty();
    let suits = is_plain && dtype.bits() >= 8 && array.dtype().is_equiv_to(dtype::descriptor(array.py(), dtype)?);
    // SAFETY: a dense array has this many bytes, for which the caller vouches.
    Ok(suits.then(|| unsafe { std::slice::from_raw_parts_mut(fields.data.cast(), array.len() * dtype.size()) }))
}

fn strings(array: &Bound<'_, PyUntypedArray>) -> PyResult<Tensor> {
    let text = |item: Bound<'_, PyAny>| match (item.cast::<PyString>(), item.cast::<PyBytes>()) {
        (Ok(text), _) => Ok(Bytes::copy_from_slice(text.to_str()?.as_bytes())),
        (_, Ok(bytes)) => Ok(Bytes::copy_from_slice(bytes.as_bytes())),
        _ => Err(ArgumentError::new_err(format!(
            "an array of objects must hold strings, not {}",
            item.get_type().name()?
        ))),
    };
    let plain = array.py().import("numpy")?.call_method1("asarray", (array,))?;
    let items = plain.call_method0("ravel")?.call_method0("tolist")?.cast_into::<PyList>()?;
    Ok(Tensor::from_strings(array.shape().to_vec(), items.iter().map(text).collect::<PyResult<_>>()?))
}

pub fn from_datum(py: Python<'_>, datum: Datum) -> PyResult<Bound<'_, PyAny>> {
    match datum {
        Datum::Tensor(tensor) => from_tensor(py, tensor),
        Datum::Resident(_) => from_datum(py, detached(py, || Ok(datum.fetched()?))?),
        Datum::Optional(item) => item.map_or(Ok(py.None().into_bound(py)), |item| from_datum(py, (*item).clone())),
        Datum::Sequence(items) => {
            let items = items.iter().map(|item| from_datum(py, item.clone())).collect::<PyResult<Vec<_>>>()?;
            Ok(PyList::new(py, items)?.into_any())
        }
        Datum::Map { keys, values } => {
            let entries = PyDict::new(py);
            for (key, value) in scalars(py, &keys)?.into_iter().zip(scalars(py, &values)?) {
                entries.set_item(key, value)?;
            }
            Ok(entries.into_any())
        }
    }
}

/// The elements as Python's own strings, floats or integers.
fn scalars<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Vec<Bound<'py, PyAny>>> {
    match tensor.dtype() {
        DType::String => {
            tensor.strings().iter().map(|text| String::from_utf8_lossy(text).into_bound_py_any(py)).collect()
        }
        DType::F32 => tensor.elements::<f32>().iter().map(|&number| number.into_bound_py_any(py)).collect(),
        DType::I64 => tensor.elements::<i64>().iter().map(|&number| number.into_bound_py_any(py)).collect(),
        _ => from_tensor(py, tensor.clone())?.call_method0("tolist")?.try_iter()?.collect(),
    }
}

/// The array can be written to, so it gets a copy of elements that anything else can see.
fn from_tensor(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let (dtype, descriptor) = (tensor.dtype(), dtype::descriptor(py, tensor.dtype())?.clone());
    if dtype == DType::String {
        let texts: Vec<_> = tensor.strings().iter().map(|text| String::from_utf8_lossy(text)).collect();
        let array = py.import("numpy")?.call_method1("array", (texts, descriptor))?;
        return array.call_method1("reshape", (tensor.shape(),));
    }
    let (mut shape, bytes) = (Vec::from_iter(tensor.shape().iter().map(|&size| size as isize)), tensor.bytes().clone());
    drop(tensor);
    let mut elements = BytesMut::from(bytes);
    if dtype.bits() < 8 {
        elements.iter_mut().for_each(|byte| *byte &= (1 << dtype.bits()) - 1);
    }
    let address = elements.as_mut_ptr();
    let owner = Bound::new(py, Elements(elements))?;
    // SAFETY: `address` has an element for each place of `shape`, which nothing but the array reads or writes, and the
    // array holds their owner. The two calls take over the references to the descriptor and to the owner.
    unsafe {
        let class = npyffi::get_type_object(py, NpyTypes::PyArray_Type);
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            class,
            descriptor.into_dtype_ptr(),
            shape.len() as i32,
            shape.as_mut_ptr(),
            null_mut(),
            address.cast(),
            NPY_ARRAY_WRITEABLE,
            null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), owner.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}
