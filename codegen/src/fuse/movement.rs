//! Ops that move elements, and the guards on those that take positions from data.

use rulec_ir::{Binary, Compare, DType, Dim, Fold, Node, Unary};

use super::positions::surely_in_range;
use super::{Affine, Axis, Formula, Fusion, Kind, Op, Remap, View, moved_last, typical};
use crate::plan::Guard;

/// Filling this many elements costs less than a launch for each border.
const SMALL_PADDING: usize = 4096;

/// An axis of fewer elements is not worth keeping innermost in memory.
const FEWEST_INNERMOST: usize = 8;

/// The axis that is innermost in the memory that `x` reads, and its place in `shape`, if a reshape leaves it whole.
/// This keeps the channels innermost through an upsampling.
fn kept_innermost(x: &Formula, shape: &[Dim]) -> Option<(usize, usize)> {
    let from = x.main_view(0..x.shape.len())?.at.strides.iter().position(|stride| *stride == Dim::ONE)?;
    let (before, size) = (Dim::product(&x.shape[..from]), &x.shape[from]);
    let to = (0..shape.len()).find(|&to| shape[to] == *size && Dim::product(&shape[..to]) == before)?;
    Dim::from(FEWEST_INNERMOST).surely_le(size).then_some((from, to))
}

impl Fusion {
    pub(super) fn broadcast(&mut self, x: &Formula, shape: &[Dim]) -> Formula {
        let repeats = x.count() != Dim::product(shape);
        let source = if repeats && !self.is_weights(x) { self.settle(x) } else { x.clone() };
        source.remap(&Remap::broadcast(&x.shape, shape))
    }

    pub(super) fn reshape(&mut self, x: &Formula, shape: &[Dim]) -> Formula {
        if let Some(remap) = Remap::reshape(&x.shape, shape, &x.maps()) {
            return x.remap(&remap);
        }
        let (from, to) = match kept_innermost(x, shape) {
            Some((from, to)) => (moved_last(x.shape.len(), from), moved_last(shape.len(), to)),
            None => (Vec::from_iter(0..x.shape.len()), Vec::from_iter(0..shape.len())),
        };
        Formula::load(View { at: Affine::dense_in(shape, &to), ..self.copy_in(x, &from) }, shape)
    }

    pub(super) fn concat(&mut self, parts: &[&Formula], axis: usize, shape: &[Dim]) -> Formula {
        if let [only] = parts {
            return (*only).clone();
        }
        let largest = parts.iter().rev().max_by_key(|part| self.expected(&part.count())).unwrap_or(&parts[0]);
        let result = self.allocate_in(largest.dtype(), shape, &largest.storage_order(shape.len()));
        self.lay_along(parts, axis, Dim::ZERO, &result);
        Formula::load(result, shape)
    }

    /// Stores the parts one after the other along an axis of `result`, from `start` on.
    pub(super) fn lay_along(&mut self, parts: &[&Formula], axis: usize, start: Dim, result: &View) {
        let mut origin = [vec![Dim::ZERO; axis], vec![start]].concat();
        for &part in parts {
            let place = Remap { origin: origin.clone(), ..Remap::pick(&part.shape, 0..part.shape.len()) };
            self.push(Kind::Map, part.clone(), result.remap(&place));
            origin[axis] = &origin[axis] + &part.shape[axis];
        }
    }

    /// Puts `x` in `result`, from `low` on, and the filler in the rest.
    pub(super) fn pad(&mut self, x: &Formula, filler: &Formula, low: Vec<Dim>, interior: &[usize], result: &Formula) {
        let (target, shape) = (result.as_view().expect("the result is allocated"), &result.shape);
        let mut fill = |sizes: &[Dim], origin: &[Dim]| {
            let place = Remap { origin: origin.to_vec(), ..Remap::pick(sizes, 0..sizes.len()) };
            if !sizes.contains(&Dim::ZERO) {
                self.push(Kind::Map, filler.remap(&sizes.iter().map(Axis::repeat).collect()), target.remap(&place));
            }
        };
        if interior.iter().any(|&gap| gap > 0) || result.count().surely_le(&SMALL_PADDING.into()) {
            fill(shape, &[]);
        } else {
            let (mut sizes, mut origin) = (shape.clone(), vec![Dim::ZERO; shape.len()]);
            for axis in target.at.order(0..shape.len()) {
                let end = &low[axis] + &x.shape[axis];
                for (start, size) in [(Dim::ZERO, low[axis].clone()), (end.clone(), &shape[axis] - &end)] {
                    (origin[axis], sizes[axis]) = (start, size);
                    fill(&sizes, &origin);
                }
                (origin[axis], sizes[axis]) = (low[axis].clone(), x.shape[axis].clone());
            }
        }
        let spread = |(axis, size)| Axis::new(size, axis, interior[axis].saturating_add(1));
        let place = Remap { axes: x.shape.iter().enumerate().map(spread).collect(), origin: low };
        self.push(Kind::Map, x.clone(), target.remap(&place));
    }

