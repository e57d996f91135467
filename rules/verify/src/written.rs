//! Instances that an author wrote: the matches of a rule in the graphs of its file's tests.

use rulec_dsl::ast::Item;
use rulec_ir::{Bindings, Graph, Value};

use crate::case::{Case, at_sizes, fire};
use crate::generate::{Draft, Problem};
use crate::in_place::symbols;

/// What the symbols of a test's graph take in turn.
const SIZES: [i64; 4] = [3, 2, 5, 7];

pub fn cases(problem: &Problem) -> Vec<Case> {
    let library = problem.library;
    let graph_of = |key| match library.parse(key) {
        Ok(Item::Test(test)) => library.build_graph(key, &test.graph, &test.graph.result).ok(),
        _ => None,
    };
    let mut cases = vec![];
    for graph in library.items(problem.rule.key.file).filter_map(graph_of) {
        let bindings = Bindings::from_iter(symbols(&graph).0.into_iter().zip(SIZES.into_iter().cycle()));
        let graph = at_sizes(library, &graph, &bindings);
        for root in graph.nodes.iter().flat_map(|node| node.reads()).chain(graph.output_values()) {
            cases.extend(fire(problem, rooted_at(&graph, root)).cases);
        }
    }
    cases
}

fn rooted_at(graph: &Graph, root: Value) -> Draft {
    let mut graph = Graph { outputs: vec![], ..graph.clone() };
    graph.add_output("root", root);
    Draft { graph, approximate: vec![], markers: vec![], symbols: 0, other_users: 0 }
}
