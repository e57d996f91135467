//! One kernel of a plug-in.

use std::ffi::CString;
use std::ptr::{null, null_mut};

use rulec_codegen::offload::Request;
use rulec_ir::TensorType;

use super::abi::{self, Handle};
use super::unit::{Memory, Owned, Stream, Unit};
use crate::RunError;

/// An operand or a result of a launch.
pub struct Argument<'a> {
    pub shape: &'a [i64],
    pub memory: Option<&'a Memory>,
}

pub struct Kernel {
    signature: Signature,
    /// With none, the request only gives its first operand another shape, which is a copy.
    loaded: Option<Owned>,
    unit: Unit,
}

struct Signature {
    op: CString,
    /// Of the operands, and then of the results. An operand that is left out has none.
    dtypes: Vec<Option<CString>>,
    operands: usize,
    attributes: Vec<(CString, Vec<f64>, Option<CString>)>,
}

fn c_text(text: &str) -> Result<CString, RunError> {
    CString::new(text).map_err(|_| RunError::Device("it has text with a NUL in it".into()))
}

impl Signature {
    fn describe(&self, arguments: &[Option<Argument>], with: impl FnOnce(&abi::Call) -> abi::Status) -> abi::Status {
        let tensor = |(argument, dtype): (&Option<Argument>, &Option<CString>)| {
            let (Argument { shape, memory }, dtype) = (argument.as_ref()?, dtype.as_ref()?.as_ptr());
            let (struct_size, memory) = (size_of::<abi::Tensor>(), memory.map_or(null_mut(), |at| at.owned.handle));
            Some(abi::Tensor { struct_size, dtype, rank: shape.len(), shape: shape.as_ptr(), memory })
        };
        let attribute = |(name, numbers, text): &(CString, Vec<f64>, Option<CString>)| abi::Attribute {
            struct_size: size_of::<abi::Attribute>(),
            name: name.as_ptr(),
            count: numbers.len(),
            numbers: numbers.as_ptr(),
            text: text.as_ref().map_or(null(), |text| text.as_ptr()),
        };
        let tensors = Vec::from_iter(arguments.iter().zip(&self.dtypes).map(tensor));
        let tensors = Vec::from_iter(tensors.iter().map(|tensor| tensor.as_ref().map_or(null(), std::ptr::from_ref)));
        let attributes = Vec::from_iter(self.attributes.iter().map(attribute));
        let attributes = Vec::from_iter(attributes.iter().map(std::ptr::from_ref));
        let (operands, results) = tensors.split_at(self.operands);
        with(&abi::Call {
            struct_size: size_of::<abi::Call>(),
            op: self.op.as_ptr(),
            operand_count: operands.len(),
            operands: operands.as_ptr(),
            result_count: results.len(),
            results: results.as_ptr(),
            attribute_count: attributes.len(),
            attributes: attributes.as_ptr(),
        })
    }
}

impl Kernel {
    /// An error says why the device does not take it.
    pub fn load(unit: &Unit, request: &Request) -> Result<Kernel, RunError> {
        let dtypes = request.types.iter().map(|ty| c_text(ty.as_ref()?.dtype.name()).ok()).collect();
        let mut signature =
            Signature { op: c_text(&request.op)?, dtypes, operands: request.operands, attributes: vec![] };
        if request.is_copy {
            return Ok(Kernel { signature, loaded: None, unit: unit.clone() });
        }
        for (name, numbers, text) in &request.attributes {
            signature.attributes.push((c_text(name)?, numbers.clone(), text.as_deref().map(c_text).transpose()?));
        }
        let sizes = |ty: &TensorType| Vec::from_iter(ty.shape.iter().map(|dim| dim.as_int().unwrap_or(-1)));
        let shapes = Vec::from_iter(request.types.iter().map(|ty| ty.as_ref().map(sizes)));
        let arguments =
            Vec::from_iter(shapes.iter().map(|shape| Some(Argument { shape: shape.as_ref()?, memory: None })));
        let entries = unit.entries();
        // SAFETY: the call outlives the entry, and `unload_kernel` gives back what that makes.
        let loaded = unsafe {
            let load = |device, made: *mut Handle| {
                signature.describe(&arguments, |call| (entries.load_kernel)(device, call, made))
            };
            unit.make("take it", load, entries.unload_kernel)?
        };
        Ok(Kernel { signature, loaded: Some(loaded), unit: unit.clone() })
    }

    /// `size` is that of the first result, in bytes.
    ///
    /// # Safety
    /// The arguments are the operands and then the results, with memory for their shapes. That and the kernel are kept
    /// until the stream is waited for or dropped.
    pub unsafe fn launch(
        &self,
        stream: &mut Stream,
        arguments: &[Option<Argument>],
        size: usize,
    ) -> Result<(), RunError> {
        let memory = |position: usize| arguments[position].as_ref().and_then(|argument| argument.memory);
        // SAFETY: the caller vouches for the arguments, and a reshape's operand is as large as its result.
        unsafe {
            match (&self.loaded, memory(self.signature.operands).zip(memory(0))) {
                (Some(kernel), _) => {
                    let launch =
                        |call: &abi::Call| (self.unit.entries().launch)(stream.owned.handle, kernel.handle, call);
                    self.unit.check("launch its kernel", self.signature.describe(arguments, launch))
                }
                (None, sides) => sides.map_or(Ok(()), |(to, from)| stream.copy(to, from, size)),
            }
        }
    }
}
