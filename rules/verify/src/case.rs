//! From a drafted left side to both sides, by way of the real matcher.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;

use fastrand::Rng;
use rulec_dsl::{Builder, Form, Library, Trait, Usage};
use rulec_ir::{Attr, Bindings, Datum, Dim, Graph, Info, Name, Node, OpError, Tensor, TensorType, Value, interrupt};
use rulec_rules::{Context, Definition, Miss, Patch, Subject, find_patches};

use crate::generate::{Draft, Problem};
use crate::trace::{Expansion, Side};
use crate::values::Flavour;

/// One firing of a rule. The two sides have the same inputs, of fixed shapes.
pub struct Case {
    pub left: Graph,
    pub right: Graph,
    /// The left side as the matcher saw it, perhaps with symbolic sizes.
    pub matched: Graph,
    pub approximate: Vec<(Tensor, f64)>,
    expansions: [Expansion; 2],
}

/// Inputs, and what the two sides make of them.
pub struct Difference {
    pub inputs: Vec<Tensor>,
    pub left: Vec<Datum>,
    pub right: Result<Vec<Datum>, OpError>,
}

/// How many terms of a product take as long as one element of any other result.
const TERMS_PER_ELEMENT: f64 = 16.0;

/// The nodes that the runs of any case may evaluate, and how many runs of each node are allowed for beyond that.
const SPARE_STEPS: usize = 10_000;
const MOST_RUNS: usize = 100;

impl Case {
    /// What `runs` of this case come to, unless they take far more steps than it has nodes and elements. A loop in the
    /// body of an op may go on for as long as a drawn number says.
    pub fn unless_endless<T>(&self, library: &Library, runs: impl FnOnce() -> T) -> Option<T> {
        let (steps, allowed) = (Cell::new(0), OnceCell::new());
        let is_over = || {
            let most = || SPARE_STEPS + MOST_RUNS * self.steps(library) + self.work(library);
            steps.get() > SPARE_STEPS && steps.get() > *allowed.get_or_init(most)
        };
        let step = || {
            steps.set(steps.get() + 1);
            is_over()
        };
        Some(interrupt::watching(&step, runs)).filter(|_| !is_over())
    }

    pub fn new(left: Graph, right: Graph, matched: Graph, approximate: Vec<(Tensor, f64)>) -> Case {
        let expansions = [&left, &right].map(Expansion::of);
        Case { left, right, matched, approximate, expansions }
    }

    /// The left and the right, for a trace.
    pub fn sides(&self) -> [Side<'_>; 2] {
        [(&self.left, &self.expansions[0]), (&self.right, &self.expansions[1])]
    }

    /// How many nodes both sides come to, with each op's body in its place.
    pub fn steps(&self, library: &Library) -> usize {
        steps(library, &self.left) + steps(library, &self.right)
    }

    /// About what one run of both sides takes, in elements.
    pub fn work(&self, library: &Library) -> usize {
        (work(library, &self.left) + work(library, &self.right)).max(1.0) as usize
    }
}

fn steps(library: &Library, graph: &Graph) -> usize {
    let of_node = |node: &Node| match library.instance_of(graph, node).as_ref().map(|instance| &instance.form) {
        Ok(Form::Body(body)) => steps(library, body),
        _ => 1,
    };
    graph.ops().map(of_node).sum()
}

fn work(library: &Library, graph: &Graph) -> f64 {
    let size = |info: &Info| info.ty.dims().iter().map(|dim| dim.as_int().unwrap_or(1) as f64).product::<f64>();
    let of_node = |node: &Node| {
        let instance = (!node.is_leaf()).then(|| library.instance_of(graph, node).ok()).flatten();
        if let Some(Form::Body(body)) = instance.as_ref().map(|instance| &instance.form) {
            let inputs: f64 = body.inputs.iter().map(|input| size(&body[input.value])).sum();
            return work(library, body) - inputs;
        }
        let results: f64 = node.results.iter().map(size).sum();
        // For a product of matrices, this root is the number of terms.
        let terms = (node.reads().map(|value| size(&graph[value])).product::<f64>() * results).sqrt();
        1.0 + results + if library.op_is(node.op, Trait::Costly) { terms / TERMS_PER_ELEMENT } else { 0.0 }
    };
    graph.nodes.iter().map(of_node).sum()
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
        Definition::unblocked(self.library, self.graph, value, wanted).into_iter().collect()
    }

    fn blocked(&self, value: Value, wanted: &dyn Fn(Name) -> bool) -> Option<Definition<Value>> {
        Definition::blocked(self.library, self.graph, value, wanted)
    }

    fn may_retype(&self) -> bool {
        true
    }

    fn stands_for_unknown_shapes(&self) -> bool {
        true
    }

    fn users(&self, value: Value) -> Vec<Value> {
        let readers = self.graph.iter().filter(|(_, node)| node.reads().any(|read| read == value));
        readers.flat_map(|(id, _)| self.graph.results(id)).collect()
    }

    fn elements(&self, value: Value) -> Option<Tensor> {
        self.graph[value.node].as_constant().cloned()
    }

    fn folds_constants(&self) -> bool {
        !self.has_markers
    }

    fn usage(&self, value: Value) -> Usage {
        let readers = |of: Value| self.graph.nodes.iter().filter(|node| node.reads().any(|read| read == of)).count();
        // What nothing reads stands for an output, unless it is left over beside a result that is read.
        let is_left_over = !self.graph.output_values().any(|output| output == value)
            && self.graph.results(value.node).into_iter().any(|own| readers(own) > 0);
        let stored = self.graph[value.node].is_leaf() && self.graph[value].constant;
        Usage { users: readers(value).max(usize::from(!is_left_over)) + self.other_users, device: None, stored }
    }
}

