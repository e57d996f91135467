//! One operation that computes: a declared op, a custom call or an unknown op.

use itertools::Itertools;
use rulec_dsl::Kind;
use rulec_dsl::ast::OpItem;
use rulec_ir::{Attr, Graph, Name, Node, Origin, Type, Value};

use super::attribute;
use super::elements::complex_form;
use super::scope::{Draft, Importer, Item};
use crate::stablehlo::fault::{Fault, fault};
use crate::stablehlo::syntax::{Attribute, Operation, Ty};
use crate::{Error, Replacement, Result};

/// A custom call is an op of its own for each target, so that a rule file can declare it.
pub fn library_name(operation: &Operation) -> Name {
    match operation.get("call_target_name").and_then(Attribute::as_str) {
        Some(target) if operation.name == "stablehlo.custom_call" => format!("custom_call.{target}").as_str().into(),
        _ if operation.name == "stablehlo.dynamic_conv" => "stablehlo.convolution".into(),
        _ => operation.name.as_str().into(),
    }
}

impl<'m> Importer<'m> {
    pub(super) fn computation(&mut self, operation: &'m Operation, operands: Vec<Item>) -> Result<Vec<Item>, Fault> {
        let name = library_name(operation);
        if ["core.", "onnx."].iter().any(|dialect| name.starts_with(dialect)) {
            fault!(operation.at, "`{name}` is not an op of StableHLO");
        }
        let mut types = operands.iter().map(|item| &item.ty).chain(&operation.result_types);
        let has_complex_form = types.any(Ty::is_complex) && self.library.op(complex_form(name)).is_some();
        if self.library.op(name).is_none() && !has_complex_form {
            return self.unknown(operation, &operands);
        }
        let sizes = self.computed_sizes(operation, &operands);
        let mut results = self.on_any_elements(operation, name, operands)?;
        if let [result] = &mut results[..] {
            result.sizes = sizes;
        }
        Ok(results)
    }

    /// Adds the op `name` on the parts of `operands`, with the attributes and regions of `operation`.
    pub(super) fn declared(
        &mut self,
        operation: &'m Operation,
        name: Name,
        operands: &[Item],
        results: &[Ty],
    ) -> Result<Vec<Value>, Fault> {
        let (_, op) = self.library.op(name).expect("the caller has looked it up");
        let parts: Vec<Ty> = results.iter().flat_map(Ty::parts).collect();
        let mut draft = Draft { results: parts.len(), ..Draft::new(&name, vec![]) };
        for item in operands {
            match op.operand_at(draft.operands.len()).filter(|param| param.by_value).and_then(|_| self.as_sizes(item)) {
                Some(sizes) => draft.operands.extend(self.add(sizes, Some(operation), operation.at)?),
                None => draft.operands.extend(self.values([item])),
            }
        }
        draft.attrs = attribute::read_all(operation, op, parts.last())?;
        self.add_regions(operation, op, &mut draft)?;
        self.add(draft, Some(operation), operation.at)
    }

    /// An op's `graph` attributes are its regions in order, or the functions that a custom call names.
    fn add_regions(&mut self, operation: &'m Operation, op: &OpItem, draft: &mut Draft) -> Result<(), Fault> {
        let (at, called) = (operation.at, attribute::called_functions(operation));
        if op.attr("functions".into()).is_some() {
            let mut functions = vec![];
            for name in &called {
                functions.push(Attr::Region(self.function_as_region(name, at)?.into_region()));
            }
            draft.attrs.set("functions", Attr::List(functions.into()));
            draft.attrs.set("function_names", Attr::List(called.iter().map(|&name| Attr::Str(name.into())).collect()));
            return Ok(());
        }
        let wanted = op.attrs.iter().filter(|param| Kind::of(param) == Kind::Graph).collect_vec();
        let given = operation.regions.len() + called.len();
        if given != wanted.len() {
            fault!(at, "`{}` takes {} regions, not {given}", draft.op, wanted.len());
        }
        for (index, param) in wanted.iter().enumerate() {
            let (block, nested) = match operation.regions.get(index) {
                Some(block) => (block, self.block_as_region(block)?),
                None => {
                    let name = called[index - operation.regions.len()];
                    (&self.function(name, at)?.1.body, self.function_as_region(name, at)?)
                }
            };
            // Of several regions, the last is the one that combines elements.
            let combines = index + 1 == wanted.len() && op.attr("formula".into()).is_some();
            if let Some(formula) = combines.then(|| self.formula(block)).flatten() {
                draft.attrs.set("formula", formula);
            }
            draft.regions.push((param.name.name, nested));
        }
        Ok(())
    }

