//! What the primitives under a node do, from which its time follows.
//!
//! ```text
//! node                     flops    passage       layout
//! Reshape(x, ..)           0        Free          Keeps, or Forgets with another rank
//! Add(x, bias)             n        Fused         Keeps
//! Transpose(x), NCHW→NHWC  0        Stored        Permutes([0, 2, 3, 1])
//! Conv(x, w)               2·n·k    Stored        Works, along the pixels
//! ```

use rulec_dsl::{Form, Instance, Library};
use rulec_ir::{Core, Graph, Info, Node, Rates};

use super::extract::Layout;
use super::sizes::Sizes;

/// With no more channels than a colour image has, windows are read wherever they lie.
const FEW_CHANNELS: u64 = 4;

/// Copying an element out of a window takes as long as moving this many bytes, or with a stride this many.
const PACKED_BYTES: u64 = 3;
const GATHERED_BYTES: u64 = 16;

/// What becomes of the elements, from the cheapest on.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Passage {
    /// They only get a new shape.
    #[default]
    Free,
    /// A device that fuses computes them inside a neighbouring kernel.
    Fused,
    Stored,
}

#[derive(Default)]
pub struct Work {
    pub flops: u64,
    /// The bytes that could be moved in the time that a convolution takes to copy out its windows.
    pub packed: u64,
    pub passage: Passage,
    /// That of its convolution, if it has one.
    works: Option<Layout>,
    multiplies: bool,
}

#[derive(Clone, Copy)]
pub struct Meter<'a> {
    pub library: &'a Library,
    pub sizes: &'a Sizes,
    pub rates: Rates,
}

impl Meter<'_> {
    pub fn work(&self, instance: &Instance, operands: &[&Info]) -> Work {
        match &instance.form {
            Form::Body(body) => body.ops().filter_map(|node| self.work_in(body, node)).fold(Work::default(), Work::and),
            Form::Primitive(core) => self.of_primitive(core, &instance.results, operands),
            _ => Work { flops: self.results(&instance.results), passage: Passage::Stored, ..Work::default() },
        }
    }

    /// How a node treats the order of its operands' elements in memory.
    pub fn layout(&self, instance: &Instance, operands: &[&Info]) -> Layout {
        let work = self.work(instance, operands);
        let rank = instance.results.first().map_or(0, |info| info.ty.dims().len());
        let only = match &instance.form {
            Form::Body(body) if let [node] = Vec::from_iter(body.ops())[..] => {
                Core::decode(node.op, &node.attrs).ok().flatten()
            }
            Form::Primitive(core) => Some(core.clone()),
            _ => None,
        };
        match (work.works, only) {
            (Some(layout), _) => layout,
            (_, Some(Core::Transpose { perm })) => Layout::Permutes(perm),
            _ if work.multiplies => Layout::Works { wants: None, gives: rank.saturating_sub(1) },
            _ if operands.iter().any(|info| !info.constant && info.ty.dims().len() == rank) => Layout::Keeps,
            _ => Layout::Forgets,
        }
    }

    fn work_in(&self, body: &Graph, node: &Node) -> Option<Work> {
        let operands = Vec::from_iter(node.reads().map(|value| &body[value]));
        let mut work = self.work(&*self.library.instance_of(body, node).ok()?, &operands);
        match node.op.as_str() {
            // Copies that are merged into one axis have no stride, and so are written out.
            "core.reshape" if node.reads().any(|value| body[value.node].op == "core.broadcast") => {
                work.passage = Passage::Stored;
            }
            "core.windows" => {
                let has_channels = self.sizes.of(operands[0].ty.dims().get(1)?) > FEW_CHANNELS;
                work.works = Some(Layout::Works { wants: has_channels.then_some(1), gives: 1 });
            }
            _ => {}
        }
        Some(work)
    }

    fn results(&self, results: &[Info]) -> u64 {
        results.first().map_or(0, |info| self.sizes.elements(info))
    }

    /// How many sums a product computes, as it fills whole vectors along its `columns`.
    fn in_vectors(&self, results: u64, columns: u64) -> u64 {
        if !self.rates.fuses || columns == 0 {
            return results;
        }
        (results / columns).saturating_mul(columns.div_ceil(self.rates.lanes).saturating_mul(self.rates.lanes))
    }

    fn of_primitive(&self, core: &Core, infos: &[Info], operands: &[&Info]) -> Work {
        let results = self.results(infos);
        let shape = |at: usize| operands[at].ty.dims();
        let size = |at: usize, axes: &mut dyn Iterator<Item = usize>| {
            axes.map(|axis| self.sizes.of(&shape(at)[axis])).fold(1, u64::saturating_mul)
        };
        let work = |flops, passage| Work { flops, passage, ..Work::default() };
        match core {
            Core::Reshape { .. } | Core::Dims { .. } => Work::default(),
            Core::Dot(dot) => {
                let is_column = |axis: &usize| !dot.sum_b.contains(axis) && !dot.batch_b.contains(axis);
                let sums = self.in_vectors(results, size(1, &mut (0..shape(1).len()).filter(is_column)));
                let flops = sums.saturating_mul(size(0, &mut dot.sum_a.iter().copied())).saturating_mul(2);
                Work { multiplies: true, ..work(flops, Passage::Stored) }
            }
            Core::Conv { groups, window } => {
                let (rank, depth) = (shape(1).len(), size(1, &mut (1..shape(1).len())));
                let pixels = infos[0].ty.dims()[2..].iter().map(|dim| self.sizes.of(dim)).fold(1, u64::saturating_mul);
                let windows = (results / size(1, &mut (0..1)).max(1)).saturating_mul(*groups as u64);
                let flops = self.in_vectors(results, pixels).saturating_mul(depth).saturating_mul(2);
                let works = Some(Layout::Works { wants: Some(rank - 1), gives: rank - 1 });
                // With one channel for each filter, they are read where they lie, and a stride of 2 is a shuffle.
                let each = match (size(1, &mut (1..2)), window.strides.last()) {
                    (1, None | Some(1)) => PACKED_BYTES - 1,
                    (1, Some(2)) if *groups > 1 => PACKED_BYTES,
                    (_, None | Some(1)) => PACKED_BYTES,
                    _ => GATHERED_BYTES,
                };
                Work {
                    packed: windows.saturating_mul(depth).saturating_mul(each),
                    works,
                    ..work(flops, Passage::Stored)
                }
            }
            // A new innermost axis means a gather for each vector.
            Core::Transpose { perm } if perm.last().is_some_and(|last| last + 1 != perm.len()) => {
                work(0, Passage::Stored)
            }
            Core::Broadcast { .. } | Core::Transpose { .. } | Core::Slice { .. } => work(0, Passage::Fused),
            Core::Concat { .. } | Core::Pad { .. } | Core::Gather { .. } => work(0, Passage::Stored),
            Core::Unary(_) | Core::Binary(_) | Core::Compare(_) | Core::Select | Core::Cast { .. } => {
                work(results, Passage::Fused)
            }
            _ => work(results, Passage::Stored),
        }
    }
}

impl Work {
    fn and(self, other: Work) -> Work {
        Work {
            flops: self.flops.saturating_add(other.flops),
            packed: self.packed.saturating_add(other.packed),
            passage: self.passage.max(other.passage),
            works: other.works.or(self.works),
            multiplies: self.multiplies || other.multiplies,
        }
    }
}