/// A copy with other input types, typed afresh.
fn retyped(library: &Library, graph: &Graph, mut retype: impl FnMut(&Info) -> Info) -> Option<Graph> {
    let mut builder = Builder::new(library, Graph::default());
    let inputs: Vec<Value> =
        graph.inputs.iter().map(|input| builder.graph.add_input("", retype(&graph[input.value]))).collect();
    finished(builder, graph, &inputs)
}

fn finished(mut builder: Builder, graph: &Graph, inputs: &[Value]) -> Option<Graph> {
    for output in builder.inline(graph, inputs).ok()? {
        builder.graph.add_output("", output);
    }
    Some(builder.graph)
}

/// A copy with drawn elements in each constant that a full walk has left open.
pub fn with_weights(problem: &Problem, graph: &Graph, random: &mut Rng) -> Option<Graph> {
    let mut builder = Builder::new(problem.library, Graph::default());
    let mut inputs = vec![];
    for info in graph.inputs.iter().map(|input| &graph[input.value]) {
        let ty = info.ty.as_tensor()?;
        inputs.push(match info.constant {
            true => builder.graph.add_constant(problem.values().tensor(
                ty.dtype,
                &ty.fixed_shape()?,
                Flavour::Positive,
                random,
            )?),
            false => builder.graph.add_input("", info.clone()),
        });
    }
    finished(builder, graph, &inputs)
}

/// Equal sizes get the same symbol. `which` has a bit for each size that becomes one, by its remainder.
fn with_symbols(library: &Library, graph: &Graph, which: u8) -> Option<(Graph, Bindings)> {
    let mut bindings = BTreeMap::new();
    let mut symbolic = |dim: &Dim| match dim.as_int() {
        Some(size) if which >> (size % 8) & 1 == 1 => {
            let named = Dim::named(&format!("N{size}"));
            bindings.extend(named.as_symbol().map(|symbol| (symbol, size)));
            named
        }
        _ => dim.clone(),
    };
    // These nodes list the sizes of an input.
    let mut graph = graph.clone();
    for node in graph.nodes.iter_mut().filter(|node| node.op == "core.dims") {
        let values = Attr::ints(node.results[0].dims()?.iter().map(&mut symbolic));
        node.attrs.set("values", values);
    }
    let graph = retyped(library, &graph, |info| match info.ty.as_tensor() {
        Some(ty) => TensorType::new(ty.dtype, ty.shape.iter().map(&mut symbolic)).into(),
        None => info.clone(),
    })?;
    graph.facts.broken_by(&bindings).is_none().then_some((graph, bindings))
}

/// A side that cannot be typed at these sizes is kept, so that running it shows why.
pub fn at_sizes(library: &Library, side: &Graph, bindings: &Bindings) -> Graph {
    if bindings.is_empty() {
        return side.clone();
    }
    let bound = side.map_dims(&|dim| dim.bind(bindings));
    retyped(library, &bound, Info::clone).unwrap_or(bound)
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
    let symbolic = (draft.symbols != 0).then(|| with_symbols(library, &draft.graph, draft.symbols)).flatten();
    let (graph, bindings) = symbolic.unwrap_or((draft.graph, Bindings::new()));
    let subject =
        Drafted { library, graph: &graph, other_users: draft.other_users, has_markers: !draft.markers.is_empty() };
    let context = Context { library, facts: &graph.facts, expressible: None, typical: None, referee: None };
    let mut firings = Firings::default();
    let Some(start) = graph.output_values().next() else { return firings };
    let case = |patch: &Patch<Value>| {
        let [matched, right] = sides(library, &graph, patch)?;
        let (left, right) = (at_sizes(library, &matched, &bindings), at_sizes(library, &right, &bindings));
        Some(Case::new(left, right, matched, draft.approximate.clone()))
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
