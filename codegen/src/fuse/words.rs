//! Products of narrow numbers, several of which a device multiplies at once in each 32-bit word.

use rulec_ir::{Binary, DType, Dim, Dot};

use super::{Affine, Axis, ByteProducts, Formula, Fusion, Op, Remap, View, Words, moved_last, typical};

fn holds_words(a: &Formula, axis: usize) -> bool {
    let is_innermost = a.main_view(0..a.shape.len()).is_some_and(|view| view.at.strides[axis] == Dim::ONE);
    is_innermost && a.shape[axis].exact_div(&Words::Bytes.parts().into()).is_some()
}

impl Fusion {
    /// What the elements of a view lie between, if they are integers.
    pub fn view_bounds(&self, view: &View) -> Option<(i128, i128)> {
        let bytes = self.constant_behind(view).filter(|tensor| tensor.dtype().size() == 1);
        bytes.and_then(|tensor| tensor.int_bounds()).or(view.dtype.int_range())
    }

    /// `core.narrow_dot`, in the widest words that the device and the length of the sum allow.
    pub(super) fn narrow_dot(&mut self, dot: &Dot, small: bool, [a, b]: [&Formula; 2], shape: &[Dim]) -> Formula {
        let limit = |value: i32| Formula::leaf(Op::Literal(u64::from(value as u32)), DType::I32, &b.shape);
        let wide = b.cast(DType::I32);
        let right = if small { wide.binary(Binary::Max, &limit(-64)).binary(Binary::Min, &limit(64)) } else { wide };
        let bytes = match ((a.dtype(), b.dtype()), self.abilities.byte_products) {
            ((DType::U8, DType::I8), ByteProducts::Any) => Some((Words::Bytes, DType::U8)),
            ((DType::U8, DType::I8), ByteProducts::Small) if small => Some((Words::SmallBytes, DType::U8)),
            _ => None,
        };
        let choices = bytes.into_iter().chain([(Words::Halves, DType::I16)]);
        let (words, left) = self.in_words(a, choices, &dot.sum_a).unwrap_or_else(|| (Words::Whole, a.cast(DType::I32)));
        let product = self.contraction_in(words, dot, &left, &right, shape);
        self.product(product, shape)
    }

    /// `core.bf16_dot`. Where the device or the length of the sum allows no pairs, the operands are widened.
    pub(super) fn bf16_dot(&mut self, dot: &Dot, [a, b]: [&Formula; 2], shape: &[Dim]) -> Formula {
        let pairs = self.abilities.bf16_pairs.then_some((Words::Bf16Pairs, DType::BF16));
        let Some((words, left)) = self.in_words(a, pairs.into_iter(), &dot.sum_a) else {
            return self.dot(dot, a, b, shape);
        };
        let bits = Formula::apply(Op::Bitcast, DType::U16, &[b]).cast(DType::I32);
        let product = self.contraction_in(words, dot, &left, &bits, shape);
        self.product(product, shape)
    }

    /// The first of `choices` whose words the sum fills, with `a` stored as their parts.
    fn in_words(
        &mut self,
        a: &Formula,
        mut choices: impl Iterator<Item = (Words, DType)>,
        sum: &[usize],
    ) -> Option<(Words, Formula)> {
        // A word's parts lie along the channels of a convolution: the axis that is innermost in memory, or the longest.
        let axis = *sum.iter().max_by_key(|&&axis| (holds_words(a, axis), typical(&a.shape[axis])))?;
        let fills = |size: &Dim, words: Words| size.exact_div(&words.parts().into()).is_some();
        let (words, dtype) = choices.find(|choice| fills(&a.shape[axis], choice.0))?;
        let narrow = a.cast(dtype);
        let aligned = |view: &&View| {
            let others = view.at.strides.iter().enumerate().filter(|(other, _)| *other != axis);
            view.at.strides[axis] == Dim::ONE
                && others.map(|(_, stride)| stride).chain([&view.at.offset]).all(|size| fills(size, words))
        };
        let order = moved_last(a.shape.len(), axis);
        let view = narrow.as_view().filter(aligned).cloned().unwrap_or_else(|| self.copy_in(&narrow, &order));
        Some((words, Formula::load(view, &a.shape)))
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
        let right = if self == Words::Bf16Pairs { Formula::apply(Op::Bitcast, DType::F32, &[&right]) } else { right };
        (Formula::load(View { dtype: right.dtype(), at, ..*view }, &shape), right)
    }
}
