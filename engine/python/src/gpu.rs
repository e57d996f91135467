//! Tensors in a GPU's memory, which runs read where they lie.

use std::sync::Arc;

use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use rulec::gpu::{Card, Heap, Held, Users};
use rulec::{Error, ErrorKind};
use rulec_ir::{DType, Datum, Place, Resident, Tensor, Type};

use crate::errors::ArgumentError;
use crate::threads::detached;
use crate::{array, dtype};

/// A GPU that is open.
#[pyclass(frozen, module = "rulec._native")]
pub struct Gpu {
    name: String,
    heap: Heap,
}

/// Dense, row-major elements, which the caller may write to between runs.
#[pyclass(frozen, module = "rulec._native")]
pub struct GpuArray {
    #[pyo3(get)]
    gpu: String,
    dtype: DType,
    shape: Vec<usize>,
    held: Arc<Held>,
}

/// What a run gives.
pub enum Output {
    OnHost(Datum),
    OnGpu(GpuArray),
}

fn heap_of(name: &str) -> Result<Heap, Error> {
    let device = name.parse::<Place>()?.device;
    let device = device.ok_or_else(|| Error::new(ErrorKind::Argument, format!("`{name}` is not a device")))?;
    Ok(Card::open(device)?.heap().clone())
}

/// With no stream, any may use it.
fn users(stream: Option<u64>) -> Users {
    stream.map_or(Users::Anyone, Users::Stream)
}

impl Gpu {
    /// `make` is given the size of the elements.
    fn array(
        &self,
        shape: Vec<usize>,
        descriptor: &Bound<'_, PyArrayDescr>,
        make: impl FnOnce(usize) -> Result<Arc<Held>, Error> + Send,
    ) -> PyResult<GpuArray> {
        let dtype = dtype::called(descriptor.getattr("name")?.extract()?).filter(|&dtype| dtype != DType::String);
        let dtype = dtype.ok_or_else(|| ArgumentError::new_err(format!("a GPU cannot hold the dtype {descriptor}")))?;
        let size = Tensor::count(&shape).and_then(|count| count.checked_mul(dtype.size()));
        let size = size.ok_or_else(|| ArgumentError::new_err(format!("a tensor of shape {shape:?} is too large")))?;
        Ok(GpuArray { gpu: self.name.clone(), dtype, shape, held: detached(descriptor.py(), || make(size))? })
    }
}

#[pymethods]
impl Gpu {
    #[new]
    fn new(py: Python<'_>, name: String) -> PyResult<Gpu> {
        Ok(Gpu { heap: detached(py, || heap_of(&name))?, name })
    }

    /// The stream to ask a lender to order its work before.
    fn gate(&self, py: Python<'_>) -> PyResult<u64> {
        detached(py, || Ok(self.heap.gate()?))
    }

    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || Ok(self.heap.synchronize()?))
    }

    fn empty(&self, shape: Vec<usize>, dtype: &Bound<'_, PyArrayDescr>) -> PyResult<GpuArray> {
        self.array(shape, dtype, |size| Ok(Arc::new(self.heap.allocate(size)?).hand_over()?))
    }

    /// The memory is valid for as long as `owner` lives. Only `stream` has work on it, or if that is `None` any may.
    fn borrow(
        &self,
        address: u64,
        shape: Vec<usize>,
        dtype: &Bound<'_, PyArrayDescr>,
        owner: Py<PyAny>,
        stream: Option<u64>,
    ) -> PyResult<GpuArray> {
        self.array(shape, dtype, |size| Ok(self.heap.borrow(address, size, users(stream), Box::new(owner))?.into()))
    }
}

impl GpuArray {
    fn datum(&self) -> Datum {
        Datum::Resident(Resident::new(self.dtype, self.shape.clone(), self.held.clone()))
    }
}

#[pymethods]
impl GpuArray {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.shape)
    }

    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        dtype::descriptor(py, self.dtype).cloned()
    }

    #[getter]
    fn nbytes(&self) -> usize {
        self.held.size()
    }

    /// Gives its address, for work on a stream that lasts as long as the memory does, or if that is `None` on any.
    fn address_for(&self, stream: Option<u64>) -> u64 {
        self.held.share_with(users(stream));
        self.held.address()
    }

    fn wait_for_users(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || Ok(self.held.wait_for_users()?))
    }

    fn read<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        array::from_datum(py, detached(py, || Ok(self.datum().fetched()?))?)
    }

    /// `source` is an array of either kind, with as many bytes.
    fn write(&self, source: &Bound<'_, PyAny>) -> PyResult<()> {
        if let Ok(GpuArray { held, .. }) = source.cast::<GpuArray>().map(Bound::get) {
            return detached(source.py(), || Ok(self.held.copy_from(held)?));
        }
        let tensor = array::to_tensor(source, Some(self.dtype))?;
        detached(source.py(), || Ok(self.held.write(tensor.bytes())?))
    }
}

/// As [`array::to_datum`], but a tensor on a GPU stays there, whichever framework's it is.
pub fn to_datum(value: &Bound<'_, PyAny>, ty: &Type) -> PyResult<Datum> {
    let is_foreign = !value.is_instance_of::<PyUntypedArray>() && value.hasattr("__dlpack_device__")?;
    let value =
        if is_foreign { &value.py().import("rulec.ort._value")?.call_method1("as_input", (value,))? } else { value };
    value.cast::<GpuArray>().map_or_else(|_| array::to_datum(value, ty), |array| Ok(array.get().datum()))
}

impl Output {
    /// Puts it on `gpu` if that can hold it, and otherwise on the host. Nothing else has the memory that it is in.
    pub fn of(mut datum: Datum, gpu: Option<&str>) -> Result<Output, Error> {
        if let Some(gpu) = gpu {
            datum = datum.into_resident();
            if let Datum::Resident(tensor) = datum {
                let (dtype, shape, held) = (tensor.dtype(), tensor.shape().to_vec(), heap_of(gpu)?.copy_of(&tensor)?);
                drop(tensor);
                return Ok(Output::OnGpu(GpuArray { gpu: gpu.into(), dtype, shape, held: held.hand_over()? }));
            }
        }
        datum.fetch()?;
        Ok(Output::OnHost(datum))
    }

    pub fn into_object(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        match self {
            Output::OnHost(datum) => array::from_datum(py, datum),
            Output::OnGpu(array) => Ok(Bound::new(py, array)?.into_any()),
        }
    }
}
