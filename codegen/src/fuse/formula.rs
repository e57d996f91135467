//! A tensor as a formula for its elements, which a kernel evaluates where it needs one.

use std::ops::Range;

use indexmap::IndexSet;
use rulec_ir::{Binary, Compare, DType, Dim, Unary};

use super::{Affine, Axis, Remap, View};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A scalar's bits.
    Literal(u64),
    /// An i64 that is linear in the coordinates.
    Position(Affine),
    Load(View),
    /// A load that its operand, times this stride, moves further on. A guard has checked the operand.
    Lookup(View, Dim),
    /// A value that the kernel has at hand, such as the sums of the product whose epilogue this is.
    Given,
    Unary(Unary),
    Binary(Binary),
    Compare(Compare),
    Select,
    Cast,
    Bitcast,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub op: Op,
    pub dtype: DType,
    /// Positions of earlier terms.
    pub operands: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Formula {
    pub shape: Vec<Dim>,
    /// The last is the result.
    terms: Vec<Term>,
}

impl Op {
    pub fn view(&self) -> Option<&View> {
        if let Op::Load(view) | Op::Lookup(view, _) = self { Some(view) } else { None }
    }

    /// Its name, if it does work of its own.
    pub fn name(&self) -> Option<&'static str> {
        match self {
            Op::Literal(_) | Op::Position(_) | Op::Load(_) | Op::Given | Op::Bitcast => None,
            Op::Lookup(..) => Some("gather"),
            Op::Unary(op) => Some(op.name()),
            Op::Binary(op) => Some(op.name()),
            Op::Compare(op) => Some(op.name()),
            Op::Select => Some("select"),
            Op::Cast => Some("cast"),
        }
    }
}

impl Formula {
    pub fn leaf(op: Op, dtype: DType, shape: &[Dim]) -> Formula {
        Formula { shape: shape.to_vec(), terms: vec![Term { op, dtype, operands: vec![] }] }
    }

    pub fn load(view: View, shape: &[Dim]) -> Formula {
        let dtype = view.dtype;
        Formula::leaf(Op::Load(view), dtype, shape)
    }

    /// An i64 tensor full of `value`.
    pub fn uniform(value: &Dim, shape: &[Dim]) -> Formula {
        Formula::leaf(Op::Position(Affine::uniform(value.clone(), shape.len())), DType::I64, shape)
    }

    /// `op` on at least one operand, all of one shape. The terms that they share are computed once.
    pub fn apply(op: Op, dtype: DType, operands: &[&Formula]) -> Formula {
        let mut terms = IndexSet::new();
        let mut include = |formula: &&Formula| {
            let mut moved: Vec<usize> = vec![];
            for term in &formula.terms {
                let operands = term.operands.iter().map(|&operand| moved[operand]).collect();
                moved.push(terms.insert_full(Term { operands, ..term.clone() }).0);
            }
            moved[moved.len() - 1]
        };
        let result = Term { op, dtype, operands: operands.iter().map(&mut include).collect() };
        Formula { shape: operands[0].shape.clone(), terms: terms.into_iter().chain([result]).collect() }
    }

    /// With `inner`, which has the same shape, in place of the leaf `op`.
    pub fn substitute(&self, op: &Op, inner: &Formula) -> Formula {
        let (mut terms, mut moved) = (inner.terms.clone(), vec![]);
        for term in &self.terms {
            if term.op == *op {
                moved.push(inner.terms.len() - 1);
            } else {
                terms.push(Term { operands: term.operands.iter().map(|&at| moved[at]).collect(), ..term.clone() });
                moved.push(terms.len() - 1);
            }
        }
        Formula { shape: self.shape.clone(), terms }
    }

    /// The formula that this one casts to another dtype.
    pub fn before_cast(&self) -> Option<Formula> {
        let (last, rest) = self.terms.split_last()?;
        (last.op == Op::Cast && last.operands == [rest.len() - 1])
            .then(|| Formula { shape: self.shape.clone(), terms: rest.to_vec() })
    }

    pub fn cast(&self, to: DType) -> Formula {
        // Integers that were widened, and then only moved, are read where they lie.
        let was_widened = to.is_int() && self.dtype().is_int() && self.dtype().bits() > to.bits();
        match was_widened.then(|| self.before_cast()).flatten() {
            Some(narrow) if narrow.dtype() == to => narrow,
            _ if self.dtype() == to => self.clone(),
            _ => Formula::apply(Op::Cast, to, &[self]),
        }
    }

    /// The same numbers, as f32 if they are half floats.
    pub fn widened(&self) -> Formula {
        if matches!(self.dtype(), DType::F16 | DType::BF16) { self.cast(DType::F32) } else { self.clone() }
    }

    pub fn binary(&self, op: Binary, other: &Formula) -> Formula {
        Formula::apply(Op::Binary(op), self.dtype(), &[self, other])
    }

