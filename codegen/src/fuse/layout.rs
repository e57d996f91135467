//! Strided index maps. Broadcasts, slices, transposes, windows and most reshapes only change these.

use std::cmp::Reverse;
use std::ops::Range;

use rulec_ir::{DType, Dim};

use crate::plan::BufferId;

/// Sizes are compared with each symbol at this value, where nothing says otherwise.
const TYPICAL_SYMBOL: i64 = 64;

pub fn typical(size: &Dim) -> i64 {
    size.eval_with(&|_| Some(TYPICAL_SYMBOL)).unwrap_or(0)
}

pub fn div_ceil(size: &Dim, divisor: usize) -> Dim {
    (size + &(divisor - 1).into()).floor_div(&divisor.into())
}

/// 1 if `size` is more than `limit`, and otherwise 0.
pub fn exceeds(size: &Dim, limit: usize) -> Dim {
    (size - &limit.into()).maximum(&Dim::ZERO).minimum(&Dim::ONE)
}

/// All axes in order, except that `axis` comes last.
pub fn moved_last(rank: usize, axis: usize) -> Vec<usize> {
    (0..rank).filter(|&other| other != axis).chain([axis]).collect()
}

/// `offset + sum(coordinate * stride)`, with one stride for each axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Affine {
    pub offset: Dim,
    pub strides: Vec<Dim>,
}

/// Elements of a buffer, which `at` counts. Those of four bits lie two to a byte, and load as bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub buffer: BufferId,
    pub dtype: DType,
    pub at: Affine,
}

/// An axis of a new iteration space. One step along it is `step` steps along the old axis `source`.
#[derive(Clone, Debug)]
pub struct Axis {
    pub size: Dim,
    pub source: usize,
    pub step: Dim,
}

/// A change of iteration space.
#[derive(Clone, Debug, Default)]
pub struct Remap {
    pub axes: Vec<Axis>,
    /// The old coordinates of the new origin. Those left out are 0.
    pub origin: Vec<Dim>,
}

impl Affine {
    /// The same value at every point.
    pub fn uniform(offset: Dim, rank: usize) -> Affine {
        Affine { offset, strides: vec![Dim::ZERO; rank] }
    }

    /// Row-major positions. An axis of size 1 has stride 0, here and after a [`Remap`], so equal maps compare equal.
    pub fn dense(shape: &[Dim]) -> Affine {
        let stride = |axis: usize| if shape[axis] == Dim::ONE { Dim::ZERO } else { Dim::product(&shape[axis + 1..]) };
        Affine { offset: Dim::ZERO, strides: (0..shape.len()).map(stride).collect() }
    }

    /// Dense positions with the axes in this order, the outermost first.
    pub fn dense_in(shape: &[Dim], order: &[usize]) -> Affine {
        let mut at = Affine::uniform(Dim::ZERO, shape.len());
        let ordered = Affine::dense(&Remap::pick(shape, order.iter().copied()).shape());
        order.iter().zip(ordered.strides).for_each(|(&axis, stride)| at.strides[axis] = stride);
        at
    }

    /// `axes` from the longest stride to the shortest. Those along which nothing moves keep their places.
    pub fn order(&self, axes: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let (axes, moves) = (Vec::from_iter(axes), |axis: &usize| self.strides[*axis] != Dim::ZERO);
        let mut moving: Vec<usize> = axes.iter().copied().filter(moves).collect();
        moving.sort_by_key(|&axis| Reverse(typical(&self.strides[axis]).unsigned_abs()));
        let mut moving = moving.into_iter();
        axes.iter().map(|axis| moves(axis).then(|| moving.next()).flatten().unwrap_or(*axis)).collect()
    }

    /// The order of axes in which it counts 0, 1, 2 and so on, if there is one. Axes of size 1 are left out.
    pub fn counting_order(&self, shape: &[Dim]) -> Option<Vec<usize>> {
        let mut rest: Vec<usize> = (0..shape.len()).filter(|&axis| shape[axis] != Dim::ONE).collect();
        let (mut order, mut covered) = (vec![], Dim::ONE);
        while !rest.is_empty() {
            let axis = rest.remove(rest.iter().position(|&axis| self.strides[axis] == covered)?);
            covered = &covered * &shape[axis];
            order.insert(0, axis);
        }
        (self.offset == Dim::ZERO).then_some(order)
    }

