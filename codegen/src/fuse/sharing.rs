//! Finds the values that more than one kernel would otherwise compute.

use rulec_ir::{Core, Fused, Graph, Node};

/// The kernels that need a value, each named by its last node. Attention reads each operand in a loop of its own, so there
/// the operand's position counts too.
#[derive(Clone, Copy, PartialEq)]
enum Demand {
    None,
    One([usize; 2]),
    Many,
}

/// Whether the node's formula includes those of its operands.
fn passes_through(node: &Node) -> bool {
    let Ok(Some(op)) = Core::decode(node.op, &node.attrs) else { return false };
    let elementwise = matches!(op, Core::Unary(_) | Core::Binary(_) | Core::Compare(_) | Core::Select);
    let view =
        matches!(op, Core::Reshape { .. } | Core::Transpose { .. } | Core::Slice { .. } | Core::Broadcast { .. });
    elementwise || view || matches!(op, Core::Cast { .. } | Core::Bitcast { .. })
}

/// For each node, whether its result is an output or reaches several kernels. Uses that meet again count as one.
pub fn shared_nodes(graph: &Graph) -> Vec<bool> {
    let mut demands = vec![Demand::None; graph.nodes.len()];
    graph.output_values().for_each(|value| demands[value.node.index()] = Demand::Many);
    for (id, node) in graph.iter().rev() {
        let is_attention = matches!(Fused::decode(node.op, &node.attrs), Some(Fused::Attention { .. }));
        let own = match demands[id.index()] {
            Demand::One(kernel) if passes_through(node) => kernel,
            _ => [id.index(), 0],
        };
        for (position, value) in node.reads().enumerate() {
            let kernel = if is_attention { [id.index(), position] } else { own };
            let demand = &mut demands[value.node.index()];
            let alone = *demand == Demand::None || *demand == Demand::One(kernel);
            *demand = if alone { Demand::One(kernel) } else { Demand::Many };
        }
    }
    demands.into_iter().map(|demand| demand == Demand::Many).collect()
}
