//! Settings that say which part of an axis is read: ranges, pads, and the steps of a window.
//!
//! Each has some values with weights for samples, and a few for a full walk, which the verdict then names.

use itertools::Itertools;
use rulec_ir::Attr;

use super::Generator;
use super::call::Call;
use super::family::Family;

const END: i64 = i64::MAX;

/// The values of one item of a window's setting, with their weights. A full walk takes the first two.
pub fn window_values(call: &Call, name: &str) -> Option<&'static [(i64, u32)]> {
    matches!(call.family(), Family::Convolving | Family::Pooling | Family::Other).then_some(())?;
    call.param("strides").and(call.param("pads").or(call.param("low")))?;
    match name {
        "pads" | "low" | "high" => Some(&[(0, 3), (1, 3), (2, 1)]),
        "output_padding" => Some(&[(0, 3), (1, 1)]),
        "strides" | "dilations" | "kernel_shape" | "sizes" => Some(&[(1, 3), (2, 2), (3, 1)]),
        _ => None,
    }
}

impl Generator<'_> {
    /// `length` items of the setting `name`. A full walk keeps to the first `walked` of the options.
    fn items(&mut self, name: &str, length: usize, options: &[(i64, u32)], walked: usize) -> Option<Vec<i64>> {
        let options = if self.choices.exhausts() { &options[..walked] } else { options };
        self.limit(|| {
            let word = |value: i64| if value == END { "the end".into() } else { value.to_string() };
            format!("`{name}` of {}", options.iter().map(|(value, _)| *value).sorted().map(word).join(" or "))
        });
        (0..length).map(|_| self.choices.weighted("item", options.iter().copied())).collect()
    }

    pub(super) fn window(&mut self, call: &Call, name: &str, rank: usize) -> Option<Vec<i64>> {
        let space = rank.saturating_sub(2);
        self.items(name, if name == "pads" { 2 * space } else { space }, window_values(call, name)?, 2)
    }

    pub(super) fn pads(&mut self, call: &Call, rank: usize) -> Option<Vec<i64>> {
        let axes = call.settings.get("axes").and_then(Attr::as_list).map_or(rank, <[Attr]>::len);
        self.items("pads", 2 * axes, &[(0, 12), (1, 5), (-1, 1), (2, 2)], if self.walk.is_narrow { 2 } else { 3 })
    }

    /// The starts, the ends or the steps of a slice.
    pub(super) fn range_bounds(&mut self, call: &Call, name: &str, rank: usize) -> Option<Vec<i64>> {
        let most = if self.choices.exhausts() { 2 - usize::from(self.walk.is_narrow) } else { 4 };
        self.limit(|| if most == 1 { "slices of one axis".into() } else { format!("slices of up to {most} axes") });
        let known = ["starts", "ends", "axes", "steps"].iter().find_map(|name| call.length(name));
        let length = known.or_else(|| self.choices.weighted("count", (1..=rank.min(most)).zip([6, 2, 1, 1])))?;
        let mut options = match name {
            "starts" => vec![(0, 10), (1, 6), (-1, 3), (2, 2), (-2, 1), (END, 1)],
            "ends" => vec![(1, 3), (END, 6), (-1, 2), (2, 3), (3, 2), (4, 1), (0, 1), (-END, 2)],
            _ => vec![(1, 8), (2, 2), (-1, 3), (-2, 1)],
        };
        // A range may start or end at any of the sizes that are aimed at.
        options.extend(self.aimed_sizes.iter().filter(|_| name != "steps").map(|&(size, _)| (size as i64, 2)));
        self.items(name, length, &options, if self.walk.is_narrow { 2 } else { 3 })
    }
}
