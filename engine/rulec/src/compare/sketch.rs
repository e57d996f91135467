//! Pairs the inner values of two runs by what they hold, so that neither names nor structure need to agree.
//!
//! A run keeps a *sketch* of each value: its elements, each with a random sign, added up in a few buckets. The distance
//! between two sketches is about that between the values. From the outputs, a walk goes back through the values that
//! have no near partner, and the models part at the first of those that still has a counterpart.

use std::collections::{BTreeMap, BTreeSet};

use rulec_ir::{Datum, Graph, Value};

const BUCKETS: usize = 64;

/// Values this near, relative to their size, differ by rounding. It adds up, so later ones may be further apart.
const ROUNDING: f64 = 4e-6;
const DRIFT: f64 = 4.0;
const MOST_DRIFT: f64 = 25.0;

/// Values further apart than this have nothing to do with each other.
const UNRELATED: f64 = 0.5;

/// An element beyond this, such as a mask's, would drown the others.
const HUGE: f64 = 1e30;

pub struct Sketch {
    count: usize,
    sums: [f64; BUCKETS],
    norm: f64,
    /// A hash of where the huge elements and the NaNs are.
    outliers: u64,
    epsilon: f64,
}

/// Those of the values that are not constant.
pub type Sketches = BTreeMap<Value, Sketch>;

impl Sketch {
    /// `None` unless it is a tensor of numbers.
    pub fn of(datum: &Datum) -> Option<Sketch> {
        let tensor = datum.as_tensor()?;
        let (mut sums, mut squares, mut outliers) = ([0.0; BUCKETS], 0.0, 0u64);
        for (position, element) in (1u64..).zip(tensor.to_f64s().ok()?) {
            let mixed = position.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let hash = (mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
            if element.abs() < HUGE {
                sums[(hash >> 58) as usize] += element * if hash >> 57 & 1 == 0 { 1.0 } else { -1.0 };
                squares += element * element;
            } else {
                outliers =
                    outliers.wrapping_add(hash.rotate_left(if element.is_nan() { 2 } else { (element < 0.0).into() }));
            }
        }
        Some(Sketch {
            count: tensor.len(),
            sums,
            norm: f64::sqrt(squares),
            outliers,
            epsilon: tensor.dtype().epsilon(),
        })
    }

    fn distance(&self, other: &Sketch) -> f64 {
        if (self.count, self.outliers) != (other.count, other.outliers) {
            return f64::INFINITY;
        }
        let squares: f64 = self.sums.iter().zip(&other.sums).map(|(a, b)| (a - b) * (a - b)).sum();
        squares.sqrt() / self.norm.max(other.norm).max(f64::MIN_POSITIVE)
    }

    fn nearest<'a>(
        &self,
        others: impl IntoIterator<Item = (&'a Value, &'a Sketch)>,
    ) -> Option<(Value, &'a Sketch, f64)> {
        let distances = others.into_iter().map(|(value, other)| (*value, other, self.distance(other)));
        distances.min_by(|a, b| a.2.total_cmp(&b.2))
    }
}

/// The first values of the two graphs that should agree and do not.
pub fn parting(graphs: [&Graph; 2], sketches: [&Sketches; 2]) -> Option<[Value; 2]> {
    let astray = [0, 1].map(|side| astray(graphs[side], sketches[side], sketches[1 - side]));
    let among =
        |side: usize| sketches[side].iter().filter(|(value, _)| astray[side].contains(*value)).collect::<Vec<_>>();
    let (firsts, seconds) = (among(0), among(1));
    let name = |side: usize, value: Value| {
        graphs[side][value.node].origin.results.get(value.index as usize).filter(|name| !name.is_empty())
    };
    let is_start =
        |side: usize, value: Value| graphs[side][value.node].reads().all(|read| !astray[side].contains(&read));
    let counterpart = |&(&first, sketch): &(&Value, &Sketch)| {
        let by_name = |second: Value| name(0, first).is_some() && name(0, first) == name(1, second);
        let by_place = |second: Value| {
            graphs[0][first.node].op == graphs[1][second.node].op && is_start(0, first) && is_start(1, second)
        };
        let alike = || seconds.iter().filter(|(_, other)| other.count == sketch.count).map(|(second, _)| **second);
        let by_value = sketch.nearest(seconds.iter().copied()).filter(|(_, other, distance)| {
            *distance < UNRELATED && other.nearest(firsts.iter().copied()).is_some_and(|(back, ..)| back == first)
        });
        let second = by_value.map(|(second, ..)| second).or_else(|| alike().find(|&at| by_name(at) || by_place(at)))?;
        Some([first, second])
    };
    let earliest = || Some([*astray[0].first()?, *astray[1].first()?]);
    firsts.iter().find_map(counterpart).or_else(earliest)
}

/// The values between the outputs and the last ones that the other run has too.
fn astray(graph: &Graph, ours: &Sketches, theirs: &Sketches) -> BTreeSet<Value> {
    let (mut agreed, mut drift) = (BTreeSet::new(), 0f64);
    for (value, sketch) in ours {
        let Some((_, other, distance)) = sketch.nearest(theirs) else { continue };
        let rounding = ROUNDING.max(2.0 * sketch.epsilon.max(other.epsilon));
        if distance <= (DRIFT * drift).clamp(rounding, MOST_DRIFT * rounding) {
            agreed.insert(*value);
            drift = drift.max(distance);
        }
    }
    // An output may hold what the other model has only on its way, and so be wrong although it has a partner.
    let wrong = graph.output_values().filter(|value| ours.contains_key(value) && !agreed.contains(value));
    let (mut astray, mut pending) = (BTreeSet::new(), Vec::from_iter(wrong));
    if pending.is_empty() {
        return graph.output_values().filter(|value| !graph[value.node].is_leaf()).collect();
    }
    while let Some(value) = pending.pop() {
        let is_open = ours.contains_key(&value) && !agreed.contains(&value) && !graph[value.node].is_leaf();
        if is_open && astray.insert(value) {
            pending.extend(graph[value.node].reads());
        }
    }
    astray
}
