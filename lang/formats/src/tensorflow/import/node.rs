//! One node of a model: a constant, a call, a declared op or an unknown one.

use itertools::Itertools;
use rulec_dsl::Trait;
use rulec_dsl::ast::{Arity, OpItem};
use rulec_ir::{Attr, Attrs, Name, Node, Origin, Type, refuse};

use super::attribute;
use super::body::{MAX_RESULTS, Step, library_name};
use super::frame::Local;
use super::importer::{Importer, Item, Scope, Site};
use crate::tensorflow::messages::Value as Attribute;
use crate::{Error, Place, Result};

/// The ops whose last result is a list with nothing written in it.
const BLANK_LISTS: [&str; 3] = ["TensorListReserve", "EmptyTensorList", "TensorArrayV3"];

/// The ops whose first result is a list with the `element_shape` of their first operand.
const LIST_UPDATES: [&str; 5] =
    ["TensorListSetItem", "TensorListPushBack", "TensorListPopBack", "TensorListScatterIntoExistingList", "ZerosLike"];

/// The attributes in which ops with any number of results give that number.
const RESULT_COUNTS: [&str; 3] = ["num", "num_split", "N"];

impl<'g> Importer<'g> {
    /// Gives the node's results. One that nothing reads may be missing.
    pub fn add_step(&mut self, scope: &mut Scope<'g>, node: usize) -> Result<Vec<Option<Item>>> {
        let program = scope.program.clone();
        let step = &program.body.steps[node];
        let device = if step.def.device.is_empty() { scope.device } else { &step.def.device };
        let site = Site { name: format!("{}{}", scope.prefix, step.def.name), op: &step.def.op, device };
        if matches!(step.kind(), "Merge" | "Exit") {
            return self.raise(scope, &site, node).map(|()| vec![]);
        }
        let mut items: Vec<Item> = step.inputs.iter().map(|&port| scope.get(port)).try_collect()?;
        for item in items.iter_mut().filter(|_| !step.controls.is_empty()) {
            // Shared memory shows an assignment that a control edge puts first.
            if let Item::Snapshot(_, variable) = *item {
                *item = Item::Snapshot(self.read(&site, variable)?, variable);
            }
        }
        let function = |this: &mut Self, name: &str| {
            attribute::function(step.def, name).and_then(|name| this.function(name)).map_err(|error| site.blame(error))
        };
        let results = match (step.kind(), &items[..]) {
            ("Const", _) => {
                let tensor = attribute::tensor(step.def, "value").map_err(|error| site.blame(error))?;
                let constant = self.frames.constant(tensor);
                self.frames.graph().nodes[constant.value.node.index()].origin.results.push(site.name.into());
                vec![Item::Tensor(constant)]
            }
            ("Placeholder" | "PlaceholderV2", _) => return Err(site.fault("it is needed, but nothing feeds it")),
            ("NoOp" | "DisableCopyOnRead", _) => vec![],
            ("Identity", &[Item::Handle(variable)]) if self.is_reference(variable) => {
                vec![Item::Snapshot(self.read(&site, variable)?, variable)]
            }
            ("Identity" | "RefIdentity" | "PlaceholderWithDefault" | "Enter" | "NextIteration" | "LoopCond", [_])
            | ("IdentityN", _) => items,
            ("Switch", &[data, _]) => vec![data, data],
            ("PartitionedCall" | "StatefulPartitionedCall", _) => {
                let called = function(self, "f")?;
                self.call(&site, &called, &items)?
            }
            (name, _) if self.has_function(name) => {
                let called = self.function(name)?;
                self.call(&site, &called, &items)?
            }
            ("If" | "StatelessIf", [condition, arguments @ ..]) => {
                let sides = [function(self, "else_branch")?, function(self, "then_branch")?];
                self.branch(&site, *condition, &mut |this, holds| this.call(&site, &sides[holds as usize], arguments))?
            }
            ("Case" | "StatelessCase", [index, arguments @ ..]) => {
                let names = attribute::list(step.def, "branches").into_iter().flat_map(|list| &list.functions);
                let cases: Result<Vec<_>, _> = names.map(|function| self.function(&function.name)).collect();
                self.case(&site, *index, &cases.map_err(|error| site.blame(error))?, arguments)?
            }
            ("While" | "StatelessWhile", _) => {
                let (condition, body) = (function(self, "cond")?, function(self, "body")?);
                self.functional_loop(&site, &condition, &body, items)?
            }
            ("TensorListElementShape", [list]) => {
                let unknown =
                    || site.fault("the `element_shape` that its list was made with is not known before a run");
                let shape = list.element_shape().ok_or_else(unknown)?;
                let dtype = attribute::dtype(step.def, "shape_type").map_err(|error| site.blame(error))?;
                let attrs = [(Name::from("DstT"), Attr::DType(dtype))].into_iter().collect();
                vec![Item::Tensor(self.add(&site, library_name("Cast"), attrs, &[shape], 1)?[0])]
            }
            ("RestoreV2", _) => return self.restore(&site, step, &items),
            ("VarIsInitializedOp" | "IsVariableInitialized", &[Item::Handle(variable)]) => {
                vec![self.is_initialized(variable)]
            }
            _ => self.add_op(&site, step, &items)?,
        };
        Ok(results.into_iter().map(Some).collect())
    }

