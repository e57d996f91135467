//! What attention makes of a warp's scores before the softmax, such as a scale and a mask, and whether that hides them.

use itertools::{Itertools, iproduct};
use rulec_ir::{Binary, DType, Dim, Unary};

use super::engine::{PATCH_COLUMNS, group_and_member};
use super::epilogue::result_point;
use crate::fuse::{Attention, Formula, Op};
use crate::kernel::{Loaded, Point, Val, widen};

/// This thread's logits of 16 queries and some keys, in the order of an engine's results.
pub struct Logits<'k, 'a> {
    formula: &'a Formula,
    vectors: Vec<Vector<'k>>,
}

/// One or two neighbouring keys of a query. Past the last query or key, the point is that of the last.
struct Vector<'k> {
    point: Point<'k>,
    loaded: Loaded<'k>,
    /// Which of the thread's two queries it is of.
    query: usize,
    is_key: Val<'k>,
}

/// What a term has made of the score.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scored {
    Not,
    /// It is 0 where the score is.
    Scaled,
    /// Something else has been added to it, or may have replaced it.
    Masked,
}

/// What a masked logit is below, if the formula masks its scores in a way that shows at a score of 0: it scales or caps
/// them, and then only adds to them once or replaces them. No score short of overflowing makes up for so much.
fn masking_bound(formula: &Formula) -> Option<f64> {
    let (mut states, mut in_halves): (Vec<Scored>, bool) = (vec![], false);
    for term in formula.terms() {
        let carriers = term.operands.iter().enumerate().map(|(place, &operand)| (place, states[operand]));
        let state = match (&term.op, &carriers.filter(|(_, state)| *state != Scored::Not).collect_vec()[..]) {
            (Op::Given, _) => Scored::Scaled,
            (_, []) => Scored::Not,
            (Op::Cast, &[(_, state)]) => state,
            (Op::Unary(Unary::Tanh) | Op::Binary(Binary::Mul), [(_, Scored::Scaled)])
            | (Op::Binary(Binary::Div), [(0, Scored::Scaled)]) => Scored::Scaled,
            (Op::Binary(Binary::Add), [(_, Scored::Scaled)])
            | (Op::Binary(Binary::Sub), [(0, Scored::Scaled)])
            | (Op::Select, [(1 | 2, _)]) => Scored::Masked,
            _ => return None,
        };
        in_halves |= state != Scored::Not && term.dtype == DType::F16;
        states.push(state);
    }
    (states.last() == Some(&Scored::Masked)).then_some(if in_halves { -65_000.0 } else { -1e30 })
}

impl<'k, 'a> Logits<'k, 'a> {
    /// Starts to read what they need. `corner` is the head, and the warp's first query and key. It has `keys`
    /// of a `strip`.
    pub fn request(
        Attention { scores, logits, .. }: &'a Attention,
        corner: [Val<'k>; 3],
        [keys, strip]: [usize; 2],
    ) -> Logits<'k, 'a> {
        let (k, (group, member)) = (corner[0].k, group_and_member(corner[0].k));
        let is_even = |size: &Dim| size.exact_div(&2usize.into()).is_some();
        let lanes = if logits.shape.last().is_some_and(is_even) { 2 } else { 1 };
        let (last_query, last_key) = (k.dim(&scores.row_count()) - 1, k.dim(&scores.columns) - lanes);
        let is_whole = scores.columns.as_usize().is_some_and(|count| count.is_multiple_of(strip));
        let places = iproduct!((0..keys).step_by(PATCH_COLUMNS), 0..2, (0..2).step_by(lanes));
        let vector = |(patch, query, next): (usize, usize, usize)| {
            let key = corner[2] + member * 2 + (patch + next);
            let is_key = if is_whole { k.bits(DType::Bool, 1) } else { !key.gt(last_key) };
            let at = [corner[0], (corner[1] + group + 8 * query).min(last_query), is_key.select(key, last_key)];
            let point = result_point(scores, &logits.shape, at, lanes);
            Vector { loaded: point.preload(logits), point, query, is_key }
        };
        Logits { formula: logits, vectors: places.map(vector).collect() }
    }

    /// As f32. What is no key gets no weight.
    fn evaluate(&self, vector: &Vector<'k>, scores: Val<'k>) -> Vec<Val<'k>> {
        let logits = widen(vector.point.complete(self.formula, &vector.loaded, Some(scores)), self.formula.dtype());
        let logits = logits.unless(!vector.is_key, f64::NEG_INFINITY);
        (0..vector.point.lanes().count).map(|lane| logits.lane(lane)).collect()
    }

    pub fn of(&self, scores: &[Val<'k>]) -> Vec<Val<'k>> {
        let scores = scores.chunks(scores.len() / self.vectors.len());
        self.vectors.iter().zip(scores).flat_map(|(vector, scores)| self.evaluate(vector, Val::join(scores))).collect()
    }

    /// Whether the mask leaves none of the warp's keys any weight, so that their scores are not needed.
    ///
    /// Exporters mask with minus infinity, or with the lowest finite number. The second hides a key only from a query
    /// that has met a key that is not masked, which its peak shows: otherwise all keys weigh the same.
    pub fn are_hidden(&self, peaks: [Val<'k>; 2]) -> Val<'k> {
        let k = peaks[0].k;
        let Some(masked) = masking_bound(self.formula) else { return k.bits(DType::Bool, 0) };
        let hidden_from = |query: usize| {
            let vectors = self.vectors.iter().filter(|vector| vector.query == query);
            let bare = vectors.flat_map(|vector| self.evaluate(vector, k.zero(DType::F32)));
            let greatest = bare.reduce(|a, b| a.max(b)).expect("a warp has keys");
            greatest.eq(f64::NEG_INFINITY) | (greatest.lt(masked) & peaks[query].gt(masked / 16.0))
        };
        (hidden_from(0) & hidden_from(1)).holds_across_warp()
    }
}
