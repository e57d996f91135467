//! Why an op cannot be compiled.

use rulec_codegen::supports;
use rulec_dsl::{Form, Library, Need};
use rulec_ir::{Core, Fused, Graph, Node};

pub fn refusal(library: &Library, graph: &Graph, node: &Node) -> Option<String> {
    if node.results.iter().all(|info| info.constant || info.dims().is_some()) && !node.effect {
        return None;
    }
    let instance = match library.instance_of(graph, node) {
        Ok(instance) => instance,
        Err(failure) => return Some(failure.to_string()),
    };
    let reason = match &instance.form {
        _ if Fused::decode(node.op, &node.attrs).is_some() && supports(graph, node) => return None,
        Form::Body(body) => return body.ops().find_map(|inner| refusal(library, body, inner)),
        Form::Primitive(_) if supports(graph, node) => return None,
        Form::Primitive(Core::If { .. } | Core::Loop { .. }) => "it branches or loops, so its parts are compiled apart",
        Form::Primitive(Core::Random { .. }) => "it draws random numbers",
        Form::Primitive(_) => {
            let types: Vec<String> = node.reads().map(|value| graph[value].ty.to_string()).collect();
            return Some(format!("no kernel does `{}` from {} to {}", node.op, types.join(", "), node.results[0].ty));
        }
        Form::Native(_) => "only the evaluator has it",
        Form::Opaque => "it has no body",
        Form::Blocked(_) if let Some(failure) = &instance.failure => {
            return Some(format!("it fails at most sizes: {failure}"));
        }
        Form::Blocked(Need::Values(_)) => "its structure depends on an operand's elements, so it is compiled for each",
        Form::Blocked(_) => "its structure depends on sizes or types that only a run gives",
    };
    Some(reason.into())
}
