//! Puts a graph into the e-graph, each op by way of its body.

use std::cmp::Reverse;
use std::convert::Infallible;

use egg::Id;
use itertools::Itertools;
use rulec_dsl::{Evaluator, Form, Instance, Library, Trait};
use rulec_ir::{Attr, Attrs, Core, DType, Dim, Facts, Graph, Info, Known, Node, Tensor, Type};
use rustc_hash::FxHashSet;

use super::terms::{Head, Source, Terms, view_of};
use super::view::View;
use super::weights::Weight;

/// The most elements that arithmetic on weights may give.
const MAX_FOLDED: usize = 1 << 26;

/// What a value of a graph is.
#[derive(Clone)]
enum Item {
    Tensor(View<Source>),
    /// Anything whose shape only a run knows, or that is no tensor. Its class includes its shape.
    Other(Id),
}

pub struct Loader<'a> {
    terms: &'a mut Terms,
    model: usize,
    library: &'a Library,
    facts: &'a Facts,
    /// The small float constants that rules have made.
    folded: FxHashSet<&'a Tensor>,
    /// How many regions lie around what is being loaded.
    depth: usize,
    /// The latest effect, which the next one takes as a child. So no two are merged, and their order counts.
    effects: Id,
}

impl<'a> Loader<'a> {
    /// The classes of the outputs, and last that of the effects.
    pub fn load(
        terms: &'a mut Terms,
        model: usize,
        library: &'a Library,
        graph: &'a Graph,
        source: Option<&'a Graph>,
    ) -> Vec<Id> {
        let small = |graph: &'a Graph| {
            let constants = graph.nodes.iter().filter_map(Node::as_constant);
            constants.filter(|tensor| tensor.dtype().is_float() && Known::is_small(tensor.dtype(), tensor.len()))
        };
        let stored: FxHashSet<_> = source.into_iter().flat_map(small).map(Tensor::bytes).collect();
        let folded = small(graph).filter(|tensor| source.is_some() && !stored.contains(tensor.bytes())).collect();
        let effects = terms.add(Head::Start(0), vec![]);
        Loader { terms, model, library, facts: &graph.facts, folded, depth: 0, effects }.closed(graph, vec![])
    }

    /// As [`Loader::load`], for a model or a region. The captures are its last inputs.
    fn closed(&mut self, graph: &Graph, captures: Vec<Item>) -> Vec<Id> {
        let outer = std::mem::replace(&mut self.effects, self.terms.add(Head::Start(self.depth), vec![]));
        let mut inputs = vec![];
        for (position, input) in graph.inputs[..graph.inputs.len() - captures.len()].iter().enumerate() {
            let info = &graph[input.value];
            let ty = match self.shape(info) {
                Some(_) => info.ty.map_dims(&|dim| self.facts.simplify(dim)),
                None => Type::Unknown,
            };
            let class = self.terms.add(Head::Input { depth: self.depth, position, ty }, vec![]);
            inputs.push(self.item(class, info));
        }
        inputs.extend(captures);
        let mut outputs: Vec<Id> = self.graph(graph, inputs).iter().map(|output| self.shaped(output)).collect();
        outputs.push(std::mem::replace(&mut self.effects, outer));
        outputs
    }

    fn graph(&mut self, graph: &Graph, inputs: Vec<Item>) -> Vec<Item> {
        let Ok(outputs) =
            graph.interpret_owned(inputs, |node, reads| Ok::<_, Infallible>(self.node(graph, node, reads)));
        outputs
    }

    fn node(&mut self, graph: &Graph, node: &Node, reads: Vec<Item>) -> Vec<Item> {
        if let Some(tensor) = node.as_constant() {
            return vec![self.constant(tensor)];
        }
        if !node.effect
            && let Some(known) = node.results.iter().map(|info| self.known(info)).collect()
        {
            return known;
        }
        let instance = self.library.instance_of(graph, node).ok().filter(|instance| !instance.is_blocked());
        // The numbers of data-dependent sizes mean something only within one graph.
        let body = instance.as_ref().and_then(|instance| instance.body_for(node));
        if let Some(body) = body.filter(|body| body.fresh_symbols == 0) {
            return self.graph(body, reads);
        }
        let attrs = settings(self.library, node, instance.as_deref());
        let is_primitive = instance.is_some_and(|instance| matches!(instance.form, Form::Primitive(_)));
        match (is_primitive && !node.effect).then(|| self.primitive(node, &attrs, &reads)).flatten() {
            Some(view) => vec![Item::Tensor(view)],
            None => self.opaque(node, &attrs, reads),
        }
    }

    fn constant(&mut self, tensor: &Tensor) -> Item {
        Item::Tensor(match tensor.dtype() {
            DType::String => {
                let class = self.terms.add(Head::Constant(tensor.reshaped(vec![tensor.len()])), vec![]);
                View::whole(Source::Class(class), &tensor.ty().shape)
            }
            _ if self.folded.contains(tensor) => view_of(Weight::folded(tensor.clone())),
            _ => view_of(Weight::stored(tensor.clone())),
        })
    }

    /// Shape arithmetic is known by its result. Floats are computed again, to see how they are rounded.
    fn known(&mut self, info: &Info) -> Option<Item> {
        let (dtype, shape) = (info.ty.dtype().filter(|dtype| !dtype.is_float())?, self.shape(info)?);
        match info.map_dims(&|dim| self.facts.simplify(dim)).known {
            Known::Tensor(tensor) => Some(self.constant(&tensor)),
            Known::Dims(sizes) if !sizes.iter().any(Dim::has_fresh_symbol) => {
                let class = self.terms.add(Head::Sizes(dtype, sizes.to_vec()), vec![]);
                Some(Item::Tensor(View::whole(Source::Class(class), &shape)))
            }
            _ => None,
        }
    }

    /// Unless only a run knows it.
    fn shape(&self, info: &Info) -> Option<Vec<Dim>> {
        let shape = &info.ty.as_tensor()?.shape;
        shape.iter().map(|dim| (!dim.has_fresh_symbol()).then(|| self.facts.simplify(dim))).collect()
    }

    fn item(&self, class: Id, info: &Info) -> Item {
        self.shape(info).map_or(Item::Other(class), |shape| Item::Tensor(View::whole(Source::Class(class), &shape)))
    }

    fn class(&mut self, view: &View<Source>) -> Id {
        self.terms.class(self.model, view)
    }

    fn shaped(&mut self, item: &Item) -> Id {
        match item {
            Item::Other(class) => *class,
            Item::Tensor(view) => {
                let elements = self.class(view);
                self.terms.add(Head::Shaped(view.shape.clone()), vec![elements])
            }
        }
    }

    /// A node of which nothing is known but that equal operands give equal results.
    fn opaque(&mut self, node: &Node, attrs: &Attrs, reads: Vec<Item>) -> Vec<Item> {
        let (operands, captures) = node.split_reads(reads);
        let mut children: Vec<Id> = operands.iter().flatten().map(|operand| self.shaped(operand)).collect();
        let (mut attrs, mut captures) = (attrs.clone(), captures.into_iter());
        for (name, region) in node.attrs.regions() {
            attrs.set(name, Attr::ints([region.parameters(), region.graph.outputs.len()]));
            self.depth += 1;
            children.extend(self.closed(&region.graph, captures.by_ref().take(region.captures).collect()));
            self.depth -= 1;
        }
        children.extend(node.effect.then_some(self.effects));
        let class = if attrs.any_dim(&Dim::has_fresh_symbol) {
            self.terms.unique()
        } else {
            let attrs = attrs.map_dims(&|dim| self.facts.simplify(dim));
            let present = operands.iter().map(Option::is_some).collect();
            self.terms.add(Head::Op(node.op, attrs, present, node.results.len()), children)
        };
        if node.effect {
            self.effects = class;
        }
        let results = node.results.iter().enumerate().map(|(index, info)| {
            let result = self.terms.add(Head::Pick(index), vec![class]);
            self.item(result, info)
        });
        results.collect()
    }

    /// `None` for one that needs its operands' whole shapes.
    fn primitive(&mut self, node: &Node, attrs: &Attrs, reads: &[Item]) -> Option<View<Source>> {
        if attrs.any_dim(&Dim::has_fresh_symbol) || attrs.regions().next().is_some() {
            return None;
        }
        let attrs = attrs.map_dims(&|dim| self.facts.simplify(dim));
        let (op, shape) = (Core::decode(node.op, &attrs).ok()??, self.shape(node.results.first()?)?);
        let views = reads.iter().map(|read| if let Item::Tensor(view) = read { Some(view.clone()) } else { None });
        let views: Vec<View<Source>> = views.collect::<Option<_>>()?;
        match (&op, &views[..]) {
            (Core::Transpose { perm }, [x]) => Some(x.select(perm)),
            (Core::Slice { starts, steps, .. }, [x]) => Some(x.slice(starts, &shape, steps)),
            (Core::Broadcast { .. }, [x]) => x.broadcast(&shape),
            (Core::Reshape { .. }, [x]) => Some(x.reshape(&shape).unwrap_or_else(|| self.copy(x, &shape))),
            (Core::Iota { axis, .. }, []) => Some(self.count(&shape[*axis]).spread(&[*axis], &shape)),
            _ if self.library.op_is(node.op, Trait::Elementwise) => self.elementwise(node, &op, &attrs, views, &shape),
            _ => self.fold(&op, &views, &shape).or_else(|| self.on_blocks(node, &op, &views, &shape)),
        }
    }

    /// The elements of a view, as a list of their own in another shape.
    fn copy(&mut self, view: &View<Source>, shape: &[Dim]) -> View<Source> {
        let weight = if let Source::Weight(weight) = &view.source { weight.read(view) } else { None };
        View::whole(
            weight.map_or_else(|| Source::Class(self.class(view)), |weight| Source::Weight(weight.into())),
            shape,
        )
    }

    fn count(&mut self, size: &Dim) -> View<Source> {
        match size.as_usize().filter(|&size| size <= MAX_FOLDED) {
            Some(size) => view_of(Weight::stored(Tensor::vector((0..size as i64).collect()))),
            None => {
                let class = self.terms.add(Head::Count(size.clone()), vec![]);
                View::whole(Source::Class(class), std::slice::from_ref(size))
            }
        }
    }

    /// The result, if all the operands are weights.
    fn fold(&self, op: &Core, views: &[View<Source>], shape: &[Dim]) -> Option<View<Source>> {
        let is_modest = |shape: &[Dim]| Dim::product(shape).as_usize().is_some_and(|count| count <= MAX_FOLDED);
        let weights = views.iter().map(|view| match &view.source {
            Source::Weight(weight) if is_modest(&view.shape) && is_modest(shape) => Some(weight),
            _ => None,
        });
        let weights: Vec<_> = weights.collect::<Option<_>>()?;
        let operands: Vec<Weight> = weights.iter().zip(views).map(|(w, view)| w.read(view)).collect::<Option<_>>()?;
        let result = Weight::computed(op, &operands, &mut Evaluator::new(self.library, 0))?;
        (result.tensor.dtype() != DType::String && result.tensor.shape().len() == shape.len()).then(|| view_of(result))
    }

    /// It is worked out before any broadcast or transpose that its operands share, and equals what is written too.
    fn elementwise(
        &mut self,
        node: &Node,
        op: &Core,
        attrs: &Attrs,
        mut views: Vec<View<Source>>,
        shape: &[Dim],
    ) -> Option<View<Source>> {
        for view in &mut views {
            view.shape = (view.shape.len() == shape.len()).then(|| shape.to_vec())?;
        }
        let axes = stored_order(&views, shape.len());
        let inner: Vec<_> = views.iter().map(|view| view.select(&axes)).collect();
        if let Some(folded) = self.fold(op, &inner, &inner[0].shape) {
            return Some(folded.spread(&axes, shape));
        }
        let mut apply = |views: &[View<Source>]| {
            let head = Head::Flat(node.op, attrs.clone(), vec![]);
            let operands: Vec<Id> = views.iter().map(|view| self.class(view)).collect();
            let class = self.terms.add(head.clone(), operands.clone());
            if self.library.op_is(node.op, Trait::Commutative) {
                let swapped = self.terms.add(head, operands.into_iter().rev().collect());
                self.terms.union(class, swapped);
            }
            class
        };
        let result = View::whole(Source::Class(apply(&inner)), &inner[0].shape).spread(&axes, shape);
        let written = (!result.is_whole()).then(|| apply(&views));
        // A region's sizes may be spelt by facts that hold only inside it, and an equality holds everywhere.
        if let Some(written) = written.filter(|_| self.depth == 0) {
            let moved = self.class(&result);
            self.terms.union(moved, written);
        }
        Some(result)
    }

    /// The ops that care only for the sizes of some groups of axes.
    fn on_blocks(&mut self, node: &Node, op: &Core, views: &[View<Source>], shape: &[Dim]) -> Option<View<Source>> {
        let others = |x: &View<Source>, named: &[&[usize]]| -> Vec<usize> {
            (0..x.shape.len()).filter(|axis| named.iter().all(|axes| !axes.contains(axis))).collect()
        };
        let size = |x: &View<Source>, axes: &[usize]| Dim::product(axes.iter().map(|&axis| &x.shape[axis]));
        let mut attrs = Attrs::default();
        let (sizes, operands) = match (op, views) {
            (Core::Dot(dot), [a, b]) => {
                let (rows, columns) = (others(a, &[&dot.batch_a, &dot.sum_a]), others(b, &[&dot.batch_b, &dot.sum_b]));
                let sizes = vec![size(a, &dot.batch_a), size(a, &rows), size(a, &dot.sum_a), size(b, &columns)];
                let left = a.select(&[&dot.batch_a[..], &rows, &dot.sum_a].concat());
                (sizes, vec![left, b.select(&[&dot.batch_b[..], &dot.sum_b, &columns].concat())])
            }
            (Core::Reduce { fold, axes }, [x]) => {
                attrs.set("fold", Attr::Str(fold.name().into()));
                let kept = others(x, &[axes]);
                (vec![size(x, &kept), size(x, axes)], vec![x.select(&[&kept[..], axes].concat())])
            }
            (Core::Gather { axis }, [x, _]) => {
                let blocks = [&x.shape[..*axis], &x.shape[*axis..=*axis], &x.shape[axis + 1..]];
                (blocks.map(Dim::product).into(), views.to_vec())
            }
            (Core::Concat { axis }, parts) => {
                let lengths = parts.iter().map(|part| Dim::product(&part.shape[*axis..]));
                (lengths.chain([Dim::product(&shape[..*axis])]).collect(), views.to_vec())
            }
            _ => return None,
        };
        let children = operands.iter().map(|operand| self.class(operand)).collect();
        Some(View::whole(Source::Class(self.terms.add(Head::Flat(node.op, attrs, sizes), children)), shape))
    }
}

