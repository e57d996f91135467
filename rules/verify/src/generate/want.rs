//! What a node would like of an operand.
//!
//! Dtypes follow from the op's signature and are binding. Shapes are hints, which make well-typed samples likely; a
//! full walk ignores them, and an op that has none here is served by chance and repair.

use rulec_dsl::DTypeClass;
use rulec_dsl::ast::{ExprKind, OpItem, Param};
use rulec_ir::{Attr, DType};

use super::Generator;
use super::node::Call;

/// A shape in which some sizes are open.
pub type Outline = Vec<Option<usize>>;

#[derive(Clone)]
pub struct Want {
    /// A bit for each dtype that would do.
    pub dtypes: u64,
    /// Whether it is only moved or cast, which is all that formats such as `f8e8m0` and `i4` are for.
    pub only_stored: bool,
    pub constant: bool,
    /// What an annotation says.
    pub demanded: Option<Outline>,
    pub hint: Option<Outline>,
    /// Whether a shape that broadcasts with the hint is as good.
    pub broadcasts: bool,
    /// In a full walk: whether it must have elements, shapes that it must broadcast with, and one to broadcast to.
    pub filled: bool,
    pub beside: Vec<Vec<usize>>,
    pub within: Option<Vec<usize>>,
    /// In a full walk, whether its element gives the result a size, so that a leaf must be a number.
    pub is_size: bool,
}

pub fn outline(shape: &[usize]) -> Outline {
    shape.iter().copied().map(Some).collect()
}

impl Want {
    pub fn any() -> Want {
        Want {
            dtypes: u64::MAX,
            only_stored: true,
            constant: false,
            demanded: None,
            hint: None,
            broadcasts: false,
            filled: false,
            beside: vec![],
            within: None,
            is_size: false,
        }
    }

    /// For the next term of a sum or product.
    pub fn beside(dtype: DType, shape: &[usize]) -> Want {
        Want { dtypes: 1 << dtype as u32, hint: Some(outline(shape)), broadcasts: true, ..Want::any() }
    }

    pub fn admits(&self, dtype: DType) -> bool {
        self.dtypes & (1 << dtype as u32) != 0
    }

    pub fn keep(&mut self, test: impl Fn(DType) -> bool) {
        DType::ALL.iter().filter(|dtype| !test(**dtype)).for_each(|dtype| self.dtypes &= !(1 << *dtype as u32));
    }

    /// The demanded sizes, filled in from the hint.
    pub fn shape(&self) -> Option<Outline> {
        let Some(mut sizes) = self.demanded.clone() else { return self.hint.clone() };
        for (size, hint) in sizes.iter_mut().rev().zip(self.hint.iter().flatten().rev()) {
            *size = size.or(*hint);
        }
        Some(sizes)
    }
}

/// The rank that a signature fixes.
pub fn declared_rank(param: &Param) -> Option<usize> {
    let extents = param.ty.as_ref()?.shape.as_ref()?;
    extents.iter().all(|extent| !matches!(extent.kind, ExprKind::Spread(_))).then_some(extents.len())
}

fn word(param: &Param) -> Option<rulec_ir::Name> {
    param.ty.as_ref().filter(|ty| ty.container.is_none())?.word()
}

impl Generator<'_> {
    /// For the next operand of `call`, whose result is wanted as `result`.
    pub(super) fn operand_want(&mut self, call: &Call, position: usize, result: &Want) -> Option<Want> {
        let (op, param): (&OpItem, _) = (call.op, call.op.operand_at(position)?);
        let stores = op.has_trait("movement") || matches!(call.short_name(), "Cast" | "CastLike" | "DequantizeLinear");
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
                Some(vec![None; self.choices.any("image rank", [3, 4])?])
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
                *broadcasts = call.op.has_trait("elementwise");
                like
            }
        })
    }
}
