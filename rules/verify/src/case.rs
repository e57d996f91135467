//! From a drafted left side to both sides, by way of the real matcher.

use std::collections::BTreeMap;

use rulec_dsl::{Builder, Library, Usage};
use rulec_ir::{Bindings, Dim, Graph, Info, Name, Tensor, TensorType, Value};
use rulec_rules::{Context, Definition, Miss, Patch, Subject, find_patches};

use crate::generate::{Draft, Problem};

/// One firing of a rule. The two sides have the same inputs, of fixed shapes.
pub struct Case {
    pub left: Graph,
    pub right: Graph,
    /// The left side as the matcher saw it, perhaps with symbolic sizes.
    pub matched: Graph,
    pub approximate: Vec<(Tensor, f64)>,
}

struct Drafted<'a> {
    library: &'a Library,
    graph: &'a Graph,
    other_users: usize,
    has_markers: bool,
}

impl Subject for Drafted<'_> {
    type Id = Value;

    fn info(&self, value: Value) -> &Info {
        &self.graph[value]
    }

    fn definitions(&self, value: Value, wanted: &dyn Fn(Name) -> bool) -> Vec<Definition<Value>> {
        let node = &self.graph[value.node];
        let instance = (!node.is_leaf() && wanted(node.op)).then(|| self.library.instance_of(self.graph, node));
        let definition = |instance| Definition {
            op: node.op,
            operands: node.operands.clone(),
            results: (0..node.results.len()).map(|index| value.node.result(index)).collect(),
            index: value.index as usize,
            instance,
        };
        instance.into_iter().flatten().filter(|instance| !instance.is_blocked()).map(definition).collect()
    }

    fn users(&self, value: Value) -> Vec<Value> {
        let readers = self.graph.iter().filter(|(_, node)| node.reads().any(|read| read == value));
        readers.flat_map(|(id, node)| (0..node.results.len()).map(move |index| id.result(index))).collect()
    }

    fn folds_constants(&self) -> bool {
        !self.has_markers
    }

    fn usage(&self, value: Value) -> Usage {
        let readers = self.graph.nodes.iter().filter(|node| node.reads().any(|read| read == value)).count();
        Usage { users: readers.max(1) + self.other_users, device: None }
    }
}

/// A copy with other input types, typed afresh.
fn retyped(library: &Library, graph: &Graph, mut retype: impl FnMut(&Info) -> Info) -> Option<Graph> {
    let mut builder = Builder::new(library, Graph::default());
    let inputs: Vec<Value> =
        graph.inputs.iter().map(|input| builder.graph.add_input("", retype(&graph[input.value]))).collect();
    for output in builder.inline(graph, &inputs).ok()? {
        builder.graph.add_output("", output);
    }
    Some(builder.graph)
}

/// Equal sizes get the same symbol. A 1 stays, as it may be what broadcasts.
fn with_symbols(library: &Library, graph: &Graph) -> Option<(Graph, Bindings)> {
    let mut bindings = BTreeMap::new();
    let graph = retyped(library, graph, |info| {
        let Some(ty) = info.ty.as_tensor() else { return info.clone() };
        let shape = ty.shape.iter().map(|dim| match dim.as_int() {
            Some(size) if size != 1 && size != 4 => {
                let named = Dim::named(&format!("N{size}"));
                bindings.extend(named.as_symbol().map(|symbol| (symbol, size)));
                named
            }
            _ => dim.clone(),
        });
        TensorType::new(ty.dtype, shape).into()
    })?;
    graph.facts.broken_by(&bindings).is_none().then_some((graph, bindings))
}

fn sides(library: &Library, graph: &Graph, patch: &Patch<Value>) -> Option<[Graph; 2]> {
    let mut builder = Builder::new(library, graph.clone());
    let replaced = builder.inline(&patch.graph, &patch.inputs).ok()?;
    Some([(graph.clone(), &patch.roots), (builder.graph, &replaced)].map(|(mut side, outputs)| {
        side.outputs.clear();
        for (index, output) in outputs.iter().enumerate() {
            side.add_output(format!("output_{index}"), *output);
        }
        side.prune();
        side
    }))
}

/// What the matcher made of a draft.
#[derive(Default)]
pub struct Firings {
    pub cases: Vec<Case>,
    /// Whether the rule fired in a way that is not among the cases.
    pub incomplete: bool,
    pub miss: Option<Miss>,
}

/// Matches that differ only in the order of terms can be many.
const MAX_FIRINGS: usize = 8;

pub fn fire(problem: &Problem, draft: Draft) -> Firings {
    let library = problem.library;
    let symbolic = draft.symbolic.then(|| with_symbols(library, &draft.graph)).flatten();
    let (graph, bindings) = symbolic.unwrap_or((draft.graph, Bindings::new()));
    let subject =
        Drafted { library, graph: &graph, other_users: draft.other_users, has_markers: !draft.markers.is_empty() };
    let context = Context { library, facts: &graph.facts, expressible: None };
    let mut firings = Firings::default();
    let Some(start) = graph.output_values().next() else { return firings };
    let case = |patch: &Patch<Value>| {
        let [matched, right] = sides(library, &graph, patch)?;
        let fixed = |side: &Graph| match bindings.is_empty() {
            true => Some(side.clone()),
            // A side that cannot be typed at these sizes is kept, so that running it shows why.
            false => {
                let bound = side.map_dims(&|dim| dim.bind(&bindings));
                retyped(library, &bound, Info::clone).or(Some(bound))
            }
        };
        Some(Case { left: fixed(&matched)?, right: fixed(&right)?, matched, approximate: draft.approximate.clone() })
    };
    firings.miss = find_patches(context, &subject, problem.rule, start, &mut |_| true, &mut |patch| {
        match case(&patch) {
            _ if patch.roots.is_empty() => {}
            Some(case) if firings.cases.iter().any(|seen| seen.right == case.right && seen.left == case.left) => {}
            Some(case) => firings.cases.push(case),
            None => firings.incomplete = true,
        }
        firings.incomplete |= firings.cases.len() == MAX_FIRINGS;
        Ok(firings.cases.len() == MAX_FIRINGS)
    });
    firings
}
