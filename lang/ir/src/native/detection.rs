//! Choosing among overlapping boxes.

use super::arguments::{int, single, tensor};
use crate::{Attrs, DType, Datum, OpError, Tensor, refuse};

/// The least and the greatest coordinate along each of two axes.
struct Rectangle([[f32; 2]; 2]);

impl Rectangle {
    fn from_corners([a, b, c, d]: [f32; 4]) -> Rectangle {
        Rectangle([[a.min(c), a.max(c)], [b.min(d), b.max(d)]])
    }

    fn from_centre([x, y, width, height]: [f32; 4]) -> Rectangle {
        Rectangle([[x - width / 2.0, x + width / 2.0], [y - height / 2.0, y + height / 2.0]])
    }

    fn area(&self) -> f32 {
        self.0.iter().map(|[low, high]| (high - low).max(0.0)).product()
    }

    fn intersection_over_union(&self, other: &Rectangle) -> f32 {
        let overlap = |axis: usize| [self.0[axis][0].max(other.0[axis][0]), self.0[axis][1].min(other.0[axis][1])];
        let shared = Rectangle([overlap(0), overlap(1)]).area();
        if shared > 0.0 { shared / (self.area() + other.area() - shared) } else { 0.0 }
    }
}

/// A row `[batch, class, box]` for each box that no better one of its class overlaps too much.
pub fn non_max_suppression(attrs: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    let (boxes, scores) = (tensor(operands, 0)?.cast(DType::F32)?, tensor(operands, 1)?.cast(DType::F32)?);
    let (classes, count) = match *scores.shape() {
        [batch, classes, count] if boxes.shape() == [batch, count, 4] => (classes, count),
        _ => refuse!("the boxes {} do not fit the scores {}", boxes.ty(), scores.ty()),
    };
    let number = |position, what| -> Result<Option<f64>, OpError> {
        single(operands, position, what)?.map(|one| Ok(one.to_f64s()?[0])).transpose()
    };
    let limit = number(2, "the most boxes of a class")?.unwrap_or(0.0) as usize;
    let most_overlap = number(3, "the overlap threshold")?.unwrap_or(0.0) as f32;
    let least_score = number(4, "the score threshold")?;
    if !(0.0..=1.0).contains(&most_overlap) {
        refuse!("the overlap threshold is {most_overlap}, but must be from 0 to 1");
    }
    let read = if int(attrs, "center_point_box") == Some(1) { Rectangle::from_centre } else { Rectangle::from_corners };
    let boxes: Vec<Rectangle> = boxes.elements::<f32>().as_chunks().0.iter().copied().map(read).collect();

    let mut rows = vec![];
    for (line, scores) in scores.elements::<f32>().chunks(count.max(1)).enumerate() {
        let (batch, class) = (line / classes, line % classes);
        let boxes = &boxes[batch * count..][..count];
        let mut candidates: Vec<usize> =
            (0..count).filter(|&at| least_score.is_none_or(|least| f64::from(scores[at]) > least)).collect();
        candidates.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let mut kept: Vec<usize> = vec![];
        for at in candidates {
            if kept.len() == limit {
                break;
            }
            if !kept.iter().any(|&better| boxes[better].intersection_over_union(&boxes[at]) > most_overlap) {
                kept.push(at);
            }
        }
        rows.extend(kept.into_iter().flat_map(|at| [batch, class, at]).map(|index| index as i64));
    }
    Ok(vec![Tensor::new(vec![rows.len() / 3, 3], rows).into()])
}
