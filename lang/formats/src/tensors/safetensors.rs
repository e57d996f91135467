//! Named tensors in a `.safetensors` file.

use std::path::Path;

use ::safetensors::tensor::{Dtype, SafeTensors, TensorView};
use bytes::Bytes;
use rulec_ir::{DType, Tensor, refuse};

use crate::{Error, Files, Result, write_whole};

const DTYPES: [(DType, Dtype); 13] = [
    (DType::Bool, Dtype::BOOL),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
];

/// In the order of their names. The elements stay mapped.
pub fn read(path: &Path) -> Result<Vec<(String, Tensor)>> {
    Files::default().parse(path, parse)
}

pub(crate) fn parse(file: Bytes) -> Result<Vec<(String, Tensor)>> {
    let corrupt = |detail| Error::Corrupt { expected: "a safetensors file", detail }.or_failed_download(&file);
    let mut tensors = vec![];
    for (name, view) in SafeTensors::deserialize(&file).map_err(|error| corrupt(error.to_string()))?.tensors() {
        let Some(&(dtype, _)) = DTYPES.iter().find(|(_, theirs)| *theirs == view.dtype()) else {
            refuse!(Error::Unsupported, "the tensor `{name}` has the dtype {:?}, which is not supported", view.dtype());
        };
        if dtype == DType::Bool && view.data().iter().any(|&byte| byte > 1) {
            refuse!("a bool of the tensor `{name}` is neither 0 nor 1");
        }
        let tensor = Tensor::from_bytes(dtype, view.shape().to_vec(), file.slice_ref(view.data()));
        tensors.push((name, tensor.map_err(|error| corrupt(error.to_string()))?));
    }
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(tensors)
}

/// Writes the file whole or not at all.
pub fn write(path: &Path, tensors: &[(String, Tensor)]) -> Result<()> {
    let encode = || {
        let failed = |error: ::safetensors::SafeTensorError| Error::Invalid(error.to_string());
        let mut views = vec![];
        for (name, tensor) in tensors {
            let Some(&(_, dtype)) = DTYPES.iter().find(|(ours, _)| *ours == tensor.dtype()) else {
                refuse!(Error::Unsupported, "`{name}` is {}, which a safetensors file cannot hold", tensor.ty());
            };
            views.push((name, TensorView::new(dtype, tensor.shape().to_vec(), tensor.bytes()).map_err(failed)?));
        }
        ::safetensors::serialize(views, None).map_err(failed)
    };
    let bytes = encode().map_err(|cause| cause.in_file(path))?;
    write_whole(path, |out| out.write_all(&bytes))
}
