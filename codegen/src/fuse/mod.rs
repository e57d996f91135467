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
mod contraction;
mod epilogue;
mod formula;
mod fusion;
mod layout;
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

pub use formula::{Formula, Op};
pub use fusion::{Abilities, ByteProducts, Fusion};
pub use layout::{Affine, Axis, Remap, View, div_ceil, merged, moved_last, typical};
pub use stage::{Attention, Kind, Patches, Product, Right, Stage, Words};
pub use window::identity_bits;

use crate::plan::{Buffer, Extent, Port};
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
    let mut formulas = add_inputs(&mut fusion, graph);
    add_nodes(&mut fusion, graph, &mut formulas)?;
    add_outputs(&mut fusion, graph, formulas)?;
    epilogue::merge(&mut fusion);
    attention::group(&mut fusion);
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
    for (position, input) in graph.inputs.iter().enumerate() {
        let ty = nodes::type_of(&graph[input.value.node]);
        let view = fusion.allocate_at(Buffer::Input(position), ty.dtype, &ty.shape);
        fusion.interface.inputs.push(port(&input.name, &view, &ty.shape));
        formulas[input.value.node.index()] = Some(Formula::load(view, &ty.shape));
    }
    formulas
}

fn add_nodes(fusion: &mut Fusion, graph: &Graph, formulas: &mut Formulas) -> Result<(), CodegenError> {
    let shared = sharing::shared_nodes(graph);
    for (id, node) in graph.iter().filter(|(_, node)| !node.is_input()) {
        let operands: Option<Vec<&Formula>> = node.reads().map(|value| formulas[value.node.index()].as_ref()).collect();
        let Some(operands) = operands else {
            refuse!("{} reads an input that the graph does not list", node.describe())
        };
        let mut formula = fusion.node(node, &operands)?;
        // Equal sizes may be spelt differently, and the users' attributes follow the node's spelling.
        formula.shape = nodes::type_of(node).shape.to_vec();
        let store = shared[id.index()] && !fusion.is_weights(&formula);
        formulas[id.index()] = Some(if store { fusion.settle(&formula) } else { fusion.bound(formula) });
    }
    Ok(())
}

fn add_outputs(fusion: &mut Fusion, graph: &Graph, mut formulas: Formulas) -> Result<(), CodegenError> {
    for output in &graph.outputs {
        let Some(formula) = &mut formulas[output.value.node.index()] else {
            refuse!("the output `{}` is an input that the graph does not list", output.name);
        };
        let view = fusion.hand_out(formula);
        fusion.interface.outputs.push(port(&output.name, &view, &formula.shape));
        *formula = Formula::load(view, &formula.shape);
    }
    Ok(())
}

fn port(name: &str, view: &View, shape: &[Dim]) -> Port {
    Port { name: name.into(), dtype: view.dtype, shape: shape.to_vec(), buffer: view.buffer }
}
