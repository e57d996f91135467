//! Settings that are lists of sizes: targets, parts, ranges, pads and strides.

use rulec_ir::{Attr, Tensor};

use super::Generator;
use super::call::Call;
use super::want::{Outline, Want};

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
                let most = self.walk.parts;
                self.limit(|| format!("up to {most} repeats"));
                let counts = (1..=most).zip([12, 4].into_iter().chain(std::iter::repeat(2))).chain([(0, 1)]);
                let counts = self.walk.aim.counts(&self.problem.vocabulary).unwrap_or_else(|| counts.collect());
                return shape
                    .iter()
                    .map(|_| {
                        self.choices.weighted("repeat", counts.iter().map(|&(count, weight)| (count as i64, weight)))
                    })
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
        // A range may start or end at any of the sizes that are aimed at.
        let aimed =
            self.aimed_sizes.iter().filter(|_| matches!(name, "starts" | "ends")).map(|&(size, _)| (size as i64, 2));
        let options: Vec<_> = options.into_iter().chain(aimed).collect();
        (0..length).map(|_| self.choices.weighted("item", options.iter().copied())).collect()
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

    fn expand_target(&mut self, shape: &[usize], result: &Want) -> Option<Vec<i64>> {
        let most = self.walk.sizes.1;
        self.limit(|| format!("targets of `Expand` with sizes up to {most}"));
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
