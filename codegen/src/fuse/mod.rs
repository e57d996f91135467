//! Groups a graph's nodes into stages, for any device. A *stage* is what one kernel computes.
//!
//! Elementwise ops and views build up formulas and cost nothing by themselves. A stage appears where an op needs
//! a loop of its own, or where a formula is better stored than evaluated again. For `y = max(dot(x, w) + b, 0)`:
//!
//! ```text
//! node    its formula        the stage that it adds
//! dot     load t             product: t = x · w
//! add     load t + load b
//! max     load y             map: y = max(load t + load b, 0), since an output is stored
//! ```
//!
//! Only the map reads `t`, so [`epilogue`] joins the two into `y = max(x · w + b, 0)`, and `t` is never stored.

mod attention;
mod blocks;
mod coding;
mod contraction;
mod epilogue;
mod formula;
mod fusion;
mod joins;
mod layout;
mod long_rows;
mod movement;
mod nodes;
mod positions;
mod sharing;
mod stage;
mod updates;
mod window;
mod words;

use indexmap::IndexMap;
use rulec_ir::{Dim, Graph, refuse};

pub use coding::{Coding, Multiplier, PANEL};
pub use formula::{Formula, Op};
pub use fusion::{Abilities, ByteProducts, Fusion};
pub use layout::{Affine, Axis, Remap, View, div_ceil, exceeds, merged, moved_last, typical};
pub use stage::{Attention, Blocks, Kind, Patches, Product, Right, Stage, Store, Suppression, Words};
pub use window::identity_bits;

use crate::plan::{Buffer, Extent, Join, Port};
use crate::{CodegenError, supports};

/// The formula of each node's result, once it is known.
type Formulas = Vec<Option<Formula>>;

pub fn fuse(graph: &Graph, abilities: Abilities) -> Result<Fusion, CodegenError> {
    if let Some(node) = graph.nodes.iter().find(|node| !supports(graph, node)) {
        return Err(CodegenError::NoKernel(node.describe()));
    }
    let mut fusion = Fusion { abilities, typical: graph.typical.clone(), ..Fusion::default() };
    fusion.interface.facts = graph.facts.iter().cloned().collect();
    fusion.interface.extents = extents(graph);
    if abilities.continues_inputs {
        fusion.interface.joins = joins::find(graph);
    }
    let mut formulas = add_inputs(&mut fusion, graph);
    add_nodes(&mut fusion, graph, &mut formulas)?;
    add_outputs(&mut fusion, graph, formulas)?;
    epilogue::merge(&mut fusion);
    updates::sink(&mut fusion);
    Ok(fusion)
}

fn extents(graph: &Graph) -> Vec<Extent> {
    let mut extents = IndexMap::new();
    for node in &graph.nodes {
        let shape = &nodes::type_of(node).shape;
        extents.entry(shape).or_insert_with(|| Extent { shape: shape.to_vec(), node: node.describe() });
    }
    extents.into_values().collect()
}

fn add_inputs(fusion: &mut Fusion, graph: &Graph) -> Formulas {
    let mut formulas = vec![None; graph.nodes.len()];
    let joins = joins_by(fusion, |join| join.input);
    for (position, input) in graph.inputs.iter().enumerate() {
        let ty = nodes::type_of(&graph[input.value.node]);
        let view = match joins.get(&position) {
            Some(join) => fusion.side_of(join, Some(Buffer::Input(position)), &graph[input.value.node]),
            None => fusion.allocate_at(Buffer::Input(position), ty.dtype, &ty.shape),
        };
        fusion.interface.inputs.push(port(&input.name, &view, &ty.shape));
        formulas[input.value.node.index()] = Some(Formula::load(view, &ty.shape));
    }
    formulas
}

fn add_nodes(fusion: &mut Fusion, graph: &Graph, formulas: &mut Formulas) -> Result<(), CodegenError> {
    let (shared, panels) = (sharing::shared_nodes(graph), blocks::panel_nodes(graph));
    let joins = joins_by(fusion, |join| graph.outputs[join.output].value.node.index());
    for input in graph.inputs.iter().map(|input| input.value.node.index()).filter(|&input| panels[input]) {
        formulas[input] = formulas[input].take().map(|formula| fusion.in_panels(&formula));
    }
    for (id, node) in graph.iter().filter(|(_, node)| !node.is_input()) {
        let operands: Option<Vec<&Formula>> = node.reads().map(|value| formulas[value.node.index()].as_ref()).collect();
        let Some(operands) = operands else {
            refuse!("{} reads an input that the graph does not list", node.describe())
        };
        let mut formula = match joins.get(&id.index()) {
            Some(join) => fusion.continued(join, node, &operands),
            None => fusion.node(node, &operands)?,
        };
        // Equal sizes may be spelt differently, and the users' attributes follow the node's spelling.
        formula.shape = nodes::type_of(node).shape.to_vec();
        if panels[id.index()] {
            formula = fusion.in_panels(&formula);
        }
        let store = !panels[id.index()] && shared[id.index()] && !fusion.is_weights(&formula);
        formulas[id.index()] = Some(if store { fusion.settle(&formula) } else { fusion.bound(formula) });
    }
    Ok(())
}

fn add_outputs(fusion: &mut Fusion, graph: &Graph, mut formulas: Formulas) -> Result<(), CodegenError> {
    let joins = joins_by(fusion, |join| join.output);
    for (position, output) in graph.outputs.iter().enumerate() {
        let Some(formula) = &mut formulas[output.value.node.index()] else {
            refuse!("the output `{}` is an input that the graph does not list", output.name);
        };
        let continued = formula.as_view().filter(|_| joins.contains_key(&position)).cloned();
        let view = continued.unwrap_or_else(|| fusion.hand_out(formula));
        fusion.interface.outputs.push(port(&output.name, &view, &formula.shape));
        *formula = Formula::load(view, &formula.shape);
    }
    Ok(())
}

fn joins_by(fusion: &Fusion, key: impl Fn(&Join) -> usize) -> IndexMap<usize, Join> {
    fusion.interface.joins.iter().map(|join| (key(join), *join)).collect()
}

fn port(name: &str, view: &View, shape: &[Dim]) -> Port {
    Port { name: name.into(), dtype: view.dtype, shape: shape.to_vec(), buffer: view.buffer }
}
