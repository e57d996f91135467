//! Joins a product, a softmax of its rows and a product with those into one stage, which never stores the scores.

use rulec_ir::{Compare, DType, Dim, Unary};

use super::epilogue::is_row_major;
use super::{Abilities, Attention, Formula, Fusion, Kind, Op, Product, Right, Stage, View};

pub fn group(fusion: &mut Fusion) {
    let handed_on = fusion.handed_on();
    let (writers, abilities) = (vec![None; fusion.storage.len()], fusion.abilities);
    let mut chain = Chain { stages: vec![], writers, abilities };
    for mut stage in std::mem::take(&mut fusion.stages) {
        if let Some((attention, parts)) = chain.ending_in(&stage) {
            parts.into_iter().for_each(|part| chain.stages[part] = None);
            stage.kind = Kind::Attention(Box::new(attention));
        }
        if handed_on[stage.target.buffer.index()] && is_row_major(&stage) {
            chain.writers[stage.target.buffer.index()] = Some(chain.stages.len());
        }
        chain.stages.push(Some(stage));
    }
    fusion.stages = chain.stages.into_iter().flatten().collect();
}

/// The stages so far, and the one that writes each row-major buffer with a single reader.
struct Chain {
    stages: Vec<Option<Stage>>,
    writers: Vec<Option<usize>>,
    abilities: Abilities,
}

impl Chain {
    /// The stage whose results `view` reads, all and in order.
    fn source(&self, view: &View, shape: &[Dim]) -> Option<(usize, &Stage)> {
        let position = self.writers[view.buffer.index()]?;
        let stage = self.stages[position].as_ref()?;
        let in_order = view.at.counting_order(shape).is_some_and(|order| order.is_sorted());
        (in_order && stage.formula.count() == Dim::product(shape)).then_some((position, stage))
    }

    /// Without a last cast between f32 and a half float that the device multiplies.
    fn uncast(&self, formula: &Formula) -> Formula {
        let is_half = |x: &Formula| self.abilities.halves.contains(&x.dtype());
        let between = |a: &Formula, b: &Formula| is_half(a) && b.dtype() == DType::F32;
        let inner = formula.before_cast().filter(|inner| between(inner, formula) || between(formula, inner));
        inner.unwrap_or_else(|| formula.clone())
    }

    /// The attention that `last` completes, and the positions of its earlier stages.
    fn ending_in(&self, last: &Stage) -> Option<(Attention, Vec<usize>)> {
        let mix = plain_product(last)?;
        let (position, mut softmax) = self.source(&mix.left, &mix.left_shape())?;
        let (mut parts, mut zeroes_nan) = (vec![position], false);
        if matches!(softmax.kind, Kind::Map) {
            let weights = self.uncast(&softmax.formula);
            zeroes_nan = !weights.is_leaf();
            let (position, source) =
                self.source(weights.as_view().or_else(|| zeroed_nan(&weights))?, &weights.shape)?;
            parts.push(position);
            softmax = source;
        }
        let (position, first) = self.source(self.uncast(&softmax.formula).as_view()?, &softmax.formula.shape)?;
        parts.push(position);
        let scores = plain_product(first)?;
        let is_head = |size: &Dim| size.as_usize().is_some_and(|size| (1..=self.abilities.widest_head).contains(&size));
        let fits = matches!(softmax.kind, Kind::Softmax)
            && softmax.formula.shape.last() == Some(&scores.columns)
            && softmax.formula.dtype() == DType::F32
            && scores.left.dtype == mix.left.dtype
            && (scores.row_count(), &scores.columns) == (mix.row_count(), &mix.depth[0])
            && Dim::product(&scores.batch) == Dim::product(&mix.batch)
            && is_head(&scores.depth[0])
            && is_head(&mix.columns);
        fits.then(|| {
            (Attention { scores: scores.clone(), logits: first.formula.clone(), zeroes_nan, mix: mix.clone() }, parts)
        })
    }
}

fn plain_product(stage: &Stage) -> Option<&Product> {
    let Kind::Product(product) = &stage.kind else { return None };
    let plain = matches!(product.right, Right::Matrix(_)) && product.depth.len() == 1;
    (plain && product.sum_dtype() == DType::F32).then_some(product)
}

/// The view `x`, if the formula is `if x is NaN { 0 } else { x }`.
fn zeroed_nan(formula: &Formula) -> Option<&View> {
    let view = formula.views().next()?;
    let (x, zero) =
        (Formula::load(view.clone(), &formula.shape), Formula::leaf(Op::Literal(0), view.dtype, &formula.shape));
    let is_number = Formula::apply(Op::Compare(Compare::Eq), DType::Bool, &[&x, &x]);
    let is_nan = Formula::apply(Op::Unary(Unary::Not), DType::Bool, &[&is_number]);
    let forms = [[&is_nan, &zero, &x], [&is_number, &x, &zero]];
    forms.iter().any(|operands| Formula::apply(Op::Select, view.dtype, operands) == *formula).then_some(view)
}
