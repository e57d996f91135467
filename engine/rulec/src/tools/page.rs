//! `rulec inspect --html`: the graph before and after `opt`, as one page that needs no other file.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use itertools::Itertools;
use rulec_dsl::{Library, Namespace, Val};
use rulec_ir::{Graph, Name, Node, NodeId, Value};
use rulec_optimize::place::Clustering;
use serde_json::{Value as Json, json};

use crate::Error;

const TEMPLATE: &str = include_str!("page.html");

/// A constant with more elements than this is shown by its type alone.
const MAX_ELEMENTS: usize = 8;

/// With `clustering`, the second graph has its labels.
pub fn write_page(
    library: &Library,
    [before, after]: [&Graph; 2],
    clustering: Option<&Clustering>,
    source: &Path,
    page: &Path,
) -> Result<(), Error> {
    let used: BTreeSet<Name> = after.nodes.iter().filter_map(|node| node.origin.rule).collect();
    let rules: serde_json::Map<String, Json> = used.into_iter().filter_map(|name| rule(library, name)).collect();
    let notes = clustering.iter().flat_map(|clustering| &clustering.notes);
    let notes = notes.filter_map(|note| Some((note.node?, note.reason.as_str()))).collect();
    let data = json!({
        "title": source.file_name().unwrap_or_default().to_string_lossy(),
        "before": drawing(before, &HashMap::new()),
        "after": drawing(after, &notes),
        "rules": rules,
        "clusters": clustering.map(ToString::to_string),
    });
    // In JSON a `<` can only be inside a string, where this escape keeps a name from ending the script element.
    let text = TEMPLATE.replace("GRAPH_DATA", &data.to_string().replace('<', "\\u003c"));
    Ok(rulec_formats::write_whole(page, |file| file.write_all(text.as_bytes()))?)
}

fn rule(library: &Library, name: Name) -> Option<(String, Json)> {
    let key = library.find(Namespace::Rule, name)?;
    let line = library.text(key.file)[..library.range(key).start].matches('\n').count() + 1;
    let place = format!("{}:{line}", library.path(key.file));
    Some((name.to_string(), json!({ "place": place, "doc": library.doc_comment(key), "text": library.item_text(key) })))
}

/// A box for each input, op and output, with operands before their users. Constants are listed on their users.
fn drawing(graph: &Graph, notes: &HashMap<NodeId, &str>) -> Vec<Json> {
    let mut boxes = vec![];
    let mut positions = vec![None; graph.nodes.len()];
    let operand = |positions: &[Option<usize>], value: Value| match graph[value.node].as_constant() {
        Some(_) => json!({ "text": constant(graph, value) }),
        None => json!({ "text": graph[value].ty.to_string(), "from": positions[value.node.index()] }),
    };
    for input in &graph.inputs {
        positions[input.value.node.index()] = Some(boxes.len());
        boxes.push(json!({ "op": "input", "name": input.name, "type": input.declared.to_string(), "operands": [] }));
    }
    for (id, node) in graph.iter().filter(|(_, node)| !node.is_leaf()) {
        positions[id.index()] = Some(boxes.len());
        boxes.push(json!({
            "op": node.op.strip_prefix("onnx.").unwrap_or(&node.op),
            "name": node.source_name(),
            "type": node.results.iter().map(|info| &info.ty).join(", "),
            "operands": node.reads().map(|value| operand(&positions, value)).collect_vec(),
            "attributes": attributes(node),
            "rule": node.origin.rule,
            "place": node.device,
            "note": notes.get(&id),
        }));
    }
    for output in &graph.outputs {
        let (ty, operands) = (graph[output.value].ty.to_string(), [operand(&positions, output.value)]);
        boxes.push(json!({ "op": "output", "name": output.name, "type": ty, "operands": operands }));
    }
    boxes
}

fn attributes(node: &Node) -> Vec<String> {
    node.attrs.iter().map(|(name, attr)| format!("{name} = {}", Val::from(attr))).collect()
}

fn constant(graph: &Graph, value: Value) -> String {
    let info = &graph[value];
    let small = info.tensor().filter(|tensor| tensor.len() <= MAX_ELEMENTS);
    let elements = match (small, info.dims()) {
        (Some(_), Some(whole)) => Some(whole.iter().join(", ")),
        (Some(tensor), None) => {
            tensor.to_f64s().ok().map(|values| values.iter().map(|&value| format!("{:?}", value as f32)).join(", "))
        }
        _ => None,
    };
    format!("const {}{}", info.ty, elements.map(|elements| format!(" = {elements}")).unwrap_or_default())
}
