//! Whether a model treats the rows of its batch apart. If it does not, splitting the batch would change its results.

use itertools::Itertools;
use rulec_dsl::{Form, Library, keeps_apart, place_of};
use rulec_ir::{Dim, Graph, Info, NodeId, Symbol, refuse};

use crate::error::{PassError, Result};

pub struct Rows<'a> {
    pub library: &'a Library,
    pub batch: Symbol,
}

/// The first node, of the graph at hand, that made a value depend on other rows or on their number.
type Mixed = Option<NodeId>;

impl Rows<'_> {
    fn mentions(&self, dim: &Dim) -> bool {
        dim.any_symbol(|symbol| symbol == self.batch)
    }

    /// In a value that is not mixed, the batch is the outermost factor of this axis, and of no other.
    pub fn axis(&self, info: &Info) -> Option<usize> {
        place_of(self.batch, info).flatten()
    }

    pub fn check(&self, graph: &Graph) -> Result<()> {
        let (batch, whole) = (self.batch, Dim::from(self.batch));
        for input in &graph.inputs {
            let sizes = graph[input.value].ty.dims().iter().filter(|dim| self.mentions(dim)).collect_vec();
            if graph[input.value].ty.as_tensor().is_none() || !(sizes.is_empty() || sizes == [&whole]) {
                let (name, ty) = (&input.name, &input.declared);
                refuse!(PassError::NoBatch, "the input `{name}` is {ty}, which cannot be split by `{batch}`");
            }
        }
        let mixed = self.follow(graph, &vec![None; graph.inputs.len()]).into_iter().flatten().next();
        mixed.map_or(Ok(()), |id| Err(PassError::MixedRows { batch, node: graph[id].describe() }))
    }

    /// What becomes of the outputs, given the inputs.
    fn follow(&self, graph: &Graph, inputs: &[Mixed]) -> Vec<Mixed> {
        let mut values: Vec<Vec<Mixed>> = graph.nodes.iter().map(|node| vec![None; node.results.len()]).collect();
        graph.inputs.iter().zip(inputs).for_each(|(input, &mixed)| values[input.value.node.index()] = vec![mixed]);
        for (id, node) in graph.iter().filter(|(_, node)| !node.is_leaf()) {
            let reads = node.reads().map(|value| values[value.node.index()][value.index as usize]).collect_vec();
            let earlier = reads.iter().flatten().next().copied();
            let instance = self.library.instance_of(graph, node).ok();
            let mixed = match instance.as_ref().map(|instance| &instance.form) {
                Some(Form::Body(body)) => self.follow(body, &reads).iter().map(Option::is_some).collect(),
                Some(Form::Primitive(core)) => {
                    vec![earlier.is_some() || !keeps_apart(graph, node, core, self.batch); node.results.len()]
                }
                _ => vec![true; node.results.len()],
            };
            let is_other_sizes = |info: &Info| {
                info.dims().is_some() && !info.all_dims().any(|dim| self.mentions(dim) || dim.has_fresh_symbol())
            };
            let blame = |(info, mixed): (&Info, bool)| (mixed && !is_other_sizes(info)).then(|| earlier.unwrap_or(id));
            values[id.index()] = node.results.iter().zip(mixed).map(blame).collect();
        }
        graph.output_values().map(|value| values[value.node.index()][value.index as usize]).collect()
    }
}