    /// Compares i64 elements with one value.
    pub fn compare(&self, op: Compare, value: &Dim) -> Formula {
        Formula::apply(Op::Compare(op), DType::Bool, &[self, &Formula::uniform(value, &self.shape)])
    }

    pub fn terms(&self) -> &[Term] {
        &self.terms
    }

    pub fn dtype(&self) -> DType {
        self.terms[self.terms.len() - 1].dtype
    }

    pub fn count(&self) -> Dim {
        Dim::product(&self.shape)
    }

    /// Whether evaluating it costs no more than loading it would.
    pub fn is_leaf(&self) -> bool {
        self.terms.len() == 1
    }

    /// The most lookups in a row, each of which needs what the one before it finds.
    pub fn lookup_depth(&self) -> usize {
        let mut depths: Vec<usize> = vec![];
        for term in &self.terms {
            let deepest = term.operands.iter().map(|&operand| depths[operand]).max().unwrap_or(0);
            depths.push(deepest + usize::from(matches!(term.op, Op::Lookup(..))));
        }
        depths.pop().unwrap_or(0)
    }

    pub fn as_view(&self) -> Option<&View> {
        if let [Term { op: Op::Load(view), .. }] = &self.terms[..] { Some(view) } else { None }
    }

    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.terms.iter().filter_map(|term| term.op.view())
    }

    /// Its views, but for those of lookups.
    pub fn loads(&self) -> impl Iterator<Item = &View> {
        self.terms.iter().filter_map(|term| if let Op::Load(view) = &term.op { Some(view) } else { None })
    }

    /// Whether it makes floats of something that takes less memory, as quantised weights do.
    pub fn reads_narrower(&self) -> bool {
        self.dtype().is_float() && self.views().any(|view| view.dtype.size() < self.dtype().size())
    }

    /// Every map from its coordinates.
    pub fn maps(&self) -> Vec<&Affine> {
        let maps = self.terms.iter().filter_map(|term| match &term.op {
            Op::Position(at) => Some(at),
            op => op.view().map(|view| &view.at),
        });
        maps.collect()
    }

    /// The view that varies along the most of these axes, and of such views the one that was written last.
    pub fn main_view(&self, axes: Range<usize>) -> Option<&View> {
        let varying = |view: &View| view.at.strides[axes.clone()].iter().filter(|s| **s != Dim::ZERO).count();
        self.views().max_by_key(|view| (varying(view), view.buffer.index()))
    }

    /// The order in which to store the first `rank` axes, so that vectors are read whole. This is what keeps the
    /// channels of a convolution's result innermost through the ops that follow it.
    pub fn storage_order(&self, rank: usize) -> Vec<usize> {
        let innermost = (0..rank).rfind(|&axis| self.shape[axis] != Dim::ONE);
        let transposed = |view: &&View| {
            view.at.strides[..rank].contains(&Dim::ONE)
                && innermost.is_some_and(|axis| !matches!(view.at.strides[axis].as_int(), Some(-1..=1)))
        };
        self.main_view(0..rank).filter(transposed).map_or_else(|| (0..rank).collect(), |view| view.at.order(0..rank))
    }

    pub fn varies_along(&self, axis: usize) -> bool {
        self.maps().iter().any(|at| at.strides[axis] != Dim::ZERO)
    }

    /// With size 1 along those of its first `rank` axes that change nothing.
    pub fn without_repeats(&self, rank: usize) -> Formula {
        let mut distinct = Remap::pick(&self.shape, 0..self.shape.len());
        for axis in (0..rank).filter(|&axis| !self.varies_along(axis)) {
            distinct.axes[axis] = Axis::repeat(&Dim::ONE);
        }
        self.remap(&distinct)
    }

    /// With the leaf `new` in place of the loads of `view`.
    pub fn replace(&self, view: &View, new: &Op) -> Formula {
        self.map_ops(|op| if matches!(op, Op::Load(read) if read == view) { new.clone() } else { op.clone() })
    }

    fn map_ops(&self, map: impl Fn(&Op) -> Op) -> Formula {
        let terms = self.terms.iter().map(|term| Term { op: map(&term.op), operands: term.operands.clone(), ..*term });
        Formula { shape: self.shape.clone(), terms: terms.collect() }
    }

    pub fn remap(&self, remap: &Remap) -> Formula {
        let moved = self.map_ops(|op| match op {
            Op::Position(at) => Op::Position(at.remap(remap)),
            Op::Load(view) => Op::Load(view.remap(remap)),
            Op::Lookup(view, stride) => Op::Lookup(view.remap(remap), stride.clone()),
            other => other.clone(),
        });
        Formula { shape: remap.shape(), ..moved }
    }

    /// These axes, in this order. Those left out are read at 0.
    pub fn pick(&self, axes: impl IntoIterator<Item = usize>) -> Formula {
        self.remap(&Remap::pick(&self.shape, axes))
    }
}
