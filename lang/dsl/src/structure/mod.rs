//! What follows from an op's body: the axes that it treats position by position, and the operands it is linear in.
//!
//! Rules ask this of any op, a user's too, so that one law serves them all. Both answers are read off the primitives
//! that a call comes to. Rules ask while they are interpreted, so this, `instance.rs` and `interp/` are one recursion.

mod axes;
mod degree;
mod total;

use std::sync::Arc;

use rulec_ir::{Core, Graph, Node, Type};

pub use axes::{keeps_apart, place_of, sources};
pub use degree::{Degree, degree};
pub use total::is_total;

use crate::builder::Builder;
use crate::instance::{Call, CallId};
use crate::library::{Db, Library};

/// A call as a graph of primitives. Its inputs are the operands that are present, and its output is the first result.
#[derive(PartialEq, Eq)]
struct Primitives {
    graph: Graph,
    /// What each node is. An input has none.
    cores: Vec<Option<Core>>,
}

impl Primitives {
    /// `None` if the body cannot be built, or holds an effect or an op with no body.
    fn of(library: &Library, call: Call) -> Option<Arc<Primitives>> {
        primitives(library, CallId::new(library, call))
    }
}

#[salsa::tracked(returns(clone), cycle_result = circular)]
fn primitives<'db>(db: &'db dyn Db, id: CallId<'db>) -> Option<Arc<Primitives>> {
    let call = id.call(db);
    let mut builder = Builder::new(db.library(), Graph::default());
    let operands = call.operands.iter().map(|info| Some(builder.graph.add_input("", info.clone()?))).collect();
    let results = vec![Type::Unknown.into(); call.results.unwrap_or(0)];
    let node = Node::new(call.op, call.attrs.clone(), operands, results);
    let results = call.captures.is_empty().then(|| builder.expand(node, &|_, _| true).ok())??;
    let mut graph = builder.graph;
    graph.add_output("", *results.first()?);
    graph.prune();
    let core = |node: &Node| match node.is_input() {
        true => Some(None),
        false => Core::decode(node.op, &node.attrs).ok().flatten().filter(|_| !node.effect).map(Some),
    };
    let cores = graph.nodes.iter().map(core).collect::<Option<_>>()?;
    Some(Arc::new(Primitives { graph, cores }))
}

fn circular<'db>(_: &'db dyn Db, _: salsa::Id, _: CallId<'db>) -> Option<Arc<Primitives>> {
    None
}