    /// Fails the run wherever `wrong` holds, with the i64 that `values` has there. `size` is as in a [`Guard`].
    fn fail_where(&mut self, wrong: &Formula, values: &Formula, size: Option<&Dim>, node: &Node) {
        let number = |value: i64| Formula::leaf(Op::Literal(value as u64), DType::I64, &values.shape);
        let culprits = values.binary(Binary::Max, &number(Guard::PASSED + 1));
        let marks = Formula::apply(Op::Select, DType::I64, &[wrong, &culprits, &number(Guard::PASSED)]);
        self.reduce(&marks, Fold::Max, values.shape.len());
        if let Some(stage) = self.stages.last_mut() {
            stage.guard = Some(Guard { flag: stage.target.buffer, node: node.describe_source(), size: size.cloned() });
        }
    }

    /// Fails the run unless every position lies in `start..end`. The later stages then need no checks.
    fn guard(&mut self, positions: &Formula, start: &Dim, end: &Dim, node: &Node) {
        let beyond = Formula::apply(Op::Unary(Unary::Not), DType::Bool, &[&positions.compare(Compare::Lt, end)]);
        let outside = positions.compare(Compare::Lt, start).binary(Binary::Or, &beyond);
        self.fail_where(&outside, positions, Some(end), node);
    }

    pub(super) fn divisor(&mut self, x: &Formula, node: &Node) -> Formula {
        let wide = x.cast(DType::I64);
        self.fail_where(&wide.compare(Compare::Eq, &Dim::ZERO), &wide, None, node);
        x.clone()
    }

    pub(super) fn index(&mut self, positions: &Formula, size: &Dim, node: &Node) -> Formula {
        self.guard(positions, &-size, size, node);
        let wrapped = positions.binary(Binary::Add, &Formula::uniform(size, &positions.shape));
        let mut result =
            Formula::apply(Op::Select, DType::I64, &[&positions.compare(Compare::Lt, &Dim::ZERO), &wrapped, positions]);
        if let Some(size @ 1..) = size.as_usize() {
            // This changes no position, but shows that what is computed from them needs no second guard.
            let limit = |value: usize| Formula::leaf(Op::Literal(value as u64), DType::I64, &positions.shape);
            result = result.binary(Binary::Max, &limit(0)).binary(Binary::Min, &limit(size - 1));
        }
        self.in_range.insert((result.clone(), size.clone()));
        result
    }

    fn guard_once(&mut self, positions: &Formula, size: &Dim, node: &Node) {
        if self.in_range.insert((positions.clone(), size.clone())) && !surely_in_range(positions, size) {
            self.guard(positions, &Dim::ZERO, size, node);
        }
    }

    /// `x` in memory. If as many rows are picked as it has, and their elements lie apart, it is copied first.
    fn table(&mut self, x: &Formula, axis: usize, picks: &Dim) -> View {
        let (view, last) = (self.view(x), x.shape.len() - 1);
        let is_spread = axis + 1 == last && view.at.strides[axis] == Dim::ONE && x.shape[last] != Dim::ONE;
        if !is_spread || typical(picks) < typical(&x.shape[axis]) || self.is_weights(x) {
            return view;
        }
        let stored = Formula::load(view, &x.shape);
        if !self.tables.contains_key(&stored) {
            let copy = self.copy(&stored);
            self.tables.insert(stored.clone(), copy);
        }
        self.tables[&stored].clone()
    }

    pub(super) fn gather(&mut self, x: &Formula, positions: &Formula, axis: usize, node: &Node) -> Formula {
        self.guard_once(positions, &x.shape[axis], node);
        // Positions that are looked up themselves are not looked up again for each element of the rows that they pick.
        let is_repeated = x.count() != x.shape[axis] && positions.lookup_depth() > 1;
        let positions = &if is_repeated { self.settle(positions) } else { positions.clone() };
        let table = self.table(x, axis, &positions.count());
        let [before, after] = [0..axis, axis + 1..x.shape.len()].map(|axes| Remap::pick(&x.shape, axes).axes);
        let repeated = |axes: &[Axis]| axes.iter().map(|axis| Axis::repeat(&axis.size)).collect::<Vec<_>>();
        let chosen = Remap::pick(&positions.shape, 0..positions.shape.len()).axes;
        let spread = [repeated(&before), chosen.clone(), repeated(&after)].into_iter().flatten().collect();
        let rest = [before, repeated(&chosen), after].into_iter().flatten().collect();
        let lookup = Op::Lookup(table.remap(&rest), table.at.strides[axis].clone());
        Formula::apply(lookup, x.dtype(), &[&positions.remap(&spread)])
    }

    pub(super) fn scatter(
        &mut self,
        x: &Formula,
        positions: &Formula,
        updates: &Formula,
        combine: Option<Fold>,
        node: &Node,
    ) -> Formula {
        self.guard_once(positions, &x.shape[0], node);
        let [wide, updates] =
            [x, updates].map(|values| if combine.is_some() { values.widened() } else { values.clone() });
        let (rows, result, rank) = (self.view(positions), self.copy(&wide), x.shape.len());
        let mut place = Remap::pick(&x.shape, 1..rank);
        place.axes.push(Axis::repeat(&updates.shape[0]));
        let kind = Kind::Scatter { rows, stride: result.at.strides[0].clone(), combine };
        self.push(kind, updates.pick((1..rank).chain([0])), result.remap(&place));
        Formula::load(result, &x.shape).cast(x.dtype())
    }
}
