//! Products of narrow integers, several of which a device multiplies at once in each 32-bit word.

use rulec_ir::{Binary, DType, Dim, Tensor};

use super::{Affine, Axis, ByteProducts, Formula, Fusion, Op, Remap, View, Words, moved_last, typical};

type Bounds = (i128, i128);

fn within(bounds: Bounds, least: i128, most: i128) -> bool {
    bounds.0 >= least && bounds.1 <= most
}

/// The least and greatest element of a tensor of bytes.
fn byte_bounds(tensor: &Tensor) -> Option<Bounds> {
    let shift = match tensor.dtype() {
        DType::U8 => 0,
        DType::I8 => 128,
        _ => return None,
    };
    let codes = || tensor.bytes().iter().map(|byte| byte ^ shift);
    let value = |code: u8| i128::from(code) - i128::from(shift);
    Some((value(codes().fold(u8::MAX, u8::min)), value(codes().fold(0, u8::max))))
}

impl Fusion {
    /// What the elements of a view lie between, if they are integers.
    pub fn view_bounds(&self, view: &View) -> Option<Bounds> {
        self.constant_behind(view).and_then(byte_bounds).or(view.dtype.int_range())
    }

    fn bounds(&self, formula: &Formula) -> Option<Bounds> {
        let mut all: Vec<Option<Bounds>> = vec![];
        for term in formula.terms() {
            let operand = |position: usize| all[term.operands[position]];
            let exact = match &term.op {
                Op::Load(view) | Op::Lookup(view, _) => self.view_bounds(view),
                Op::Literal(bits) if term.dtype == DType::I32 => Some(i128::from(*bits as i32)).map(|n| (n, n)),
                Op::Cast => operand(0),
                Op::Binary(Binary::Add) => operand(0).zip(operand(1)).map(|(a, b)| (a.0 + b.0, a.1 + b.1)),
                Op::Binary(Binary::Sub) => operand(0).zip(operand(1)).map(|(a, b)| (a.0 - b.1, a.1 - b.0)),
                _ => None,
            };
            // What does not fit the dtype wraps.
            let range = term.dtype.int_range();
            all.push(range.map(|range| exact.filter(|&exact| within(exact, range.0, range.1)).unwrap_or(range)));
        }
        all.pop().flatten()
    }

    /// The widest words that the product of `a` and `b` allows, with `a` stored as their parts if it has any.
    pub(super) fn in_words(&mut self, a: &Formula, b: &Formula, sum: &[usize]) -> (Words, Formula) {
        let whole = || (Words::Whole, a.clone());
        // A word's parts lie along the longest axis of the sum, which is the channels of a convolution.
        let longest = sum.iter().max_by_key(|&&axis| typical(&a.shape[axis]));
        let (DType::I32, Some(&axis)) = (a.dtype(), longest) else { return whole() };
        let (Some(left), Some(right)) = (self.bounds(a), self.bounds(b)) else { return whole() };
        let (bytes, half) = (within(left, 0, 255) && within(right, -128, 127), i128::from(i16::MAX));
        let choices = [
            (Words::Bytes, DType::U8, bytes && self.abilities.byte_products == ByteProducts::Any),
            (
                Words::SmallBytes,
                DType::U8,
                bytes && self.abilities.byte_products == ByteProducts::Small && within(right, -64, 64),
            ),
            (Words::Halves, DType::I16, within(left, -half, half) && within(right, -half, half)),
        ];
        let fills = |size: &Dim, words: Words| size.exact_div(&words.parts().into()).is_some();
        let Some((words, dtype, _)) = choices.into_iter().find(|choice| choice.2 && fills(&a.shape[axis], choice.0))
        else {
            return whole();
        };
        let narrow = a.before_cast().filter(|inner| inner.dtype() == dtype).unwrap_or_else(|| a.cast(dtype));
        let aligned = |view: &&View| {
            let others = view.at.strides.iter().enumerate().filter(|(other, _)| *other != axis);
            view.at.strides[axis] == Dim::ONE
                && others.map(|(_, stride)| stride).chain([&view.at.offset]).all(|size| fills(size, words))
        };
        let order = moved_last(a.shape.len(), axis);
        let view = narrow.as_view().filter(aligned).cloned().unwrap_or_else(|| self.copy_in(&narrow, &order));
        (words, Formula::load(view, &a.shape))
    }
}

impl Words {
    /// Both operands as words. `left` is what [`Fusion::in_words`] stored, and ends with the axis of the parts,
    /// which comes before the columns of `right`.
    pub(super) fn pack(self, left: Formula, right: Formula) -> (Formula, Formula) {
        let (Some(view), 2..) = (left.as_view(), self.parts()) else { return (left, right) };
        let in_words = |size: &Dim| size.floor_div(&self.parts().into());
        let (mut shape, mut strides) = (left.shape.clone(), Vec::from_iter(view.at.strides.iter().map(in_words)));
        let (last, axis) = (shape.len() - 1, right.shape.len() - 2);
        (shape[last], strides[last]) = (in_words(&shape[last]), Dim::ONE);
        let at = Affine { offset: in_words(&view.at.offset), strides };

        let width = 32 / self.parts();
        let part = |number: usize| {
            let mut every = Remap::pick(&right.shape, 0..right.shape.len());
            every.axes[axis] = Axis::new(&shape[last], axis, self.parts());
            every.origin = [vec![Dim::ZERO; axis], vec![number.into()]].concat();
            let literal = |value: usize| Formula::leaf(Op::Literal(value as u64), DType::I32, &every.shape());
            let bits = right.remap(&every).binary(Binary::And, &literal((1 << width) - 1));
            bits.binary(Binary::Shl, &literal(number * width))
        };
        let right = (1..self.parts()).fold(part(0), |word, number| word.binary(Binary::Or, &part(number)));
        (Formula::load(View { dtype: DType::I32, at, ..*view }, &shape), right)
    }
}
