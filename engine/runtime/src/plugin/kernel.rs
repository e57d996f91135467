//! A node as a plug-in sees it.

use std::ffi::CString;
use std::ptr::{null, null_mut};

use rulec_dsl::{Form, Instance, Library};
use rulec_ir::{Attr, Core, Dim, Graph, Info, Node, OpError, refuse};

use super::abi::{self, Handle};
use super::unit::{Memory, Owned, Stream, Unit};

/// An operand or a result of a launch.
pub struct Argument<'a> {
    pub shape: &'a [i64],
    pub memory: Option<&'a Memory>,
}

pub struct Kernel {
    signature: Signature,
    /// With none, the node only gives its first operand another shape, which is a copy.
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

fn c_text(text: &str) -> Result<CString, OpError> {
    CString::new(text).map_err(|_| OpError("it has text with a NUL in it".into()))
}

fn number(attr: &Attr) -> Option<f64> {
    match attr {
        Attr::Bool(flag) => Some(f64::from(u8::from(*flag))),
        Attr::Int(dim) => dim.as_int().map(|value| value as f64),
        _ => attr.as_float(),
    }
}

fn only_reshapes(library: &Library, instance: &Instance) -> bool {
    match &instance.form {
        Form::Primitive(core) => matches!(core, Core::Reshape { .. }),
        Form::Body(body) => {
            let mut at = body.outputs.first().map(|output| output.value);
            let reshapes = |node: &&Node| library.instance_of(body, node).is_ok_and(|own| only_reshapes(library, &own));
            while let Some(node) = at.map(|value| &body[value.node]).filter(|node| !node.is_leaf()).filter(reshapes) {
                at = node.reads().next();
            }
            body.outputs.len() == 1 && at.is_some() && at == body.inputs.first().map(|input| input.value)
        }
        _ => false,
    }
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
    /// An error says why the device does not take the node.
    pub fn load(unit: &Unit, library: &Library, graph: &Graph, node: &Node) -> Result<Kernel, OpError> {
        let instance = library.instance_of(graph, node)?;
        let operands = node.operands.iter().map(|operand| operand.map(|value| &graph[value]));
        let infos: Vec<Option<&Info>> = operands.chain(node.results.iter().map(Some)).collect();
        let is_dense = |info: &&Info| info.ty.as_tensor().is_some_and(|ty| ty.dtype.size() > 0);
        let is_known =
            |dim: &Dim| !dim.has_fresh_symbol() || node.reads().any(|value| graph[value].ty.dims().contains(dim));
        if !infos.iter().flatten().all(is_dense) || !node.results.iter().flat_map(|info| info.ty.dims()).all(is_known) {
            refuse!("a plug-in takes only tensors of numbers, in shapes that are known before it runs");
        }
        if node.effect && !matches!(instance.form, Form::Opaque) || instance.is_blocked() {
            refuse!("a plug-in takes no op with an effect, or whose structure depends on data");
        }
        let dtype = |info: &Option<&Info>| c_text((*info)?.ty.dtype()?.name()).ok();
        let (op, dtypes) = (c_text(&node.op)?, infos.iter().map(dtype).collect());
        let mut signature = Signature { op, dtypes, operands: node.operands.len(), attributes: vec![] };
        if only_reshapes(library, &instance) {
            return Ok(Kernel { signature, loaded: None, unit: unit.clone() });
        }
        for (name, attr) in instance.attrs().iter() {
            let numbers = attr.as_list().unwrap_or(std::slice::from_ref(attr)).iter().map(number).collect();
            signature.attributes.push(match (attr, numbers) {
                (Attr::Str(text), _) => (c_text(&name)?, vec![], Some(c_text(text)?)),
                (Attr::DType(dtype), _) => (c_text(&name)?, vec![], Some(c_text(dtype.name())?)),
                (_, Some(numbers)) => (c_text(&name)?, numbers, None),
                _ => refuse!("a plug-in takes only attributes that are numbers or text, which `{name}` is not"),
            });
        }
        let sizes = |info: &Info| Vec::from_iter(info.ty.dims().iter().map(|dim| dim.as_int().unwrap_or(-1)));
        let shapes = Vec::from_iter(infos.iter().map(|info| info.map(sizes)));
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
    ) -> Result<(), OpError> {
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
