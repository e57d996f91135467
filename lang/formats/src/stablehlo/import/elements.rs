//! Constants, and the elements that the graph has no arithmetic for: complex numbers are pairs of real tensors, and
//! quantised tensors are their codes.

use itertools::Itertools;
use rulec_dsl::{Kind, Trait};
use rulec_ir::{Attr, DType, Name, Tensor, Value};

use super::scope::{Draft, Importer, Item};
use crate::Result;
use crate::stablehlo::fault::{Fault, fault};
use crate::stablehlo::syntax::{Attribute, Operation, Quantization, Ty};

/// The op that takes the place of `op` on complex numbers, if the library has it.
pub fn complex_form(op: Name) -> Name {
    let short = op.strip_prefix("stablehlo.").or(op.strip_prefix("chlo.")).unwrap_or(&op);
    format!("stablehlo.on_complex.{short}").as_str().into()
}

impl<'m> Importer<'m> {
    pub(super) fn constant(&mut self, operation: &'m Operation) -> Result<Item, Fault> {
        let (Some(Attribute::Dense { elements, shape }), [ty]) = (operation.get("value"), &operation.result_types[..])
        else {
            fault!(operation.at, "a constant needs a dense `value` and one result");
        };
        let mut parts = vec![];
        for tensor in real_tensors(elements) {
            let is_whole = tensor.shape() == shape;
            let mut value = self.graph_mut().add_constant(tensor);
            if !is_whole {
                let shape = Tensor::vector(shape.iter().map(|&size| size as i64).collect());
                let operands = vec![value, self.graph_mut().add_constant(shape)];
                value = self.add(Draft::new("onnx.Expand", operands), Some(operation), operation.at)?[0];
            }
            parts.push(value);
        }
        Ok(self.item(ty, &parts))
    }

    /// The parts of one of the model's inputs.
    pub(super) fn taken_apart(&mut self, whole: Value, at: usize) -> Result<Vec<Value>, Fault> {
        match self.graph()[whole].ty.dtype().is_some_and(DType::is_complex) {
            true => self.add(Draft::new("stablehlo.on_complex.parts", vec![whole]), None, at),
            false => Ok(vec![whole]),
        }
    }

    /// One of the model's outputs.
    pub(super) fn put_together(&mut self, ty: &Ty, parts: Vec<Value>, at: usize) -> Result<Value, Fault> {
        let parts =
            if ty.is_complex() { self.add(Draft::new("stablehlo.on_complex.whole", parts), None, at)? } else { parts };
        Ok(parts[0])
    }

    /// An op on quantised tensors is the op on the numbers that they stand for.
    pub(super) fn on_any_elements(
        &mut self,
        operation: &'m Operation,
        name: Name,
        mut operands: Vec<Item>,
    ) -> Result<Vec<Item>, Fault> {
        let declared = &operation.result_types;
        if name == "stablehlo.bitcast_convert" {
            return self.on_numbers(operation, name, &operands, declared);
        }
        for item in &mut operands {
            *item = self.converted(operation, "stablehlo.uniform_dequantize", item, &item.ty, &item.ty.expressed())?;
        }
        let results = match name.as_str() {
            "stablehlo.uniform_quantize" | "stablehlo.uniform_dequantize" => operands,
            _ => self.on_numbers(operation, name, &operands, &declared.iter().map(Ty::expressed).collect_vec())?,
        };
        let results = results.iter().zip(declared);
        results.map(|(item, ty)| self.converted(operation, "stablehlo.uniform_quantize", item, ty, ty)).collect()
    }

    /// Applies `op` with the scheme of `quantized`, if it has one.
    fn converted(
        &mut self,
        operation: &Operation,
        op: &str,
        item: &Item,
        quantized: &Ty,
        to: &Ty,
    ) -> Result<Item, Fault> {
        let (Some(Quantization { bounds, axis, scales, zero_points, .. }), &Ty::Tensor { dtype, .. }) =
            (quantized.quantization(), to)
        else {
            return Ok(item.clone());
        };
        let mut draft = Draft::new(op, self.values([item]));
        draft.attrs.set("scales", Attr::Tensor(Tensor::vector(scales.clone())));
        draft.attrs.set("zero_points", Attr::Tensor(Tensor::vector(zero_points.clone())));
        draft.attrs.set("result_dtype", Attr::DType(dtype));
        axis.iter().for_each(|&axis| draft.attrs.set("axis", Attr::int(axis)));
        bounds.iter().filter(|_| dtype.is_int()).for_each(|&bounds| draft.attrs.set("bounds", Attr::ints(bounds)));
        let values = self.add(draft, Some(operation), operation.at)?;
        Ok(self.item(to, &values))
    }

    fn on_numbers(
        &mut self,
        operation: &'m Operation,
        name: Name,
        operands: &[Item],
        types: &[Ty],
    ) -> Result<Vec<Item>, Fault> {
        let is_complex = operands.iter().map(|item| &item.ty).chain(types).any(Ty::is_complex);
        let values = match is_complex {
            true => self.on_complex(operation, name, operands, types)?,
            false => self.declared(operation, name, operands, types)?,
        };
        Ok(self.items(types, &values))
    }

    /// Without a form of its own, an op that moves elements moves each part, and a product takes four.
    fn on_complex(
        &mut self,
        operation: &'m Operation,
        name: Name,
        operands: &[Item],
        types: &[Ty],
    ) -> Result<Vec<Value>, Fault> {
        let library = self.library;
        let own = complex_form(name);
        if library.op(own).is_some() {
            return self.declared(operation, own, operands, types);
        }
        // The region of a reduction or a scatter has the parts as parameters, in the order of the operands.
        let has_region =
            library.op(name).is_some_and(|(_, op)| op.attrs.iter().any(|param| Kind::of(param) == Kind::Graph));
        if has_region && name != "stablehlo.sort" {
            return self.declared(operation, name, operands, types);
        }
        let reals = types.iter().flat_map(Ty::parts).take(1).collect_vec();
        let mut apply = |first: usize, others: usize| {
            let pick = |(position, item): (usize, &Item)| {
                let part = if position == 0 { first } else { others };
                Item {
                    parts: if item.ty.is_complex() { vec![item.parts[part]] } else { item.parts.clone() },
                    ..item.clone()
                }
            };
            self.declared(operation, name, &operands.iter().enumerate().map(pick).collect_vec(), &reals)
        };
        if library.op_is(name, Trait::Movement) {
            return Ok([apply(0, 0)?, apply(1, 1)?].concat());
        }
        if !library.op_is(name, Trait::Costly) || !operands.iter().take(2).all(|item| item.ty.is_complex()) {
            fault!(operation.at, Unsupported, "`{name}` is not supported on complex numbers");
        }
        let products = [apply(0, 0)?, apply(1, 1)?, apply(0, 1)?, apply(1, 0)?].concat();
        self.add(Draft::new("stablehlo.on_complex.product", products), Some(operation), operation.at)
    }
}

/// A tensor, or its real and imaginary parts.
fn real_tensors(tensor: &Tensor) -> Vec<Tensor> {
    let dtype = match tensor.dtype() {
        DType::C64 => DType::F32,
        DType::C128 => DType::F64,
        _ => return vec![tensor.clone()],
    };
    let part = |first| {
        let bytes = tensor.bytes().chunks(dtype.size()).skip(first).step_by(2).flatten().copied().collect();
        Tensor::from_bytes(dtype, tensor.shape().to_vec(), bytes).expect("each element has two parts")
    };
    vec![part(0), part(1)]
}
