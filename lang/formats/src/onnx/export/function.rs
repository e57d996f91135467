//! Users' ops, as local functions. With `graph`, which writes their bodies, it is one recursion.

use std::sync::Arc;

use rulec_dsl::{Form, Instance};
use rulec_ir::{Name, refuse};

use super::writer::{Block, Functions, Space, Writer};
use crate::onnx::{self, Function};
use crate::{Error, Result};

impl Writer<'_> {
    /// The name of a function that does what `call` does. Instances with the same body share one.
    pub fn function_for(&mut self, call: &onnx::Node, instance: Arc<Instance>) -> Result<String> {
        if let Some((_, name)) = self.functions.by_instance.get(&Arc::as_ptr(&instance)) {
            return Ok(name.clone());
        }
        let mut space = Space::default();
        space.is_function = true;
        let outer = std::mem::replace(&mut self.space, space);
        let function = self.write_function(call, &instance);
        self.space = outer;
        let name = self.add_function(function?);
        self.functions.by_instance.insert(Arc::as_ptr(&instance), (instance, name.clone()));
        Ok(name)
    }

    /// The body has the attributes' values built in. They stay on the call for a runtime that has the op itself.
    fn write_function(&mut self, call: &onnx::Node, instance: &Instance) -> Result<Function> {
        let Form::Body(body) = &instance.form else { refuse!(Error::Unsupported, "`{}` has no body", call.op_type) };
        let inputs: Vec<String> = call.inputs.iter().map(|_| self.space.values.invent("input")).collect();
        let outputs: Vec<String> = call.outputs.iter().map(|_| self.space.values.invent("output")).collect();
        let present = inputs.iter().zip(&call.inputs).filter(|(_, given)| !given.is_empty());
        let present: Vec<String> = present.map(|(input, _)| input.clone()).collect();
        if present.len() != body.inputs.len() {
            refuse!(Error::Unsupported, "a function cannot take an operand of `{}` as an attribute", call.op_type);
        }
        self.space.input_sizes.note_inputs(body, &present);
        let mut block = Block::default();
        self.write_graph(&mut block, body, &present, &outputs)?;
        Ok(Function {
            name: call.op_type.clone(),
            domain: call.domain.clone(),
            inputs,
            outputs,
            attributes: call.attributes.iter().map(|attribute| attribute.name.clone()).collect(),
            nodes: self.finish(block).nodes,
            ..Function::default()
        })
    }

    fn add_function(&mut self, mut function: Function) -> String {
        let op = function.name.clone();
        let Functions { written, ops, .. } = &mut self.functions;
        for (other, _) in written.iter().zip(&*ops).filter(|(_, other)| **other == op) {
            function.name.clone_from(&other.name);
            if function == *other {
                return function.name;
            }
        }
        let is_free = |name: &String| {
            let full = Name::from(&format!("{}.{name}", function.domain));
            let is_other_op = self.library.op(full).is_some() || self.envelope.unknown_ops.contains_key(&full);
            (*name == op || !is_other_op) && !written.iter().any(|f| f.name == *name && f.domain == function.domain)
        };
        let numbered = (2usize..).map(|number| format!("{op}_{number}"));
        let name = std::iter::once(op.clone()).chain(numbered).find(is_free).expect("the numbers never end");
        written.push(Function { name: name.clone(), ..function });
        ops.push(op);
        name
    }
}
