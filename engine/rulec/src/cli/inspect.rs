//! `rulec inspect`.

use std::cmp::Reverse;
use std::path::PathBuf;

use itertools::Itertools;
use rulec_dsl::{Form, Library};
use rulec_ir::{Core, Dim, Graph, Node};

use super::arguments::{Passes, Source};
use super::around::{Around, around};
use super::page::write_page;
use super::placing::Placing;
use super::terminal::print;
use crate::report::count_ops;
use crate::{Error, Format, Model};

#[derive(clap::Args)]
pub struct Inspect {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    around: Around,
    /// Draw the graph before and after `opt`, as one web page
    #[arg(long, value_name = "FILE", conflicts_with = "around")]
    html: Option<PathBuf>,
    /// Add what a session would do: devices, clusters, and the reason for each boundary
    #[arg(long, conflicts_with = "around")]
    clusters: bool,
    #[command(flatten)]
    placing: Placing,
    #[command(flatten)]
    passes: Passes,
}

pub fn inspect(arguments: &Inspect) -> Result<(), Error> {
    let (path, options) = (&arguments.source.model, arguments.passes.options(&arguments.source));
    if arguments.clusters || arguments.html.is_some() {
        super::verify::screen(&arguments.passes, &arguments.source)?;
    }
    if let (Some(page), false) = (&arguments.html, arguments.clusters) {
        let model = Model::load_for_saving(path, &options)?;
        let (before, (model, report)) =
            (model.graph.clone(), model.optimize(Format::of(path).unwrap_or(Format::Onnx))?);
        super::terminal::warn(&report);
        return write_page(&model.library, [&before, &model.graph], None, path, page);
    }
    let model = Model::load(path, &options)?;
    let clusters = arguments.clusters.then(|| model.clustered(&arguments.placing.options())).transpose()?;
    clusters.iter().for_each(|(.., report)| super::terminal::warn(report));
    if let (Some(page), Some((labelled, clustering, _))) = (&arguments.html, &clusters) {
        return write_page(&model.library, [&model.graph, labelled], Some(clustering), path, page);
    }
    if let Some(node) = &arguments.around.around {
        return around(&model, node, arguments.around.depth);
    }
    let Model { library, graph, .. } = model;
    let inputs = graph.inputs.iter().map(|input| {
        format!("{}: {}{}", input.name, input.declared, if input.default.is_some() { ", with a default" } else { "" })
    });
    let outputs = graph.outputs.iter().map(|output| format!("{}: {}", output.name, graph[output.value].ty));
    let counts = count_ops(&graph);
    let ops = counts.iter().sorted_by_key(|(_, count)| Reverse(**count)).map(|(op, count)| format!("{count:6}  {op}"));
    let weights = graph.nodes.iter().filter_map(Node::as_constant);
    let (elements, bytes) = weights.fold((0, 0), |sum, tensor| (sum.0 + tensor.len(), sum.1 + tensor.bytes().len()));
    let each: Vec<Option<Dim>> = graph.ops().map(|node| flops(&library, &graph, node)).collect();
    let total = graph.facts.simplify(&each.iter().flatten().fold(Dim::ZERO, |sum, flops| &sum + flops));
    let uncounted = match each.iter().filter(|flops| flops.is_none()).count() {
        0 => String::new(),
        nodes => format!(", apart from {nodes} of the nodes, whose work is not known before a run"),
    };
    let unsupported = rulec_runtime::unsupported(&library, &graph);
    let sections = [
        section("inputs", inputs),
        section("outputs", outputs),
        section(&format!("ops: {}", counts.values().sum::<usize>()), ops),
        format!("weights: {elements} elements, {bytes} bytes\n"),
        format!("FLOPs: {total}{uncounted}\n"),
        section(&format!("unsupported ops: {}", unsupported.len()), unsupported.iter().map(ToString::to_string)),
        clusters.map(|(_, clustering, _)| clustering.to_string()).unwrap_or_default(),
    ];
    print(&sections.concat())
}

fn section(title: &str, lines: impl Iterator<Item = String>) -> String {
    lines.fold(format!("{title}\n"), |text, line| text + "  " + &line + "\n")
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
