//! What a node would like of an operand.
//!
//! Dtypes follow from the op's signature and are binding. Shapes are hints, which make well-typed samples likely; a
//! full walk ignores them, and an op that has none here is served by chance and repair.

use rulec_dsl::ast::{OpItem, Param};
use rulec_dsl::{DTypeClass, Trait};
use rulec_ir::Attr;

use super::Generator;
use super::call::Call;
use super::want::{Outline, Want, declared_rank, outline};

fn word(param: &Param) -> Option<rulec_ir::Name> {
    param.ty.as_ref().filter(|ty| ty.container.is_none())?.word()
}

impl Generator<'_> {
    /// For the next operand of `call`, whose result is wanted as `result`.
    pub(super) fn operand_want(&mut self, call: &Call, position: usize, result: &Want) -> Option<Want> {
        let (op, param): (&OpItem, _) = (call.op, call.op.operand_at(position)?);
        let stores =
            op.has_trait(Trait::Movement) || matches!(call.short_name(), "Cast" | "CastLike" | "DequantizeLinear");
        let only_stored = stores && result.only_stored;
        let mut want = Want { constant: result.constant, only_stored, ..Want::any() };
        if let Some(own) = word(param) {
            if let Some(class) = DTypeClass::named(&own) {
                want.keep(|dtype| class.contains(dtype));
            } else {
                if op.results.len() == 1 && op.results[0].0.word() == Some(own) {
                    want.dtypes = result.dtypes;
                }
                let mut earlier = call.operands.iter().enumerate();
                let same =
                    earlier.find_map(|(at, value)| value.filter(|_| op.operand_at(at).and_then(word) == Some(own)));
                let same = same.and_then(|value| self.dtype(value));
                want.keep(|dtype| same.is_none_or(|same| same == dtype) && op.admits(own, dtype));
            }
        }
        if self.choices.exhausts() {
            return self.demand(call, position, result, &mut want).map(|()| want);
        }
        want.constant |= call.is("Range");
        want.hint = match self.operand_shape(call, 0) {
            _ if call.is("Range") => Some(vec![]),
            Some(first) if position > 0 => self.later_hint(call, position, &first, &mut want.broadcasts),
            _ => self.first_hint(call, result),
        };
        if let Some(rank) = declared_rank(param).filter(|rank| want.hint.as_ref().is_none_or(|own| own.len() != *rank))
        {
            want.hint = Some(vec![None; rank]);
        }
        Some(want)
    }

    pub(super) fn operand_shape(&self, call: &Call, position: usize) -> Option<Vec<usize>> {
        self.shape((*call.operands.get(position)?)?)
    }

    pub(super) fn first_hint(&mut self, call: &Call, result: &Want) -> Option<Outline> {
        let shape = result.shape();
        let axes = |name: &str, rank: usize| -> Option<Vec<usize>> {
            let from_start = |axis: &Attr| Some(axis.as_int()?.checked_rem_euclid(rank as i64)? as usize);
            call.settings.get(name)?.as_list()?.iter().map(from_start).collect()
        };
        match call.short_name() {
            "Conv" | "ConvTranspose" | "MaxPool" | "AveragePool" | "GlobalAveragePool" | "GlobalMaxPool" => {
                Some(vec![None; self.choices.any("image rank", if self.theme.rank > 4 { 5..=5 } else { 3..=4 })?])
            }
            "Gemm" => Some(vec![None; 2]),
            "Attention" | "RotaryEmbedding" => Some(vec![None; 4]),
            "Transpose" if let Some(perm) = call.settings.get("perm").and_then(Attr::as_list) => {
                let (perm, shape) = (axes("perm", perm.len())?, shape.filter(|shape| shape.len() == perm.len()));
                let size = |axis| shape.as_ref()?[perm.iter().position(|&own| own == axis)?];
                Some((0..perm.len()).map(size).collect())
            }
            "Unsqueeze" => {
                let shape = shape?;
                let added = axes("axes", shape.len()).unwrap_or_else(|| vec![0]);
                Some((0..shape.len()).filter(|axis| !added.contains(axis)).map(|axis| shape[axis]).collect())
            }
            "Concat" if let Some(axis) = call.int("axis") => {
                let mut shape = shape?;
                let axis = axis.checked_rem_euclid(shape.len() as i64)? as usize;
                shape[axis] = shape[axis].map(|size| size.div_ceil(2));
                Some(shape)
            }
            "MatMul" | "MatMulInteger" => {
                let mut shape = shape?;
                *shape.last_mut()? = None;
                Some(shape)
            }
            _ => shape,
        }
    }

    fn later_hint(&mut self, call: &Call, position: usize, first: &[usize], broadcasts: &mut bool) -> Option<Outline> {
        let (mut like, rank) = (outline(first), first.len());
        let second = self.operand_shape(call, 1);
        let group = call.int("group").unwrap_or(1).max(1) as usize;
        let axis = || Some(call.int("axis").unwrap_or(-1).checked_rem_euclid(rank as i64)? as usize);
        let transposed = |name| usize::from(call.int(name).unwrap_or(0) != 0);
        Some(match (call.short_name(), position) {
            ("Concat", _) => {
                like[axis()?] = like[axis()?].filter(|_| self.choices.flag("equal parts", 40));
                like
            }
            ("MatMul" | "MatMulInteger", 1) => {
                let batch = self.choices.weighted("batch", [(rank.saturating_sub(2), 3), (0, 2), (rank / 3, 1)])?;
                let columns = if self.choices.flag("vector", 8) { &[][..] } else { &[None] };
                [&like[rank.saturating_sub(2 + batch)..][..batch], &[*like.last()?], columns].concat()
            }
            ("Gemm", 1) => {
                let mut shape = vec![None; 2];
                shape[transposed("transB")] = like[rank.checked_sub(1 + transposed("transA"))?];
                shape
            }
            ("Gemm", _) => {
                *broadcasts = true;
                vec![
                    like[transposed("transA").min(rank.checked_sub(1)?)],
                    second?.get(1 - transposed("transB")).copied(),
                ]
            }
            ("Conv" | "ConvTranspose", 1) => {
                let (channels, filters) = (*first.get(1)?, self.choices.any("filters", 1..4)?);
                let head = if call.is("Conv") { [filters * group, channels / group] } else { [channels, filters] };
                let window = first[2..].iter().map(|&size| self.choices.any("window", 1..=size.clamp(1, 3)));
                head.map(Some).into_iter().chain(window).collect()
            }
            ("Conv", _) => vec![second?.first().copied()],
            ("ConvTranspose", _) => vec![second?.get(1).map(|filters| filters * group)],
            ("BatchNormalization" | "InstanceNormalization", _) => vec![Some(first.get(1).copied().unwrap_or(1))],
            ("LayerNormalization" | "RMSNormalization", _) => {
                *broadcasts = true;
                like.split_off(axis()?)
            }
            ("QuantizeLinear" | "DequantizeLinear", 1) => match axis() {
                Some(axis) if self.choices.flag("per axis", 50) => vec![like[axis]],
                _ => vec![],
            },
            ("QuantizeLinear" | "DequantizeLinear", 2) => outline(&second?),
            ("Clip" | "Pad" | "Dropout" | "MatMulInteger", _) => vec![],
            ("Gather" | "GatherND", _) => return None,
            ("Attention", 2) => outline(&second?),
            ("Attention", 3) => vec![*like.get(2)?, second?.get(2).copied()],
            ("RotaryEmbedding", 1) => vec![*like.first()?, *like.get(2)?, first.last().map(|size| size / 2)],
            ("RotaryEmbedding", 2) => outline(&second?),
            _ => {
                *broadcasts = call.op.has_trait(Trait::Elementwise);
                like
            }
        })
    }
}