    /// Keeps an op that nothing declares, so that all such ops can be reported together, or written back.
    pub(super) fn unknown(&mut self, operation: &'m Operation, operands: &[Item]) -> Result<Vec<Item>, Fault> {
        let mut draft = Draft::new(&library_name(operation), self.values(operands));
        let plain = |ty: &Ty| ty.parts() == [ty.clone()] && ty.quantization().is_none();
        let is_plain = operands.iter().map(|item| &item.ty).chain(&operation.result_types).all(plain);
        draft.attrs = attribute::verbatim(operation, is_plain);
        for (index, block) in operation.regions.iter().enumerate() {
            draft.regions.push((format!("region{index:02}").as_str().into(), self.block_as_region(block)?));
        }
        let (mut node, graph) = (self.node(draft, Some(operation)), self.graph_mut());
        let parts = operation.result_types.iter().flat_map(Ty::parts);
        node.results = parts.map(|ty| ty.to_type(|_| graph.fresh_dim()).into()).collect();
        node.effect = true;
        let id = graph.push(node);
        let values = self.level().builder.graph.results(id);
        Ok(self.items(&operation.result_types, &values))
    }

    fn node(&mut self, draft: Draft, source: Option<&Operation>) -> Node {
        let operands = draft.operands.into_iter().map(Some).collect();
        let mut node = Node::new(draft.op, draft.attrs, operands, vec![Type::Unknown.into(); draft.results]);
        for (name, nested) in draft.regions.into_iter().sorted_by_key(|(name, _)| *name) {
            node.captures.extend(nested.captures.iter().map(|&held| self.value(held)));
            node.attrs.set(name, Attr::Region(nested.into_region()));
        }
        node.origin.name = source.map(|operation| self.node_name(operation).into());
        node
    }

    pub(super) fn add(&mut self, draft: Draft, source: Option<&Operation>, at: usize) -> Result<Vec<Value>, Fault> {
        let node = self.node(draft, source);
        let (op, types) =
            (node.op, node.operands.iter().flatten().map(|&value| self.graph()[value].ty.clone()).collect_vec());
        let about = |error: Error| {
            let on = if types.is_empty() { "" } else { " on " };
            Fault(at, error.about(format!("`{op}`{on}{}", types.iter().format(", "))))
        };
        let values = self.level().builder.expand(node, &opens).map_err(|failure| about(failure.into()))?;
        self.with_shape(values).map_err(about)
    }

    /// Lets rules replace a lone result that has no shape. Its node is left to be pruned.
    fn with_shape(&mut self, values: Vec<Value>) -> Result<Vec<Value>> {
        let graph = self.graph();
        let [value] = values[..] else { return Ok(values) };
        let old = &graph[value.node];
        if graph[value].ty.as_tensor().is_some() || old.results.len() > 1 || old.effect {
            return Ok(values);
        }
        let Some(Replacement { rule, graph: new, inputs }) = (self.rewrite)(graph, value.node)? else {
            return Ok(values);
        };
        let (name, op) = (old.source_name().cloned(), Some(old.source_op()));
        let origin = Origin { name, op, rule: Some(rule), ..Origin::default() };
        let traced = |node: Node| if node.is_leaf() { node } else { Node { origin: origin.clone(), ..node } };
        Ok(self.level().builder.inline_with(&new, &inputs, |builder, node| builder.expand(traced(node), &opens))?)
    }
}

/// Custom calls are left for rules, and `chlo`'s long formulas stay whole.
fn opens(node: &Node, body: &Graph) -> bool {
    match node.op.split_once('.') {
        Some(("stablehlo" | "sdy", _)) => true,
        Some(("chlo", _)) => body.ops().count() <= 4,
        _ => false,
    }
}
