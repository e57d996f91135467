//! `rulec inspect`.

use std::cmp::Reverse;
use std::path::Path;

use itertools::Itertools;
use rulec_dsl::{Form, Library};
use rulec_ir::{Core, Dim, Graph, Node};
use rulec_optimize::has_variables;
use rulec_optimize::place::Clustering;
use rulec_session::with_deep_stack;

use super::nodes::named;
use super::obstacles::{certain_failures, conditions};
use super::page::write_page;
use crate::cache::Store;
use crate::report::count_ops;
use crate::{Error, Format, Model, Options, Report, SessionOptions};

impl Model {
    /// The devices and clusters that a session would use, and the reason for each boundary. The text is for people.
    ///
    /// ```
    /// # use rulec::*;
    /// let model = Model::load("examples/block.graph", &Options::default())?;
    /// assert!(model.describe_clusters(&SessionOptions::default())?.contains("cpu"));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn describe_clusters(&self, options: &SessionOptions) -> Result<String, Error> {
        Ok(with_deep_stack(|| clustered(self, options))?.1.to_string())
    }
}

/// The graph that a session would run, with its labels.
fn clustered(model: &Model, options: &SessionOptions) -> Result<(Graph, Clustering, Report), Error> {
    let (library, passes) = (&model.library, model.passes.for_programs(&model.library, &model.graph)?);
    let placement = options.placement(&model.passes.options, passes, Box::new(Store::default()))?;
    let graph = if has_variables(library, &model.graph) { model.settle(options)?.0.graph } else { model.graph.clone() };
    let (optimized, mut report) = model.passes.run(library, graph, placement.purpose())?;
    report.warnings.extend(placement.warnings(library, &optimized));
    let (labelled, clustering) = placement.cluster(library, &named(&optimized))?;
    Ok((labelled, clustering, report))
}

/// Writes one web page with the graph before and after `opt`, or else before and in such a session.
pub fn draw(path: &Path, options: &Options, session: Option<&SessionOptions>, page: &Path) -> Result<Report, Error> {
    if let Some(session) = session {
        let model = Model::load(path, options)?;
        let (labelled, clustering, report) = clustered(&model, session)?;
        return write_page(&model.library, [&model.graph, &labelled], Some(&clustering), path, page).map(|()| report);
    }
    let model = Model::load_for_saving(path, options)?;
    let (before, (model, report)) = (model.graph.clone(), model.optimize(Format::of(path).unwrap_or(Format::Onnx))?);
    write_page(&model.library, [&before, &model.graph], None, path, page).map(|()| report)
}

/// The inputs, outputs, ops and obstacles of a model that was read from `path`, and its clusters in such a session.
pub fn summary(model: &Model, path: &Path, session: Option<&SessionOptions>) -> Result<(String, Report), Error> {
    let clusters = session.map(|session| clustered(model, session)).transpose()?;
    let (clusters, report) = clusters.map(|(_, clusters, report)| (clusters.to_string(), report)).unwrap_or_default();
    let unassuming = Model::load_for_saving(path, &model.passes.options);
    let conditions = unassuming.map(|unassuming| conditions(&unassuming)).unwrap_or_default();
    let Model { library, graph, .. } = model;
    let inputs = graph.inputs.iter().map(|input| {
        format!("{}: {}{}", input.name, input.declared, if input.default.is_some() { ", with a default" } else { "" })
    });
    let outputs = graph.outputs.iter().map(|output| format!("{}: {}", output.name, graph[output.value].ty));
    let counts = count_ops(graph);
    let ops = counts.iter().sorted_by_key(|(_, count)| Reverse(**count)).map(|(op, count)| format!("{count:6}  {op}"));
    let weights = graph.nodes.iter().filter_map(Node::as_constant);
    let (elements, bytes) = weights.fold((0, 0), |sum, tensor| (sum.0 + tensor.len(), sum.1 + tensor.bytes().len()));
    let each: Vec<Option<Dim>> = graph.ops().map(|node| flops(library, graph, node)).collect();
    let total = graph.facts.simplify(&each.iter().flatten().fold(Dim::ZERO, |sum, flops| &sum + flops));
    let uncounted = match each.iter().filter(|flops| flops.is_none()).count() {
        0 => String::new(),
        nodes => format!(", apart from {nodes} of the nodes, whose work is not known before a run"),
    };
    let unsupported = rulec_compile::unsupported(library, graph, &|_| false);
    let sections = [
        section("inputs", inputs),
        section("outputs", outputs),
        section(&format!("ops: {}", counts.values().sum::<usize>()), ops),
        format!("weights: {elements} elements, {bytes} bytes\n"),
        format!("FLOPs: {total}{uncounted}\n"),
        section(&format!("unsupported ops: {}", unsupported.len()), unsupported.iter().map(ToString::to_string)),
        listed("nodes that fail in every run", certain_failures(model)),
        listed("sizes must satisfy", conditions),
        clusters,
    ];
    Ok((sections.concat(), report))
}

fn section(title: &str, lines: impl Iterator<Item = String>) -> String {
    lines.fold(format!("{title}\n"), |text, line| text + "  " + &line + "\n")
}

/// A section that is left out if it is empty.
fn listed(title: &str, lines: Vec<String>) -> String {
    if lines.is_empty() { String::new() } else { section(title, lines.into_iter()) }
}

/// Counts a multiply-add as two, and any other arithmetic on one element as one. Work on constants is not counted.
fn flops(library: &Library, graph: &Graph, node: &Node) -> Option<Dim> {
    if node.results.iter().all(|info| info.constant || info.dims().is_some()) {
        return Some(Dim::ZERO);
    }
    let instance = library.instance_of(graph, node).ok()?;
    let operand = |position: usize| graph[(*node.operands.get(position)?)?].ty.as_tensor();
    let size = || Some(node.results.first()?.ty.as_tensor()?.size());
    let products = |terms: Dim| Some(&(&size()? * &terms) * &Dim::from(2i64));
    let count = match &instance.form {
        Form::Body(body) => body.ops().try_fold(Dim::ZERO, |sum, node| Some(&sum + &flops(library, body, node)?))?,
        Form::Primitive(Core::Dot(dot)) => {
            let shape = &operand(0)?.shape;
            products(Dim::product(dot.sum_a.iter().filter_map(|&axis| shape.get(axis))))?
        }
        Form::Primitive(Core::Conv { .. }) => products(Dim::product(operand(1)?.shape.iter().skip(1)))?,
        Form::Primitive(Core::Pool { sizes, .. }) => sizes.iter().fold(size()?, |all, &size| &all * &Dim::from(size)),
        Form::Primitive(Core::Unary(_) | Core::Binary(_) | Core::Compare(_)) => size()?,
        Form::Primitive(Core::Reduce { .. } | Core::Scan { .. }) => operand(0)?.size(),
        Form::Primitive(Core::If { .. } | Core::Loop { .. }) => return None,
        Form::Primitive(_) => Dim::ZERO,
        Form::Native(_) | Form::Opaque | Form::Blocked(_) => return None,
    };
    Some(count).filter(|count| !count.has_fresh_symbol())
}