/// A node's attributes with their defaults, and for a user's op what defines it, which may differ between the models.
fn settings(library: &Library, node: &Node, instance: Option<&Instance>) -> Attrs {
    let mut attrs = instance.map_or_else(|| node.attrs.clone(), Instance::attrs);
    let Some((key, op)) = library.op(node.op) else { return attrs };
    // An operand that is taken by value is a child already.
    for param in op.operands.iter().filter(|param| node.attrs.get(&param.name.name).is_none()) {
        attrs.remove(&param.name.name);
    }
    if !library.is_standard(key.file) {
        let texts = library.user_files().iter().map(|&file| library.text(file));
        attrs.set("defined by", Attr::Str(texts.collect::<String>().into()));
    }
    attrs
}

/// The axes along which any of the views varies. If those that vary along them all lie in one order, it is that one.
fn stored_order(views: &[View<Source>], rank: usize) -> Vec<usize> {
    let axes: Vec<usize> = (0..rank).filter(|&axis| views.iter().any(|view| view.varies(axis))).collect();
    let is_full =
        |view: &&View<Source>| matches!(view.source, Source::Class(_)) && axes.iter().all(|&a| view.varies(a));
    let order = |view: &View<Source>| {
        // Any order is right, so any sizes will do to pick one.
        let stride = |&axis: &usize| Reverse(view.strides[axis].eval_with(&|_| Some(7)).map(i64::unsigned_abs));
        axes.iter().copied().sorted_by_key(stride).collect::<Vec<_>>()
    };
    let shared = views.iter().filter(is_full).map(order).all_equal_value().ok();
    shared.unwrap_or(axes)
}
