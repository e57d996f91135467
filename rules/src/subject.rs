//! What the matcher needs of the thing that it searches.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use itertools::Itertools;
use rulec_dsl::{Form, Instance, Library, Need, Usage};
use rulec_ir::{Attr, Graph, Info, Name, Region, Tensor, Value};

/// A node, seen from one of its results.
#[derive(Clone, Debug)]
pub struct Definition<Id> {
    pub op: Name,
    pub operands: Vec<Option<Id>>,
    /// What its regions read, as in [`rulec_ir::Node::captures`].
    pub captures: Vec<Id>,
    pub results: Vec<Id>,
    /// Which of the results was asked about.
    pub index: usize,
    pub instance: Arc<Instance>,
}

impl Definition<Value> {
    /// The node of `value`, which has this instance.
    pub fn new(graph: &Graph, value: Value, instance: Arc<Instance>) -> Self {
        let (node, results) = (&graph[value.node], graph.results(value.node));
        let (operands, captures) = (node.operands.clone(), node.captures.clone());
        Definition { op: node.op, operands, captures, results, index: value.index as usize, instance }
    }

    fn typed(library: &Library, graph: &Graph, value: Value, wanted: &dyn Fn(Name) -> bool) -> Option<Self> {
        let node = Some(&graph[value.node]).filter(|node| !node.is_leaf() && wanted(node.op))?;
        Some(Definition::new(graph, value, library.instance_of(graph, node).ok()?))
    }

    /// [`Subject::definitions`] in a plain graph.
    pub fn unblocked(library: &Library, graph: &Graph, value: Value, wanted: &dyn Fn(Name) -> bool) -> Option<Self> {
        Self::typed(library, graph, value, wanted).filter(|node| !node.instance.is_blocked())
    }

    /// [`Subject::blocked`] in a plain graph.
    pub fn blocked(library: &Library, graph: &Graph, value: Value, wanted: &dyn Fn(Name) -> bool) -> Option<Self> {
        let found = Self::typed(library, graph, value, wanted).filter(|_| graph[value.node].attrs.is_empty());
        found.filter(|node| matches!(node.instance.form, Form::Blocked(Need::Values(_))))
    }
}

impl<Id: Copy> Definition<Id> {
    /// The regions among its settings, in the order of their captures.
    fn regions(&self) -> impl Iterator<Item = (Name, &Region)> {
        let regions = self.instance.settings.iter().filter_map(|setting| match &setting.value {
            Some(Attr::Region(region)) => Some((setting.name, region)),
            _ => None,
        });
        regions.sorted_by_key(|(name, _)| *name)
    }

    pub(crate) fn has_regions(&self) -> bool {
        self.instance.settings.iter().any(|setting| matches!(setting.value, Some(Attr::Region(_))))
    }

    /// What the region of this name reads.
    pub(crate) fn captures_of(&self, name: Name) -> Vec<Id> {
        let mut rest = self.captures.iter().copied();
        let mut shares = self.regions().map(|(own, region)| (own, rest.by_ref().take(region.captures).collect()));
        shares.find(|(own, _)| *own == name).map_or(vec![], |(_, captures)| captures)
    }
}

pub trait Subject {
    /// Names a tensor.
    type Id: Copy + Debug + Ord + Hash;

    fn info(&self, id: Self::Id) -> &Info;

    /// The nodes that compute `id` with an op that `wanted` accepts: at most one in a graph, many in an e-graph.
    /// Leaves and nodes whose instance is blocked are never among them.
    fn definitions(&self, id: Self::Id, wanted: &dyn Fn(Name) -> bool) -> Vec<Definition<Self::Id>>;

    /// The node that computes `id`, if it is blocked on the elements of an operand. It has no attributes, since its
    /// instance could not show them to a pattern.
    fn blocked(&self, _id: Self::Id, _wanted: &dyn Fn(Name) -> bool) -> Option<Definition<Self::Id>> {
        None
    }

    /// An op that computes `id`, for messages.
    fn op(&self, _id: Self::Id) -> Option<Name> {
        None
    }

    /// The results of the nodes that read `id`.
    fn users(&self, id: Self::Id) -> Vec<Self::Id>;

    fn usage(&self, id: Self::Id) -> Usage;

    /// The elements of a constant of any size. An e-graph has none, as one saturation serves all equal layers.
    fn elements(&self, _id: Self::Id) -> Option<Tensor> {
        None
    }

    /// Whether `id` may be one of several roots that are replaced together.
    fn may_join(&self, _id: Self::Id) -> bool {
        true
    }

    /// Every size in it that depends on data has a number below this.
    fn fresh_symbols(&self) -> u32 {
        0
    }

    /// Whether it will be typed again after a patch that [asks for that](crate::Patch::retypes).
    fn may_retype(&self) -> bool {
        false
    }

    /// Whether it is a sample of graphs in which only a run knows the shapes, so that these stop no `retyping` rule.
    fn stands_for_unknown_shapes(&self) -> bool {
        false
    }

    /// Whether a replacement's constants are computed at once. A proof needs to see how they come about.
    fn folds_constants(&self) -> bool {
        true
    }
}
