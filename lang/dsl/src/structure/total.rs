//! Whether a region can be run when nothing asks for it.

use rulec_ir::{Core, DType, Graph};

use crate::instance::Form;
use crate::library::Library;

/// Whether it ends, has no effect, and cannot fail on any data of its types.
pub fn is_total(library: &Library, graph: &Graph) -> bool {
    graph.ops().all(|node| {
        let Some(instance) = library.instance_of(graph, node).ok().filter(|own| !own.effect) else { return false };
        match &instance.form {
            Form::Body(body) => is_total(library, body),
            Form::Primitive(Core::Index { .. } | Core::Divisor | Core::Gather { .. } | Core::Scatter { .. }) => {
                node.results.iter().all(|info| info.dims().is_some())
            }
            // Parsing may fail.
            Form::Primitive(Core::Cast { .. }) => node.reads().all(|x| graph[x].ty.dtype() != Some(DType::String)),
            Form::Primitive(core) => !matches!(core, Core::If { .. } | Core::Loop { .. }),
            Form::Native(_) | Form::Opaque | Form::Blocked(_) => false,
        }
    })
}
