//! The e-graph. A class is a flat list of elements, unless it says otherwise.

use std::rc::Rc;

use egg::{EGraph, Id, define_language};
use indexmap::IndexSet;
use rulec_ir::{Attrs, DType, Dim, Name, Tensor, Type};
use rustc_hash::FxHashMap;

use super::view::View;
use super::weights::Weight;

define_language! {
    enum Term {
        // A position in `Terms::heads`, and the children.
        Apply(usize, Vec<Id>),
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Head {
    /// An input of the models, at depth 0, or a parameter of a region that lies so deep.
    Input {
        depth: usize,
        position: usize,
        ty: Type,
    },
    /// What has happened before the first effect at this depth.
    Start(usize),
    Constant(Tensor),
    Sizes(DType, Vec<Dim>),
    /// So many numbers from 0.
    Count(Dim),
    View {
        offset: Dim,
        runs: Vec<(Dim, Dim)>,
    },
    /// Its child's elements in a shape.
    Shaped(Vec<Dim>),
    /// A primitive on flat lists, with the sizes that it needs to know.
    Flat(Name, Attrs, Vec<Dim>),
    /// Any op on shaped operands, with which are present. Its results are picked from it.
    Op(Name, Attrs, Vec<bool>, usize),
    Pick(usize),
    /// What is equal to nothing else.
    Unique(usize),
}

/// What a view reads. A weight gets a class only when something that is not constant reads it.
#[derive(Clone)]
pub enum Source {
    Class(Id),
    Weight(Rc<Weight>),
}

/// A float weight of one of the models.
struct Met {
    model: usize,
    class: Id,
    weight: Weight,
}

pub struct Terms {
    egraph: EGraph<Term, ()>,
    heads: IndexSet<Head>,
    /// By dtype and length, if rounding is allowed.
    weights: Option<FxHashMap<(DType, usize), Vec<Met>>>,
}

impl Terms {
    pub fn new(allows_rounding: bool) -> Terms {
        Terms { egraph: EGraph::default(), heads: IndexSet::new(), weights: allows_rounding.then(FxHashMap::default) }
    }

    pub fn add(&mut self, head: Head, children: Vec<Id>) -> Id {
        self.egraph.add(Term::Apply(self.heads.insert_full(head).0, children))
    }

    pub fn unique(&mut self) -> Id {
        self.add(Head::Unique(self.heads.len()), vec![])
    }

    pub fn union(&mut self, a: Id, b: Id) {
        self.egraph.union(a, b);
    }

    /// Makes equal the terms whose children have become so.
    pub fn rebuild(&mut self) {
        self.egraph.rebuild();
    }

    pub fn are_equal(&self, a: Id, b: Id) -> bool {
        self.egraph.find(a) == self.egraph.find(b)
    }

    /// The class of the elements that `model` reads through a view, in order.
    pub fn class(&mut self, model: usize, view: &View<Source>) -> Id {
        let view = packed(view).unwrap_or_else(|| view.clone());
        let source = match &view.source {
            Source::Class(class) => *class,
            Source::Weight(weight) => self.weight(model, weight),
        };
        match view.is_whole() {
            true => source,
            false => self.add(Head::View { runs: view.runs(), offset: view.offset }, vec![source]),
        }
    }

    fn weight(&mut self, model: usize, weight: &Weight) -> Id {
        let (dtype, count) = (weight.tensor.dtype(), weight.tensor.len());
        let class = self.add(Head::Constant(weight.tensor.reshaped(vec![count])), vec![]);
        let Some(weights) = self.weights.as_mut().filter(|_| dtype.is_float()) else { return class };
        let (alike, egraph) = (weights.entry((dtype, count)).or_default(), &mut self.egraph);
        let is_it = |met: &Met| met.model == model && met.class == class && met.weight.steps == weight.steps;
        if !alike.iter().any(is_it) {
            for met in alike.iter().filter(|met| met.model != model) {
                if egraph.find(met.class) != egraph.find(class) && weight.is_near(&met.weight) {
                    egraph.union(met.class, class);
                }
            }
            alike.push(Met { model, class, weight: weight.clone() });
        }
        class
    }
}

/// All of a weight.
pub fn view_of(weight: Weight) -> View<Source> {
    let View { source, total, offset, shape, strides } = weight.into_view();
    View { source: Source::Weight(source), total, offset, shape, strides }
}

/// A view of a weight as one of just the elements that it reads, in the order in which it first does.
fn packed(view: &View<Source>) -> Option<View<Source>> {
    let Source::Weight(weight) = &view.source else { return None };
    let axes: Vec<usize> = (0..view.shape.len()).filter(|&axis| view.varies(axis)).collect();
    Some(view_of(weight.read(&view.select(&axes))?).spread(&axes, &view.shape))
}
