//! Evaluates a fused formula at one point of its iteration space, for a vector of neighbours at once.

use std::ops::Range;

use rulec_ir::{Binary, DType, Dim, Fold, Tensor, Unary};

use super::half::{narrow, widen};
use super::semantics::{binary, combine, unary};
use super::{Array, Builder, Cache, Lanes, Val, carrier};
use crate::fuse::{Affine, Formula, Op, View};

/// The coordinates of the element at a row-major position. No size is 0.
pub fn coordinates<'k>(mut position: Val<'k>, shape: &[Dim]) -> Vec<Val<'k>> {
    let mut coordinates = vec![position; shape.len()];
    for (axis, size) in shape.iter().enumerate().skip(1).rev() {
        (position, coordinates[axis]) = position.div_rem(position.k.dim(size));
        coordinates[0] = position;
    }
    coordinates
}

/// Gives `body` each row-major position of a range, and its coordinates. Only the first's take divisions.
pub fn for_positions<'k>(positions: Range<Val<'k>>, shape: &[Dim], body: impl FnOnce(Val<'k>, &[Val<'k>])) {
    let (k, first) = (positions.start.k, coordinates(positions.start, shape));
    k.fold(positions, k.int(1), &first, |position, at| {
        body(position, at);
        let (mut next, mut carry) = (at.to_vec(), k.int(1));
        for (axis, size) in shape.iter().enumerate().rev() {
            next[axis] = at[axis] + carry;
            if axis > 0 {
                let wraps = next[axis].eq(k.dim(size));
                (next[axis], carry) = (next[axis].unless(wraps, 0), wraps.convert(DType::I64));
            }
        }
        next
    });
}

/// The plain loads of a formula at one point, in order. Asking for them early hides the wait for memory.
pub type Loaded<'k> = Vec<Val<'k>>;

pub struct Point<'k> {
    k: &'k Builder,
    /// Those of the first lane. Axes beyond them are at 0.
    coordinates: Vec<Val<'k>>,
    /// The axis that the lanes lie along.
    axis: usize,
    lanes: Lanes<'k>,
}

