//! Variables, and the checkpoint that gives them their first values.
//!
//! Only the model's own graph reads and assigns. Start-up code and regions pass the values along instead.

use rulec_dsl::Trait;
use rulec_dsl::ast::OpItem;
use rulec_ir::{Attr, Attrs, DType, Node, Tensor};

use super::attribute;
use super::body::{Step, library_name};
use super::frame::{Local, Variable, VariableId};
use super::importer::{Importer, Item, Phase, Site};
use crate::{Error, Result};

pub const INITIALIZE: &str = "tf.InitializeVariable";
const REFERENCE: &str = "tf.VariableV2";

/// The shared name with which TensorFlow asks for a variable of the node's own.
const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

impl Importer<'_> {
    pub fn is_reference(&self, variable: VariableId) -> bool {
        self.variables[variable].is_reference
    }

    /// A run that reads a variable with no value fails, so to a run each has one.
    pub fn is_initialized(&mut self, variable: VariableId) -> Item {
        let known = self.phase == Phase::Serving || self.known(variable).is_some();
        Item::Tensor(self.frames.constant(Tensor::from_raw(DType::Bool, vec![], vec![u8::from(known)])))
    }

    /// A node of an op that declares, reads or assigns.
    pub fn access(&mut self, site: &Site, step: &Step, op: &OpItem, items: &[Item]) -> Result<Vec<Item>> {
        Ok(match *items {
            [] if op.has_trait(Trait::Declaring) => vec![Item::Handle(self.declare(site, step, op)?)],
            [Item::Handle(variable)] if op.has_trait(Trait::Reading) => vec![Item::Tensor(self.read(site, variable)?)],
            [Item::Handle(variable), value] if op.has_trait(Trait::Assigning) => {
                let value = self.tensor(site, value)?;
                self.assign(site, variable, value)?;
                vec![items[0]]
            }
            _ => return Err(site.fault("its operands are not a variable of this graph and what that needs")),
        })
    }

    fn declare(&mut self, site: &Site, step: &Step, op: &OpItem) -> Result<VariableId> {
        let (container, shared) =
            (attribute::string(step.def, "container"), attribute::string(step.def, "shared_name"));
        let own = if shared.is_empty() || shared == ANONYMOUS { site.name.clone() } else { shared };
        let name = if container.is_empty() { own } else { format!("{container}/{own}") };
        if let Some(variable) = self.variables.get_index_of(&name) {
            return Ok(variable);
        }
        let mut attrs = attribute::declared(step.def, op).map_err(|error| site.blame(error))?;
        attrs.set("shared_name", Attr::Str(name.as_str().into()));
        let op = library_name(&step.def.op);
        let declared = self.add_at(site, 0, Node::new(op, attrs, vec![], vec![]))?[0].value;
        let variable = Variable { declared, handle: declared, is_reference: op == REFERENCE, stored: None };
        Ok(self.variables.insert_full(name, variable).0)
    }

    fn known(&self, variable: VariableId) -> Option<Local> {
        self.frames.0.iter().rev().find_map(|frame| frame.variables.get(&variable).copied())
    }

    pub fn read(&mut self, site: &Site, variable: VariableId) -> Result<Local> {
        if let Some(local) = self.known(variable) {
            return Ok(local);
        }
        let (name, Variable { handle, is_reference, .. }) = self.variables.get_index(variable).expect("it is declared");
        if self.phase == Phase::Startup {
            return Err(site.fault(format!("the start-up code reads the variable `{name}` before it has a value")));
        }
        let op = if *is_reference { "tf.RefIdentity" } else { "tf.ReadVariableOp" };
        let local = self.add_at(site, 0, Node::new(op.into(), Attrs::default(), vec![Some(*handle)], vec![]))?[0];
        if let Some(region) = self.frames.0.get_mut(1) {
            region.variables.insert(variable, local);
        }
        Ok(local)
    }

    pub fn assign(&mut self, site: &Site, variable: VariableId, local: Local) -> Result<()> {
        if self.frames.depth() > 0 || self.phase == Phase::Startup {
            self.frames.top().variables.insert(variable, local);
            self.frames.top().written.insert(variable);
        }
        if self.frames.depth() > 0 {
            return Ok(());
        }
        let Variable { declared, handle, is_reference, .. } = self.variables[variable];
        let (op, handle) = match self.phase {
            Phase::Startup => (INITIALIZE, declared),
            Phase::Serving => (if is_reference { "tf.Assign" } else { "tf.AssignVariableOp" }, handle),
        };
        let node = Node::new(op.into(), Attrs::default(), vec![Some(handle), Some(local.value)], vec![]);
        let result = self.add_at(site, 0, node)?[0];
        if self.phase == Phase::Serving {
            self.mutable.insert(variable);
            return Ok(());
        }
        let stored = self.frames.node(local).attrs.get("tensor_name").and_then(Attr::as_str).map(String::from);
        (self.variables[variable].handle, self.variables[variable].stored) = (result.value, stored);
        Ok(())
    }

    /// A node for each tensor that is used, whose operand is that tensor as it lies in the checkpoint.
    pub fn restore(&mut self, site: &Site, step: &Step, items: &[Item]) -> Result<Vec<Option<Item>>> {
        let (Some(checkpoint), Phase::Startup) = (self.checkpoint, self.phase) else {
            return Err(site.fault("only the start-up code of a SavedModel can read a checkpoint"));
        };
        let operands = self.tensors(site, items)?;
        let texts = |at: usize| Some(self.frames.node(*operands.get(at)?).as_constant()?.strings().to_vec());
        let Some((names, slices)) = texts(1).zip(texts(2)).filter(|(names, slices)| names.len() == slices.len()) else {
            return Err(site.fault("its names and slices must be constant lists of one length"));
        };
        let mut results = vec![None; names.len()];
        for &index in step.used.iter().filter(|&&index| index < names.len()) {
            let name = String::from_utf8_lossy(&names[index]).into_owned();
            if !slices[index].is_empty() {
                return Err(site.blame(Error::Unsupported(format!(
                    "the variable `{name}` is partitioned, which is not supported"
                ))));
            }
            let stored = self.frames.constant(checkpoint.tensor(&name)?);
            let attrs = [("tensor_name", Attr::Str(name.as_str().into()))].into_iter().collect();
            let restored = self.add(site, library_name("RestoreV2"), attrs, &[operands[0], stored], 1)?;
            results[index] = Some(Item::Tensor(restored[0]));
            self.restored.push(name);
        }
        Ok(results)
    }
}
