//! `core.attention` as one stage, which never stores the scores.
//!
//! Its parts are those of two products with a softmax between them:
//!
//! ```text
//! scores   q · kᵀ
//! logits   the epilogue of `scores`: select(shown, cap · tanh(scores · factor) + bias, fill)
//! mix      weights · v, whose epilogue is the stage's own
//! ```
//!
//! Where a device has no room for a head, they are three stages.

use rulec_ir::{Binary, Compare, DType, Dim, Dot, Unary};

use super::epilogue::attach;
use super::{Affine, Attention, Formula, Fusion, Kind, Op, Product, Stage, View};

/// The operands after the values, each over `[rows.., keys]`.
struct Shaping {
    factor: Option<Formula>,
    cap: Option<Formula>,
    bias: Option<Formula>,
    shown: Option<[Formula; 2]>,
    /// The first key that a query sees, and the one after its last.
    range: Option<[Formula; 2]>,
}

fn number(value: f32, shape: &[Dim]) -> Formula {
    Formula::leaf(Op::Literal(value.to_bits().into()), DType::F32, shape)
}

fn select(condition: &Formula, then: &Formula, otherwise: &Formula) -> Formula {
    Formula::apply(Op::Select, then.dtype(), &[condition, then, otherwise])
}

fn compared(op: Compare, a: &Formula, b: &Formula) -> Formula {
    Formula::apply(Op::Compare(op), DType::Bool, &[a, b])
}

impl Shaping {
    /// It takes no account of the range.
    fn logits(&self, scores: Formula) -> Formula {
        let scaled = self.factor.iter().fold(scores, |x, factor| x.binary(Binary::Mul, factor));
        let tanh = |x: &Formula| Formula::apply(Op::Unary(Unary::Tanh), DType::F32, &[x]);
        let capped = self.cap.iter().fold(scaled, |x, cap| tanh(&x).binary(Binary::Mul, cap));
        let add = |x: Formula, bias: &Formula| x.cast(bias.dtype()).binary(Binary::Add, bias).cast(DType::F32);
        let biased = self.bias.iter().fold(capped, add);
        self.shown.iter().fold(biased, |x, [shown, fill]| select(shown, &x, fill))
    }

    fn logits_in_range(&self, scores: Formula) -> Formula {
        let logits = self.logits(scores);
        let Some([first, end]) = &self.range else { return logits };
        let mut along_keys = Affine::uniform(Dim::ZERO, logits.shape.len());
        along_keys.strides[logits.shape.len() - 1] = Dim::ONE;
        let key = Formula::leaf(Op::Position(along_keys), DType::I64, &logits.shape);
        let inside = compared(Compare::Le, first, &key).binary(Binary::And, &compared(Compare::Lt, &key, end));
        select(&inside, &logits, &number(f32::NEG_INFINITY, &logits.shape))
    }
}

/// The product, within each matrix of a batch of `rank` axes, of the left operand's last axis with `axis` of the right.
fn by_matrix(rank: usize, axis: usize) -> Dot {
    let batch = Vec::from_iter(0..rank);
    Dot { batch_a: batch.clone(), batch_b: batch, sum_a: vec![rank + 1], sum_b: vec![rank + axis] }
}

impl Fusion {
    pub(super) fn attention(
        &mut self,
        operands: &[Option<&Formula>],
        rows: &[Dim],
        zeroes_nan: bool,
        shape: &[Dim],
    ) -> Formula {
        let [q, k, v] = [0, 1, 2].map(|at| operands[at].expect("a supported attention has these"));
        let (rank, keys) = (q.shape.len() - 2, &k.shape[q.shape.len() - 2..q.shape.len() - 1]);
        let (square, space) = ([&q.shape[..=rank], keys].concat(), [rows, keys].concat());
        let shaping = self.shaping(&operands[3..], &space);
        let scores = self.contraction(&by_matrix(rank, 1), q, k, &square);
        if let Some(attention) = self.joined(&scores, &shaping, v, [&square, &space, shape]) {
            let result = self.product(attention.mix.clone(), shape);
            let stage = self.stages.last_mut().expect("the product is a stage");
            stage.kind = Kind::Attention(Box::new(Attention { zeroes_nan, ..attention }));
            return result;
        }
        let logits = shaping.logits_in_range(self.product(scores, &space));
        let mut weights = self.normalise(Kind::Softmax, &logits);
        if zeroes_nan {
            weights = select(&compared(Compare::Eq, &weights, &weights), &weights, &number(0.0, &space));
        }
        let weights = self.reshape(&weights, &square);
        self.dot(&by_matrix(rank, 0), &weights, v, shape)
    }

    fn shaping(&mut self, operands: &[Option<&Formula>], space: &[Dim]) -> Shaping {
        let spread = |at: usize| Some(self.broadcast((*operands.get(at)?)?, space));
        let [factor, cap, bias, shown, fill, first, end] = std::array::from_fn(spread);
        let both = |a: Option<Formula>, b: Option<Formula>| Some([a?, b?]);
        Shaping { factor, cap, bias, shown: both(shown, fill), range: both(first, end) }
    }

    /// `square` is the shape of the scores, and `space` that of the logits.
    fn joined(
        &mut self,
        scores: &Product,
        shaping: &Shaping,
        values: &Formula,
        [square, space, shape]: [&[Dim]; 3],
    ) -> Option<Attention> {
        let is_head = |size: &Dim| size.as_usize().is_some_and(|size| size <= self.abilities.widest_head);
        let dtype = scores.left.dtype;
        let is_multiplied_alike = dtype == DType::F32 || self.factors(values, values).0.dtype() == dtype;
        (is_head(&scores.steps()) && is_head(&shape[shape.len() - 1]) && is_multiplied_alike).then_some(())?;

        // No stage writes it. It stands for the scores, and then for the weights.
        let place = self.allocate(DType::F32, space);
        let (given, skips) = (Formula::load(place.clone(), space), self.abilities.skips_keys);
        let formula = if skips { shaping.logits(given) } else { shaping.logits_in_range(given) };
        let map = Stage { kind: Kind::Map, formula, target: place.clone(), guard: None };
        let (scores, Stage { formula: logits, .. }) = attach(scores, &map, &place)?;

        let weights = Formula::load(View { dtype, at: Affine::dense(square), ..place }, square);
        let mix = self.contraction(&by_matrix(square.len() - 2, 0), &weights, values, shape);
        let by_query = |bound: &Formula| bound.pick(0..space.len() - 1);
        let range = shaping.range.as_ref().filter(|_| skips).map(|range| range.each_ref().map(by_query));
        (mix.batch == scores.batch).then_some(Attention { scores, logits, range, zeroes_nan: false, mix })
    }
}