impl<'k> Point<'k> {
    pub fn new(k: &'k Builder, coordinates: &[&[Val<'k>]], axis: usize, lanes: Lanes<'k>) -> Point<'k> {
        Point { k, coordinates: coordinates.concat(), axis, lanes }
    }

    /// A point with its lanes along the axis that follows `outer`.
    pub fn in_row(outer: &[Val<'k>], column: Val<'k>, lanes: Lanes<'k>) -> Point<'k> {
        Point::new(column.k, &[outer, &[column]], outer.len(), lanes)
    }

    pub fn scalar(k: &'k Builder, coordinates: &[Val<'k>]) -> Point<'k> {
        Point::new(k, &[coordinates], 0, Lanes::ONE)
    }

    pub fn lanes(&self) -> Lanes<'k> {
        self.lanes
    }

    /// The first lane's distance from the offset of `at`.
    pub fn index(&self, at: &Affine) -> Val<'k> {
        let moving = self.coordinates.iter().zip(&at.strides).filter(|(_, stride)| **stride != Dim::ZERO);
        moving.fold(self.k.int(0), |sum, (&coordinate, stride)| sum + coordinate * self.k.dim(stride))
    }

    fn lane_stride<'a>(&self, at: &'a Affine) -> &'a Dim {
        static NONE: Dim = Dim::ZERO;
        if self.lanes.count == 1 { &NONE } else { &at.strides[self.axis] }
    }

    /// Each lane's distance from the offset of `at`, or a scalar if they agree.
    fn indices(&self, at: &Affine) -> Val<'k> {
        match self.lane_stride(at) {
            stride if *stride == Dim::ZERO => self.index(at),
            stride => self.index(at) + self.k.lane_numbers(self.lanes.count) * self.k.dim(stride),
        }
    }

    /// Whether a GPU must take the lanes one by one. Its schedules start a vector at a multiple of its length.
    fn is_scattered(&self, at: &Affine) -> bool {
        self.k.is_gpu && *self.lane_stride(at) != Dim::ZERO && !at.is_aligned(self.axis, self.lanes.count)
    }

    /// `position` times `stride`, as a vector if on a GPU it might spoil the alignment of one.
    fn lookup_shift(&self, position: Val<'k>, stride: &Dim) -> Val<'k> {
        let (shift, count) = (position * self.k.dim(stride), self.lanes.count);
        if self.k.is_gpu && stride.exact_div(&count.into()).is_none() { shift.splat(count) } else { shift }
    }

    pub fn array(&self, view: &View) -> Array<'k> {
        self.k.array(view.buffer, view.dtype, &view.at.offset)
    }

    /// Reads `view`, `shift` elements further on.
    pub fn load_shifted(&self, view: &View, shift: Val<'k>) -> Val<'k> {
        match shift.ty.lanes {
            _ if matches!(view.dtype, DType::U4 | DType::I4) => self.load_nibbles(view, shift),
            1 if self.is_scattered(&view.at) => self.array(view).load(self.indices(&view.at) + shift, self.lanes),
            1 => self.array(view).load_strided(self.index(&view.at) + shift, self.lane_stride(&view.at), self.lanes),
            _ => self.array(view).load(self.indices(&view.at) + shift, self.lanes),
        }
    }

    /// Only a GPU's weights are kept so.
    fn load_nibbles(&self, view: &View, shift: Val<'k>) -> Val<'k> {
        let (k, count, origin) = (self.k, self.lanes.count, self.k.dim(&view.at.offset) + shift);
        let words = |dtype| k.array(view.buffer, dtype, &Dim::ZERO);
        let (word, place) = match count {
            4 | 8 if view.at.is_aligned(self.axis, count) => {
                let number = (self.index(&view.at) + origin).div_rem(count).0;
                (words(if count == 4 { DType::U16 } else { DType::U32 }).get(number), k.lane_numbers(count))
            }
            _ => {
                let (byte, place) = (self.indices(&view.at) + origin).div_rem(2);
                (words(DType::U8).load(byte, Lanes::all(byte.ty.lanes)), place)
            }
        };
        let nibble = (word.convert(DType::U32) >> (place * 4).convert(DType::U32)) & 15;
        if view.dtype == DType::U4 { nibble.convert(DType::U8) } else { ((nibble ^ 8) - 8).convert(DType::I8) }
    }

    pub fn load(&self, view: &View) -> Val<'k> {
        self.load_shifted(view, self.k.int(0))
    }

    pub fn store_shifted(&self, view: &View, shift: Val<'k>, value: Val<'k>) {
        if self.is_scattered(&view.at) {
            return self.array(view).store(self.indices(&view.at) + shift, self.lanes, value);
        }
        self.array(view).store_strided(self.index(&view.at) + shift, self.lane_stride(&view.at), self.lanes, value);
    }

    pub fn store(&self, view: &View, value: Val<'k>) {
        self.store_shifted(view, self.k.int(0), value);
    }

    /// Asks for the first lane's element of `view`, `shift` elements further on, which is soon needed. It need not exist.
    pub fn prefetch(&self, view: &View, shift: Val<'k>) {
        self.array(view).prefetch(self.index(&view.at) + shift, Cache::First);
    }

    /// The same for what the formula looks up.
    pub fn prefetch_lookups(&self, formula: &Formula) {
        let values = self.values(formula, &[], None);
        for term in formula.terms() {
            if let Op::Lookup(view, stride) = &term.op {
                self.prefetch(view, values[term.operands[0]] * self.k.dim(stride));
            }
        }
    }

    /// A scalar if it is the same in every lane.
    pub fn evaluate(&self, formula: &Formula) -> Val<'k> {
        self.values(formula, &[], None)[formula.terms().len() - 1]
    }

    /// Evaluates a formula that has an [`Op::Given`].
    pub fn finish(&self, formula: &Formula, given: Val<'k>) -> Val<'k> {
        self.complete(formula, &[], Some(given))
    }

    pub fn preload(&self, formula: &Formula) -> Loaded<'k> {
        formula.loads().map(|view| self.load(view)).collect()
    }

    /// Evaluates a formula with what [`Point::preload`] gave.
    pub fn complete(&self, formula: &Formula, loaded: &[Val<'k>], given: Option<Val<'k>>) -> Val<'k> {
        self.values(formula, loaded, given)[formula.terms().len() - 1]
    }

    /// Takes the formula into a reduction's total, in one rounding if that adds a product of floats.
    pub fn accumulate(&self, fold: Fold, formula: &Formula, total: Val<'k>) -> Val<'k> {
        self.accumulate_loaded(fold, formula, &[], total)
    }

    /// The same with its plain loads done already.
    pub fn accumulate_loaded(&self, fold: Fold, formula: &Formula, loaded: &[Val<'k>], total: Val<'k>) -> Val<'k> {
        let (values, last) = (self.values(formula, loaded, None), &formula.terms()[formula.terms().len() - 1]);
        let adds_floats = fold == Fold::Sum && last.dtype.is_float() && last.dtype == total.ty.dtype;
        match last.operands[..] {
            [a, b] if adds_floats && last.op == Op::Binary(Binary::Mul) => values[a].mul_add(values[b], total),
            _ => combine(fold, total, values[values.len() - 1].convert(total.ty.dtype)),
        }
    }

    fn values(&self, formula: &Formula, loaded: &[Val<'k>], given: Option<Val<'k>>) -> Vec<Val<'k>> {
        let (k, terms, mut loaded) = (self.k, formula.terms(), loaded.iter().copied());
        let mut values: Vec<Val> = vec![];
        for term in terms {
            let raw = |operand: usize| values[term.operands[operand]];
            let number = |operand: usize| widen(raw(operand), terms[term.operands[operand]].dtype);
            let value = match &term.op {
                Op::Literal(bits) => k.literal(carrier(term.dtype), *bits),
                Op::Position(at) => self.indices(at) + k.dim(&at.offset),
                Op::Load(view) => loaded.next().unwrap_or_else(|| self.load(view)),
                Op::Lookup(view, stride) => self.load_shifted(view, self.lookup_shift(raw(0), stride)),
                Op::Given => given.expect("such a formula is evaluated by `finish`"),
                Op::Unary(op) => narrow(unary(*op, number(0)), term.dtype),
                Op::Binary(op) => {
                    let (a, b) = (number(0), number(1));
                    let power = (*op == Binary::Pow).then(|| small_power(a, &terms[term.operands[1]].op, term.dtype));
                    narrow(power.flatten().unwrap_or_else(|| binary(*op, a, b)), term.dtype)
                }
                Op::Compare(op) => number(0).compare(*op, number(1)),
                Op::Select => raw(0).select(raw(1), raw(2)),
                Op::Cast => narrow(number(0), term.dtype),
                Op::Bitcast => raw(0).bitcast(carrier(term.dtype)),
            };
            values.push(value);
        }
        values
    }
}

/// Squares, cubes and roots, which norms and GELU are written with, need no logarithm. Half floats have them in f32.
fn small_power<'k>(base: Val<'k>, exponent: &Op, dtype: DType) -> Option<Val<'k>> {
    let &Op::Literal(bits) = exponent else { return None };
    let exponent = Tensor::from_bytes(dtype, vec![], bits.to_le_bytes()[..dtype.size()].to_vec().into()).ok()?;
    match exponent.to_f64s().ok().filter(|_| dtype.is_float())?[..] {
        [2.0] => Some(base * base),
        [3.0] if dtype != DType::F64 => Some(base * base * base),
        // A power is positive at -0 and at -∞, unlike a root.
        [0.5] => Some((unary(Unary::Sqrt, base) + 0.0).unless(base.eq(f64::NEG_INFINITY), f64::INFINITY)),
        _ => None,
    }
}
