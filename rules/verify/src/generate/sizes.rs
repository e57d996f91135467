//! Settings that are lists of sizes: targets, parts and repeats.

use rulec_dsl::Kind;
use rulec_dsl::ast::Param;
use rulec_ir::Tensor;

use super::Generator;
use super::call::Call;
use super::family::Family;
use super::want::{Outline, Want};
use super::windows::window_values;

fn signed(sizes: Vec<usize>) -> Vec<i64> {
    sizes.into_iter().map(|size| size as i64).collect()
}

/// The divisors of a number, from the least.
fn factors(number: usize) -> impl Iterator<Item = usize> {
    let small = (1..=number.isqrt()).filter(move |factor| number.is_multiple_of(*factor));
    let large = small.clone().rev().map(move |factor| number / factor).filter(move |factor| factor * factor != number);
    small.chain(large)
}

impl Generator<'_> {
    /// `shape` is that of the first operand.
    pub(super) fn sizes(&mut self, call: &Call, param: &Param, shape: &[usize], result: &Want) -> Option<Vec<i64>> {
        let (name, rank) = (param.name.name.as_str(), shape.len());
        match call.family() {
            Family::Reshaping => self.reshape_target(shape, result, param.by_value),
            Family::Broadcasting if call.op.operands.iter().all(|own| own.by_value) => {
                self.choose_shape(result, 10).map(signed)
            }
            Family::Broadcasting => self.expand_target(shape, result, param.by_value),
            Family::Splitting => {
                let axis = call.int("axis").unwrap_or(0).checked_rem_euclid(rank as i64)?;
                self.parts(shape[axis as usize])
            }
            Family::Repeating => self.repeats(rank),
            Family::Slicing => self.range_bounds(call, name, rank),
            Family::Padding => self.pads(call, rank),
            _ if name == "kernel_shape" && call.is(Family::Convolving) => {
                Some(signed(self.operand_shape(call, call.second_factor())?.get(2..)?.to_vec()))
            }
            _ if window_values(call, name).is_some() => self.window(call, name, rank),
            // Such as the shape of the rows, for an op that works on rows.
            _ if Kind::of(param) == Kind::Dims
                && param.is_required()
                && !param.by_value
                && !self.choices.sometimes("other sizes", 25) =>
            {
                self.limit(|| format!("`{name}` as the first operand's shape, with or without its last size"));
                Some(signed(
                    shape[..self.choices.weighted("count", [(rank.saturating_sub(1), 3), (rank, 1)])?].to_vec(),
                ))
            }
            _ => {
                self.unbounded()?;
                let space = rank.saturating_sub(2);
                let length = self.choices.any("count", [rank, 1, 2, space, 2 * rank, 0])?;
                (0..length).map(|_| self.integer()).collect()
            }
        }
    }

    fn repeats(&mut self, rank: usize) -> Option<Vec<i64>> {
        let most = self.walk.parts;
        self.limit(|| format!("up to {most} repeats"));
        let counts = (1..=most).zip([12, 4].into_iter().chain(std::iter::repeat(2))).chain([(0, 1)]);
        let counts = self.walk.aim.counts(&self.problem.vocabulary).unwrap_or_else(|| counts.collect());
        (0..rank).map(|_| self.choices.weighted("repeat", counts.iter().copied())).collect::<Option<_>>().map(signed)
    }

    fn parts(&mut self, mut left: usize) -> Option<Vec<i64>> {
        let most = self.walk.parts;
        self.limit(|| format!("up to {most} parts, with their sizes given"));
        let usual = (1..=most).map(|count| (count, if count == 2 { 6 } else { 2 }));
        let count = self.aimed_count("parts", 1).or_else(|| self.choices.weighted("parts", usual))?;
        if left.is_multiple_of(count) && count > 2 && self.choices.sometimes("equal parts", 40) {
            return Some(signed(vec![left / count; count]));
        }
        let mut parts = vec![];
        for later in (1..count).rev() {
            // Each of the later parts should have room for an element.
            let weight = |size| if size == 0 || size + later > left { 1 } else { 6 };
            let sizes = (0..=left).step_by(1 + left / 64).map(|size| (size, weight(size)));
            let size = self.choices.weighted("part", sizes)?;
            parts.push(size);
            left -= size;
        }
        parts.push(left);
        Some(signed(parts))
    }

    /// With `may_abbreviate`, a 1 may keep a size.
    fn expand_target(&mut self, shape: &[usize], result: &Want, may_abbreviate: bool) -> Option<Vec<i64>> {
        let most = self.walk.sizes.1;
        self.limit(|| format!("broadcasts to sizes up to {most}"));
        let wanted = result.shape().filter(|_| !self.choices.exhausts() && !self.choices.flag("unlike", 15));
        let wanted: Outline = match wanted {
            Some(wanted) => wanted,
            None if self.choices.sometimes("same rank", 50) => vec![None; shape.len()],
            None => vec![None; self.rank()?],
        };
        let mut own = shape.iter().rev();
        let target = wanted.iter().rev().map(|wanted| match own.next() {
            Some(&size) if size != 1 => self.choices.weighted("kept", [(size, 3), (1, u32::from(may_abbreviate))]),
            _ => wanted.or_else(|| self.size()).filter(|&size| size != 0 || !result.filled),
        });
        let mut target = target.collect::<Option<Vec<_>>>()?;
        target.reverse();
        Some(signed(target))
    }

    /// With `may_abbreviate`, a 0 may copy a size and a -1 may stand for what is left.
    fn reshape_target(&mut self, shape: &[usize], result: &Want, may_abbreviate: bool) -> Option<Vec<i64>> {
        self.limit(|| "targets of reshapes that spell out each size".into());
        let count = Tensor::count(shape)?;
        let fixed = |sizes: &Outline| sizes.iter().flatten().fold(1usize, |all, size| all.saturating_mul(*size));
        let fits = |sizes: &Outline| {
            if sizes.contains(&None) { count % fixed(sizes).max(1) == 0 } else { fixed(sizes) == count }
        };
        let hinted =
            result.shape().filter(|sizes| !self.choices.exhausts() && fits(sizes) && !self.choices.flag("unlike", 20));
        let mut sizes: Outline = match hinted.or(result.demanded.clone()) {
            Some(sizes) => sizes,
            None if self.choices.exhausts() => vec![None; self.rank()?],
            None if self.theme.rank > 4 && self.choices.flag("deep", 50) => vec![None; self.theme.rank],
            None => vec![None; self.choices.weighted("rank", (0..=5).zip([1, 4, 8, 8, 5, 1]))?],
        };
        // Sizes are dealt from one end, so that those at that end can stay as they are.
        let backwards = self.choices.sometimes("from the end", 50);
        let (mut order, mut own): (Vec<usize>, _) = ((0..sizes.len()).collect(), shape.to_vec());
        if backwards {
            order.reverse();
            own.reverse();
        }
        for (step, axis) in order.into_iter().enumerate() {
            if sizes[axis].is_some() {
                continue;
            }
            let is_last = sizes.iter().filter(|size| size.is_none()).count() == 1;
            sizes[axis] = Some(match count.checked_div(fixed(&sizes)) {
                Some(left) if is_last => left,
                None | Some(0) => self.size()?,
                Some(left) => match own.get(step) {
                    Some(&size) if left % size == 0 && self.choices.sometimes("kept", 55) => size,
                    _ => self.choices.any("factor", factors(left))?,
                },
            });
        }
        let mut target = signed(sizes.into_iter().flatten().collect());
        if may_abbreviate && self.choices.sometimes("copies", 25) {
            let copied = target.iter_mut().zip(shape).filter(|(size, own)| **size == **own as i64);
            copied.for_each(|(size, _)| *size = 0);
        }
        if may_abbreviate && !target.is_empty() && self.choices.sometimes("open", 20) {
            let axis = self.choices.any("open axis", 0..target.len())?;
            target[axis] = -1;
        }
        Some(target)
    }
}