    fn add_op(&mut self, site: &Site, step: &Step, items: &[Item]) -> Result<Vec<Item>> {
        let (name, library) = (library_name(&step.def.op), self.library);
        let used = step.used.iter().max().map_or(1, |last| last + 1);
        let Some((_, op)) = library.op(name) else { return self.add_unknown(site, name, items, used) };
        if op.handles_variable() {
            return self.access(site, step, op, items);
        }
        let mut attrs = attribute::declared(step.def, op).map_err(|error| site.blame(error))?;
        if step.kind() == "Reshape" && self.frames.top().builder.assuming {
            attrs.set("hopeful", Attr::Bool(true));
        }
        let operands = self.tensors(site, items)?;
        let count = result_count(step, op, used).map_err(|error| site.blame(error))?;
        let results = self.add(site, name, attrs, &operands, count)?;
        if op.has_trait(Trait::Updating) {
            for (item, value) in items.iter().zip(results) {
                let Item::Handle(variable) = *item else { return Err(site.fault("it can update only a variable")) };
                self.assign(site, variable, value)?;
            }
            return Ok(items.iter().copied().take(1).collect());
        }
        let element_shape = match step.kind() {
            "TensorListReserve" | "EmptyTensorList" => operands.first().copied(),
            "TensorListFromTensor" => operands.get(1).copied(),
            kind if LIST_UPDATES.contains(&kind) => items.first().and_then(|list| list.element_shape()),
            _ => None,
        };
        let is_blank = BLANK_LISTS.contains(&step.kind());
        let list = if is_blank { results.last() } else { results.first() };
        let item =
            |at: &Local| if Some(at) == list { Item::of(*at, is_blank, element_shape) } else { Item::Tensor(*at) };
        Ok(results.iter().map(item).collect())
    }

    fn add_unknown(&mut self, site: &Site, op: Name, items: &[Item], count: usize) -> Result<Vec<Item>> {
        let operands = self.tensors(site, items)?;
        let operands = operands.into_iter().map(|local| Some(self.frames.here(local))).collect();
        let node = site.place(Node::new(op, Attrs::default(), operands, vec![Type::Unknown.into(); count]));
        let id = self.frames.graph().push(Node { effect: true, ..node });
        Ok(self.frames.graph().results(id).into_iter().map(|value| Item::Tensor(self.frames.local(value))).collect())
    }

    /// The tensor that an item gives an ordinary op. A variable is read.
    pub fn tensor(&mut self, site: &Site, item: Item) -> Result<Local> {
        match item {
            Item::Tensor(local) | Item::List { rows: local, .. } | Item::Snapshot(local, _) => Ok(local),
            Item::Handle(variable) => self.read(site, variable),
        }
    }

    pub fn tensors(&mut self, site: &Site, items: &[Item]) -> Result<Vec<Local>> {
        items.iter().map(|&item| self.tensor(site, item)).collect()
    }

    /// Adds a node of a declared op to the innermost graph.
    pub fn add(
        &mut self,
        site: &Site,
        op: Name,
        attrs: Attrs,
        operands: &[Local],
        results: usize,
    ) -> Result<Vec<Local>> {
        let operands = operands.iter().map(|&local| Some(self.frames.here(local))).collect();
        self.add_at(site, self.frames.depth(), Node::new(op, attrs, operands, vec![Type::Unknown.into(); results]))
    }

    pub fn add_at(&mut self, site: &Site, depth: usize, node: Node) -> Result<Vec<Local>> {
        let (builder, operands) = (&mut self.frames.0[depth].builder, node.operands.clone());
        match builder.add(site.place(node)) {
            Ok((id, _)) => Ok(builder.graph.results(id).into_iter().map(|value| Local { depth, value }).collect()),
            Err(failure) => {
                let types = operands.iter().flatten().map(|&value| Some(builder.graph[value].ty.clone()));
                Err(Error::from(failure).located(Place::Node(site.describe(), types.collect())))
            }
        }
    }
}

impl Site<'_> {
    fn place(&self, node: Node) -> Node {
        let origin = Origin { name: Some(self.name.as_str().into()), ..Origin::default() };
        Node { origin, device: (!self.device.is_empty()).then(|| self.device.into()), ..node }
    }
}

/// 0 leaves the number to the op's body.
fn result_count(step: &Step, op: &OpItem, used: usize) -> Result<usize> {
    if !op.has_variadic_results() {
        let required = op.results.iter().filter(|(_, arity)| *arity == Arity::One).count();
        return Ok(required.max(used.min(op.results.len())));
    }
    match RESULT_COUNTS.iter().find_map(|name| attribute::get(step.def, name)) {
        Some(&Attribute::Int(count)) if (1..=MAX_RESULTS as i64).contains(&count) => Ok(count as usize),
        Some(_) => refuse!(Error::Limit, "the number of its results must be from 1 to {MAX_RESULTS}"),
        None => Ok(0),
    }
}
