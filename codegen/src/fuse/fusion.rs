//! The stages and buffers of a graph, as they are being added.

use indexmap::{IndexMap, IndexSet};
use rulec_ir::{Bindings, DType, Dim, Tensor};

use super::{Affine, Coding, Formula, Kind, Stage, View, typical};
use crate::plan::{Buffer, BufferId, Plan};

/// Bounds the size of a kernel, and so the time that LLVM takes.
pub const MAX_TERMS: usize = 48;

/// A dense array of elements. Stages write all of it before any reads it.
pub struct Storage {
    pub dtype: DType,
    pub count: Dim,
    /// `Unused` for a temporary, which has no place yet.
    pub home: Buffer,
}

impl Storage {
    pub fn bytes(&self) -> Dim {
        &self.count * &self.dtype.size().into()
    }
}

#[derive(Default)]
pub struct Fusion {
    /// The part of the plan that every device shares: its ports, facts and extents.
    pub interface: Plan,
    pub constants: Vec<Tensor>,
    pub storage: Vec<Storage>,
    pub stages: Vec<Stage>,
    /// Positions that a guard has shown to lie from 0 to below a size.
    pub(super) in_range: IndexSet<(Formula, Dim)>,
    /// The left operands of block products, and their records.
    pub(super) coded: IndexMap<(Formula, Coding), View>,
    /// The copies that gathers read in place of views.
    pub(super) tables: IndexMap<Formula, View>,
    pub(super) abilities: Abilities,
    /// The sizes that the user has called typical.
    pub(super) typical: Bindings,
}

/// What a device can do, as far as that changes the stages.
#[derive(Clone, Copy, Default)]
pub struct Abilities {
    pub byte_products: ByteProducts,
    /// Whether it multiplies two bf16 in each word.
    pub bf16_pairs: bool,
    /// The half floats that it multiplies as they are, into f32 sums, and that its normalisations store.
    pub halves: &'static [DType],
    /// The most features of a head whose attention it does in one stage.
    pub widest_head: usize,
    /// Whether its attention goes by the range of keys that a query sees. If not, that becomes part of the logits.
    pub skips_keys: bool,
    /// Whether its runtime can put a [join](crate::Join)'s output in the memory of its input.
    pub continues_inputs: bool,
    /// Whether it shares a long reduction among its threads by itself, and does what little follows in the same launch.
    pub splits_reductions: bool,
}

/// What a device can do with an unsigned byte on the left and a signed one on the right.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ByteProducts {
    #[default]
    None,
    /// Only where the sum of two products fits an `i16`.
    Small,
    /// Only where the left one is below 128.
    Signed,
    Any,
}

impl Fusion {
    /// What a size is likely to be in a run. That decides how fast a plan is, not whether it is right.
    pub fn expected(&self, size: &Dim) -> i64 {
        typical(&self.as_typical(size))
    }

    /// A size with the typical value of each symbol that has one.
    pub fn as_typical(&self, size: &Dim) -> Dim {
        size.bind(&self.typical)
    }

    /// A plan with no launches yet.
    pub fn empty_plan(&self) -> Plan {
        Plan { buffers: self.storage.iter().map(|storage| storage.home.clone()).collect(), ..self.interface.clone() }
    }

    /// For each buffer, whether it is a temporary that one stage writes and one view reads.
    pub fn handed_on(&self) -> Vec<bool> {
        let mut uses = vec![(0, 0); self.storage.len()];
        for stage in &self.stages {
            uses[stage.target.buffer.index()].0 += 1;
            stage.reads().iter().for_each(|(view, _)| uses[view.buffer.index()].1 += 1);
        }
        uses.iter()
            .zip(&self.storage)
            .map(|(uses, storage)| *uses == (1, 1) && storage.home == Buffer::Unused)
            .collect()
    }

    /// For each buffer, whether its stages write each element just once, so that their order does not matter.
    pub fn written_once(&self) -> Vec<bool> {
        let mut written = vec![Some(Dim::ZERO); self.storage.len()];
        for Stage { kind, formula, target, .. } in &self.stages {
            let count = &mut written[target.buffer.index()];
            let is_scatter = matches!(kind, Kind::Scatter { .. } | Kind::Store(_));
            *count = count.take().filter(|_| !is_scatter).map(|count| &count + &target.at.reach(&formula.shape));
        }
        written.into_iter().zip(&self.storage).map(|(count, storage)| count.as_ref() == Some(&storage.count)).collect()
    }

    pub(super) fn allocate_at(&mut self, home: Buffer, dtype: DType, shape: &[Dim]) -> View {
        self.storage.push(Storage { dtype, count: Dim::product(shape), home });
        View { buffer: BufferId(self.storage.len() as u32 - 1), dtype, at: Affine::dense(shape) }
    }

    pub(super) fn allocate(&mut self, dtype: DType, shape: &[Dim]) -> View {
        self.allocate_at(Buffer::Unused, dtype, shape)
    }

    /// `order` lists the axes as they lie in memory.
    pub(super) fn allocate_in(&mut self, dtype: DType, shape: &[Dim], order: &[usize]) -> View {
        View { at: Affine::dense_in(shape, order), ..self.allocate(dtype, shape) }
    }

    pub(super) fn push(&mut self, kind: Kind, formula: Formula, target: View) {
        self.stages.push(Stage { kind, formula, target, guard: None });
    }

    /// Stores the elements in a new buffer, with the axes in this order.
    pub(super) fn copy_in(&mut self, formula: &Formula, order: &[usize]) -> View {
        let target = self.allocate_in(formula.dtype(), &formula.shape, order);
        self.push(Kind::Map, formula.clone(), target.clone());
        target
    }

    /// Stores the elements in row-major order.
    pub(super) fn copy(&mut self, formula: &Formula) -> View {
        self.copy_in(formula, &Vec::from_iter(0..formula.shape.len()))
    }

    /// Whether it reads only constants, and one of them in full. Each product that needs it packs it once.
    pub(super) fn is_weights(&self, formula: &Formula) -> bool {
        formula.views().all(|view| self.constant_behind(view).is_some())
            && formula.views().any(|view| view.at.reach(&formula.shape) == formula.count())
    }

    pub fn constant_behind(&self, view: &View) -> Option<&Tensor> {
        match self.storage.get(view.buffer.index())?.home {
            Buffer::Constant(number) => Some(&self.constants[number]),
            _ => None,
        }
    }

    /// The elements in memory, copied only if they are not there yet.
    pub(super) fn view(&mut self, formula: &Formula) -> View {
        formula.as_view().cloned().unwrap_or_else(|| self.copy_in(formula, &formula.storage_order(formula.shape.len())))
    }

    /// An equal formula that is cheap to evaluate many times.
    pub(super) fn settle(&mut self, formula: &Formula) -> Formula {
        if formula.is_leaf() { formula.clone() } else { Formula::load(self.view(formula), &formula.shape) }
    }

    pub(super) fn bound(&mut self, formula: Formula) -> Formula {
        if formula.terms().len() > MAX_TERMS { self.settle(&formula) } else { formula }
    }

    /// A buffer that holds exactly these elements and outlives the run.
    pub(super) fn hand_out(&mut self, formula: &Formula) -> View {
        let whole = |view: &&View| {
            view.at == Affine::dense(&formula.shape) && self.storage[view.buffer.index()].count == formula.count()
        };
        let view = formula.as_view().filter(whole).cloned().unwrap_or_else(|| self.copy(formula));
        let storage = &mut self.storage[view.buffer.index()];
        if storage.home == Buffer::Unused {
            storage.home = Buffer::Result { size: storage.bytes() };
        }
        view
    }
}
