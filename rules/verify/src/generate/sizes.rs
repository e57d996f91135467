//! Settings that are lists of sizes: targets, parts, ranges, pads and strides.

use rulec_ir::{Attr, Tensor};

use super::node::Call;
use super::want::{Outline, Want};
use super::{BOUND, Generator};

fn signed(sizes: Vec<usize>) -> Vec<i64> {
    sizes.into_iter().map(|size| size as i64).collect()
}

impl Generator<'_> {
    /// `shape` is that of the first operand.
    pub(super) fn sizes(&mut self, call: &Call, name: &str, shape: &[usize], result: &Want) -> Option<Vec<i64>> {
        let rank = shape.len();
        match (call.short_name(), name) {
            ("Reshape", _) => return self.reshape_target(shape, result),
            ("Expand", _) => return self.expand_target(shape, result),
            ("ConstantOfShape", _) if self.choices.exhausts() => return self.choose_shape(result, 0).map(signed),
            ("Split", _) => {
                let axis = call.int("axis").unwrap_or(0).checked_rem_euclid(rank as i64)?;
                return self.parts(shape[axis as usize]);
            }
            ("Tile", _) => {
                self.limit(|| format!("up to {BOUND} repeats"));
                return shape
                    .iter()
                    .map(|_| self.choices.weighted("repeat", [(1, 12), (2, 4), (3, 2), (0, 1)]))
                    .collect();
            }
            _ => self.unbounded()?,
        }
        let space = rank.saturating_sub(2);
        let ranges = ["starts", "ends", "axes", "steps"].iter().find_map(|name| call.length(name));
        let far = [(i64::MAX, 3), (-i64::MAX, 1)];
        let (length, options): (usize, Vec<(i64, u32)>) = match (call.short_name(), name) {
            ("ConstantOfShape", _) => return self.choose_shape(result, 10).map(signed),
            (_, "kernel_shape") if let Some(weights) = self.operand_shape(call, 1) => {
                return Some(signed(weights.get(2..)?.to_vec()));
            }
            ("Slice", _) => {
                let options = match name {
                    "starts" => vec![(0, 10), (1, 6), (2, 2), (-1, 3), (-2, 1), (i64::MAX, 1)],
                    "ends" => {
                        [(1, 3), (2, 3), (3, 2), (4, 1), (0, 1), (-1, 2)].into_iter().chain(far).chain(far).collect()
                    }
                    _ => vec![(1, 8), (2, 2), (-1, 3), (-2, 1)],
                };
                (ranges.or_else(|| self.choices.weighted("count", (1..=rank).zip([6, 2, 1, 1])))?, options)
            }
            ("Pad", _) => {
                let axes = call.settings.get("axes").and_then(Attr::as_list).map_or(rank, <[Attr]>::len);
                (2 * axes, vec![(0, 12), (1, 5), (2, 2), (-1, 1)])
            }
            (_, "pads") => (2 * space, vec![(0, 3), (1, 3), (2, 1)]),
            (_, "output_padding") => (space, vec![(0, 3), (1, 1)]),
            (_, "strides" | "dilations" | "kernel_shape") => (space, vec![(1, 3), (2, 2), (3, 1)]),
            (_, "output_shape") => (space, (1..7).map(|size| (size, 1)).collect()),
            _ => {
                let length = self.choices.any("count", [rank, 1, 2, space, 2 * rank, 0])?;
                return (0..length).map(|_| self.integer()).collect();
            }
        };
        (0..length).map(|_| self.choices.weighted("item", options.iter().copied())).collect()
    }

    fn parts(&mut self, mut left: usize) -> Option<Vec<i64>> {
        self.limit(|| format!("up to {BOUND} parts, with their sizes given"));
        let mut parts = vec![];
        for _ in 1..self.choices.weighted("parts", [(1, 2), (2, 6), (3, 2)])? {
            let weight = |size| if size == 0 || size == left { 1 } else { 6 };
            let size = self.choices.weighted("part", (0..=left).map(|size| (size, weight(size))))?;
            parts.push(size);
            left -= size;
        }
        parts.push(left);
        Some(signed(parts))
    }

    fn expand_target(&mut self, shape: &[usize], result: &Want) -> Option<Vec<i64>> {
        if !self.walk.pointwise {
            self.limit(|| format!("targets of `Expand` with sizes up to {BOUND}"));
        }
        let wanted = result.shape().filter(|_| !self.choices.exhausts() && !self.choices.flag("unlike", 15));
        let wanted: Outline = match wanted {
            Some(wanted) => wanted,
            None if self.choices.sometimes("same rank", 50) => vec![None; shape.len()],
            None => vec![None; self.rank()?],
        };
        let mut own = shape.iter().rev();
        let target = wanted.iter().rev().map(|wanted| match own.next() {
            Some(&size) if size != 1 => self.choices.weighted("kept", [(size, 3), (1, 1)]),
            _ => wanted.or_else(|| self.size()).filter(|&size| size != 0 || !result.filled),
        });
        let mut target = target.collect::<Option<Vec<_>>>()?;
        target.reverse();
        Some(signed(target))
    }

    fn reshape_target(&mut self, shape: &[usize], result: &Want) -> Option<Vec<i64>> {
        self.limit(|| "targets of `Reshape` that spell out each size".into());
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
                    _ => self.choices.any("factor", (1..=left).filter(|factor| left % factor == 0))?,
                },
            });
        }
        let mut target = signed(sizes.into_iter().flatten().collect());
        if self.choices.sometimes("copies", 25) {
            let copied = target.iter_mut().zip(shape).filter(|(size, own)| **size == **own as i64);
            copied.for_each(|(size, _)| *size = 0);
        }
        if !target.is_empty() && self.choices.sometimes("open", 20) {
            let axis = self.choices.any("open axis", 0..target.len())?;
            target[axis] = -1;
        }
        Some(target)
    }
}