    pub fn remap(&self, remap: &Remap) -> Affine {
        let shifts = remap.origin.iter().zip(&self.strides);
        let stride = |axis: &Axis| match axis.size == Dim::ONE || axis.step == Dim::ZERO {
            true => Dim::ZERO,
            false => &self.strides[axis.source] * &axis.step,
        };
        Affine {
            offset: shifts.fold(self.offset.clone(), |sum, (start, stride)| &sum + &(start * stride)),
            strides: remap.axes.iter().map(stride).collect(),
        }
    }

    /// Whether each `lanes` neighbours along `axis` lie side by side, from a multiple of `lanes` on.
    pub fn is_aligned(&self, axis: usize, lanes: usize) -> bool {
        let others = self.strides[..axis].iter().chain(&self.strides[axis + 1..]).chain([&self.offset]);
        self.strides[axis] == Dim::ONE && others.into_iter().all(|size| size.exact_div(&lanes.into()).is_some())
    }

    /// How many different values it can take over `shape`, at most.
    pub fn reach(&self, shape: &[Dim]) -> Dim {
        Dim::product(shape.iter().zip(&self.strides).filter(|(_, stride)| **stride != Dim::ZERO).map(|(size, _)| size))
    }
}

impl View {
    pub fn remap(&self, remap: &Remap) -> View {
        View { at: self.at.remap(remap), ..*self }
    }
}

impl Axis {
    pub fn new(size: &Dim, source: usize, step: impl Into<Dim>) -> Axis {
        Axis { size: size.clone(), source, step: step.into() }
    }

    /// An axis along which nothing changes.
    pub fn repeat(size: &Dim) -> Axis {
        Axis::new(size, 0, Dim::ZERO)
    }
}

impl FromIterator<Axis> for Remap {
    fn from_iter<I: IntoIterator<Item = Axis>>(axes: I) -> Remap {
        Remap { axes: axes.into_iter().collect(), origin: vec![] }
    }
}

impl Remap {
    pub fn shape(&self) -> Vec<Dim> {
        self.axes.iter().map(|axis| axis.size.clone()).collect()
    }

    /// These axes of `shape`, in this order.
    pub fn pick(shape: &[Dim], axes: impl IntoIterator<Item = usize>) -> Remap {
        axes.into_iter().map(|axis| Axis::new(&shape[axis], axis, Dim::ONE)).collect()
    }

    pub fn broadcast(from: &[Dim], to: &[Dim]) -> Remap {
        let added = to.len() - from.len();
        let kept = from.iter().zip(&to[added..]).enumerate().map(|(axis, (old, new))| {
            // 0 if the old size turns out to be 1. If it is 0, nothing is read.
            let step =
                if old == new || old.surely_ne(&Dim::ONE) { Dim::ONE } else { (old - &Dim::ONE).minimum(&Dim::ONE) };
            Axis::new(new, axis, step)
        });
        to[..added].iter().map(Axis::repeat).chain(kept).collect()
    }

    /// The reshape that keeps all of `maps` strided, if there is one. The shapes have equally many elements.
    pub fn reshape(from: &[Dim], to: &[Dim], maps: &[&Affine]) -> Option<Remap> {
        let mut runs = coalesce(from, 0..from.len(), maps);
        let (mut axes, mut covered) = (vec![], Dim::ONE);
        for size in to.iter().rev() {
            axes.push(
                runs.last().map_or_else(|| Axis::repeat(size), |run| Axis::new(size, run.source, covered.clone())),
            );
            covered = &covered * size;
            // The outermost run takes whatever is left, however its size is spelt.
            if runs.len() > 1 && runs.last().is_some_and(|run| run.size == covered) {
                runs.pop();
                covered = Dim::ONE;
            }
        }
        (runs.len() <= 1).then(|| axes.into_iter().rev().collect())
    }
}

/// The given axes of `shape` without those of size 1, with neighbours merged wherever all `maps` allow.
pub fn coalesce(shape: &[Dim], axes: Range<usize>, maps: &[&Affine]) -> Vec<Axis> {
    let mut runs: Vec<Axis> = vec![];
    for axis in axes.filter(|&axis| shape[axis] != Dim::ONE) {
        let continues =
            |run: &mut Axis| maps.iter().all(|at| at.strides[run.source] == &at.strides[axis] * &shape[axis]);
        let outer = runs.pop_if(continues).map_or(Dim::ONE, |run| run.size);
        runs.push(Axis::new(&(&outer * &shape[axis]), axis, Dim::ONE));
    }
    runs
}

/// As [`coalesce`], but at least one axis.
pub fn merged(shape: &[Dim], axes: Range<usize>, maps: &[&Affine]) -> Vec<Axis> {
    let merged = coalesce(shape, axes, maps);
    if merged.is_empty() { vec![Axis::repeat(&Dim::ONE)] } else { merged }
}
