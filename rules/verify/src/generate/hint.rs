//! What a node would like of an operand.
//!
//! Dtypes follow from the op's signature and are binding. Shapes are hints, which make well-typed samples likely; a
//! full walk ignores them, and an op that has none here is served by chance and repair.

use rulec_dsl::ast::{Arity, Expr, ExprKind, OpItem};
use rulec_dsl::{DTypeClass, Trait};
use rulec_ir::{Attr, Name};

use super::Generator;
use super::call::Call;
use super::family::{Family, counts_new_axes};
use super::want::{Outline, Want, outline};
use crate::vocabulary::{converts, dtype_word as word};

/// The name of a declared size, or of a run of them, and whether it is a run.
fn extent_name(extent: &Expr) -> (Option<Name>, bool) {
    match &extent.kind {
        ExprKind::Spread(inner) => (inner.as_name(), true),
        _ => (extent.as_name(), false),
    }
}

impl Generator<'_> {
    /// For the next operand of `call`, whose result is wanted as `result`.
    pub(super) fn operand_want(&mut self, call: &Call, position: usize, result: &Want) -> Option<Want> {
        let (op, param): (&OpItem, _) = (call.op, call.op.operand_at(position)?);
        let stores = op.has_trait(Trait::Movement) || op.has_trait(Trait::Dequantizing) || converts(op);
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
        want.constant |= call.is(Family::Counting);
        want.hint = match self.operand_shape(call, 0) {
            _ if call.is(Family::Counting) => Some(vec![]),
            Some(first) if position > 0 => self.later_hint(call, position, &first, &mut want.broadcasts),
            _ => self.first_hint(call, result),
        };
        if let Some(mut sizes) = self.declared_sizes(call, position, want.hint.as_ref().map(Vec::len)) {
            let hint = want.hint.take().filter(|hint| hint.len() == sizes.len());
            sizes.iter_mut().zip(hint.into_iter().flatten()).for_each(|(size, hint)| *size = size.or(hint));
            want.hint = Some(sizes);
        }
        Some(want)
    }

    pub(super) fn operand_shape(&self, call: &Call, position: usize) -> Option<Vec<usize>> {
        self.shape((*call.operands.get(position)?)?)
    }

    /// The shape that the signature gives an operand, as far as the earlier ones settle it. `None` if that leaves its
    /// rank open, and no `rank` is proposed.
    pub(super) fn declared_sizes(&self, call: &Call, position: usize, rank: Option<usize>) -> Option<Outline> {
        let extents = |position: usize| call.op.operand_at(position)?.ty.as_ref()?.shape.as_ref();
        let sizes_named = |wanted: Name| {
            (0..position).find_map(|earlier| {
                let (extents, shape) = (extents(earlier)?, self.operand_shape(call, earlier)?);
                let run = (shape.len() + 1).checked_sub(extents.len())?;
                let length = |extent: &Expr| if extent_name(extent).1 { run } else { 1 };
                let at = extents.iter().position(|extent| extent_name(extent).0 == Some(wanted))?;
                let start: usize = extents[..at].iter().map(length).sum();
                shape.get(start..start + length(&extents[at])).map(outline)
            })
        };
        let sizes = |extent: &Expr| match (extent_name(extent), &extent.kind) {
            ((name, true), _) => {
                let open = || Some(vec![None; (rank? + 1).saturating_sub(extents(position)?.len())]);
                name.and_then(sizes_named).or_else(open)
            }
            (_, ExprKind::Int(size)) => Some(vec![usize::try_from(*size).ok()]),
            ((name, false), _) => name.and_then(sizes_named).or(Some(vec![None])),
        };
        Some(extents(position)?.iter().map(sizes).collect::<Option<Vec<_>>>()?.concat())
    }

    pub(super) fn first_hint(&mut self, call: &Call, result: &Want) -> Option<Outline> {
        let shape = result.shape();
        let axes = |name: &str, rank: usize| -> Option<Vec<usize>> {
            let from_start = |axis: &Attr| Some(axis.as_int()?.checked_rem_euclid(rank as i64)? as usize);
            call.settings.get(name)?.as_list()?.iter().map(from_start).collect()
        };
        // A reduction with no setting for its axes pools a whole image.
        let pools_all = call.op.has_trait(Trait::Reduction) && call.op.valued_params().next().is_none();
        match call.family() {
            family if pools_all || matches!(family, Family::Convolving | Family::Pooling) => {
                Some(vec![None; self.choices.any("image rank", if self.theme.rank > 4 { 5..=5 } else { 3..=4 })?])
            }
            Family::Multiplying if call.param("transA").is_some() => Some(vec![None; 2]),
            Family::Multiplying => {
                let mut shape = shape?;
                *shape.last_mut()? = None;
                Some(shape)
            }
            Family::Contracting => shape.map(|mut sizes| {
                sizes.last_mut().into_iter().for_each(|depth| *depth = None);
                sizes
            }),
            Family::Attending => {
                Some(vec![None; if call.param("num_heads").is_some_and(|own| own.is_required()) { 3 } else { 4 }])
            }
            Family::Permuting if let Some(perm) = call.settings.get("perm").and_then(Attr::as_list) => {
                let (perm, shape) = (axes("perm", perm.len())?, shape.filter(|shape| shape.len() == perm.len()));
                let size = |axis| shape.as_ref()?[perm.iter().position(|&own| own == axis)?];
                Some((0..perm.len()).map(size).collect())
            }
            Family::Reshaping if call.param("axes").is_some_and(counts_new_axes) => {
                let shape = shape?;
                let added = axes("axes", shape.len()).unwrap_or_else(|| vec![0]);
                Some((0..shape.len()).filter(|axis| !added.contains(axis)).map(|axis| shape[axis]).collect())
            }
            Family::Joining if let Some(axis) = call.int("axis") => {
                let mut shape = shape?;
                let axis = axis.checked_rem_euclid(shape.len() as i64)? as usize;
                shape[axis] = shape[axis].map(|size| size.div_ceil(2));
                Some(shape)
            }
            _ => shape,
        }
    }

    fn later_hint(&mut self, call: &Call, position: usize, first: &[usize], broadcasts: &mut bool) -> Option<Outline> {
        let (mut like, param) = (outline(first), call.op.operand_at(position)?);
        let axis = || Some(call.int("axis").unwrap_or(-1).checked_rem_euclid(first.len() as i64)? as usize);
        Some(match call.family() {
            _ if call.is_quantisation(position) => self.quantisation_hint(call, position, first)?,
            Family::Joining => {
                like[axis()?] = like[axis()?].filter(|_| self.choices.flag("equal parts", 40));
                like
            }
            Family::Multiplying => self.product_hint(call, position, first, broadcasts)?,
            Family::Contracting => {
                let (depth, batch) = (like.pop()?, first.len().saturating_sub(2));
                like.truncate(self.choices.weighted("batch", [(batch, 3), (0, 1)])?);
                like.extend(if self.choices.flag("turned", 50) { [None, depth] } else { [depth, None] });
                like
            }
            _ if call.param("groups").is_some() && call.param("strides").is_some() => {
                self.convolution_hint(call, position, first)?
            }
            Family::Convolving => self.convolution_hint(call, position, first)?,
            Family::Normalizing if call.param("axis").is_none() => vec![Some(first.get(1).copied().unwrap_or(1))],
            Family::Normalizing => {
                *broadcasts = true;
                like.split_off(axis()?)
            }
            Family::Attending if position == 2 => outline(&self.operand_shape(call, 1)?),
            // A table of angles, or a mask.
            Family::Attending if !call.op.has_trait(Trait::Costly) => {
                vec![*like.first()?, *like.get(2)?, first.last().map(|size| size / 2)]
            }
            Family::Attending if position > 2 => {
                let length = |shape: &[usize]| shape.iter().rev().nth(1).copied();
                vec![length(first), length(&self.operand_shape(call, 1)?)]
            }
            // Positions.
            _ if call.op.has_trait(Trait::Movement) && word(param) != word(&call.op.operands[0]) => return None,
            // A bound, a rate or a value to fill with, or else a mask.
            _ if param.arity == Arity::Optional => {
                *broadcasts = call.op.has_trait(Trait::Costly) && self.choices.flag("mask", 40);
                if *broadcasts { like } else { vec![] }
            }
            _ => {
                *broadcasts = call.op.has_trait(Trait::Elementwise);
                like
            }
        })
    }

    /// One number, or one for each channel of the codes. A zero point has the shape of its scale.
    fn quantisation_hint(&mut self, call: &Call, position: usize, first: &[usize]) -> Option<Outline> {
        let name = |position: usize| call.op.operands[position].name.name;
        if name(position).contains("zero") && name(position - 1).ends_with("scale") {
            return Some(outline(&self.operand_shape(call, position - 1)?));
        }
        let factor = call.second_factor();
        let weights = self.operand_shape(call, factor).filter(|_| name(position).starts_with(name(factor).as_str()));
        let channels = match (call.family(), weights) {
            (Family::Multiplying, Some(weights)) => weights.last().copied(),
            (Family::Convolving, Some(weights)) => weights.first().copied(),
            _ if call.param("axis").is_none() => None,
            _ => call.int("axis").unwrap_or(1).checked_rem_euclid(first.len() as i64).map(|axis| first[axis as usize]),
        };
        Some(if channels.is_some() && self.choices.flag("per axis", 50) { vec![channels] } else { vec![] })
    }

    fn product_hint(
        &mut self,
        call: &Call,
        position: usize,
        first: &[usize],
        broadcasts: &mut bool,
    ) -> Option<Outline> {
        let (like, rank) = (outline(first), first.len());
        if position != call.second_factor() {
            *broadcasts = true;
            let columns = self.operand_shape(call, 1)?.get(1 - call.bit("transB")).copied();
            return Some(vec![like[call.bit("transA").min(rank.checked_sub(1)?)], columns]);
        }
        if call.param("transA").is_some() {
            let mut shape = vec![None; 2];
            shape[call.bit("transB")] = like[rank.checked_sub(1 + call.bit("transA"))?];
            return Some(shape);
        }
        let batch = self.choices.weighted("batch", [(rank.saturating_sub(2), 3), (0, 2), (rank / 3, 1)])?;
        let columns = if self.choices.flag("vector", 8) { &[][..] } else { &[None] };
        Some([&like[rank.saturating_sub(2 + batch)..][..batch], &[*like.last()?], columns].concat())
    }

    fn convolution_hint(&mut self, call: &Call, position: usize, first: &[usize]) -> Option<Outline> {
        let group = call.int("group").or(call.int("groups")).unwrap_or(1).max(1) as usize;
        let is_transposed = call.param("output_padding").is_some();
        if position != call.second_factor() {
            let weights = self.operand_shape(call, call.second_factor())?;
            let filters = if is_transposed { weights.get(1)? * group } else { *weights.first()? };
            return Some(vec![Some(filters)]);
        }
        let (channels, filters) = (*first.get(1)?, self.choices.any("filters", 1..5)?);
        let head = if is_transposed { [channels, filters] } else { [filters * group, channels / group] };
        let window = first[2..].iter().map(|&size| self.choices.any("window", 1..=size.clamp(1, 3)));
        Some(head.map(Some).into_iter().chain(window).collect())
    }
}
