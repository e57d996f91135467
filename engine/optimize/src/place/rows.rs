//! Whether a model treats the rows of its batch apart. If it does not, splitting the batch would change its results.

use itertools::Itertools;
use rulec_dsl::{Form, Library};
use rulec_ir::{Core, Dim, Graph, Info, Node, NodeId, Symbol, refuse};

use crate::error::{PassError, Result};

pub struct Rows<'a> {
    pub library: &'a Library,
    pub batch: Symbol,
}

/// The first node, of the graph at hand, that made a value depend on other rows or on their number.
type Mixed = Option<NodeId>;

impl Rows<'_> {
    fn mentions(&self, dim: &Dim) -> bool {
        let mut found = false;
        dim.visit_symbols(&mut |symbol| found |= symbol == self.batch);
        found
    }

    /// In a value that is not mixed, the batch is the outermost factor of this axis, and of no other.
    pub fn axis(&self, info: &Info) -> Option<usize> {
        info.ty.dims().iter().position(|dim| self.mentions(dim))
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
                    vec![earlier.is_some() || !self.keeps_apart(graph, node, core); node.results.len()]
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

    fn keeps_apart(&self, graph: &Graph, node: &Node, core: &Core) -> bool {
        let operands = node.reads().map(|value| &graph[value]).collect_vec();
        let rows = operands.iter().filter_map(|info| Some((info.ty.dims(), self.axis(info)?))).collect_vec();
        let [result] = &node.results[..] else { return false };
        let Some(axis) = self.axis(result) else {
            let is_closed = !matches!(core, Core::If { .. } | Core::Loop { .. } | Core::Random { .. });
            return is_closed && rows.is_empty() && !node.attrs.any_dim(&|dim| self.mentions(dim));
        };
        let shape = result.ty.dims();
        let is_multiple = shape[axis].exact_div(&self.batch.into()).is_some_and(|rest| !self.mentions(&rest));
        if !is_multiple || shape[axis + 1..].iter().any(|dim| self.mentions(dim)) {
            return false;
        }
        let keeps_size = rows.iter().all(|(dims, own)| dims[*own] == shape[axis]);
        let first = operands.first().and_then(|info| self.axis(info));
        match core {
            Core::Reshape { .. } => {
                rows.iter().all(|(dims, own)| Dim::product(&dims[..*own]) == Dim::product(&shape[..axis]))
            }
            Core::Broadcast { .. } => keeps_size,
            Core::Iota { axis: along, .. } => *along != axis,
            _ if rows.is_empty() || !keeps_size => false,
            Core::Scan { axis: along, .. } | Core::Argsort { axis: along, .. } | Core::Concat { axis: along } => {
                *along != axis
            }
            Core::Gather { axis: along } => first != Some(*along),
            Core::Slice { starts, steps, .. } => steps[axis] == 1 && !starts.iter().any(|dim| self.mentions(dim)),
            Core::Index { size } => !self.mentions(size),
            Core::Conv { .. } | Core::Pool { .. } => first == Some(0) && rows.len() == 1,
            Core::Scatter { .. } | Core::If { .. } | Core::Loop { .. } | Core::Random { .. } => false,
            _ => true,
        }
    }
}
