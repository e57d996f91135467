//! How a thread finds its elements, and how many it takes at once.

use rulec_ir::{DType, Dim};

use crate::fuse::View;
use crate::kernel::{Val, coordinates};

/// As [`coordinates`], in 32 bits if they suffice: a GPU has no divider, and none of 64 bits least of all.
pub fn locate<'k>(position: Val<'k>, shape: &[Dim]) -> Vec<Val<'k>> {
    if shape.len() < 2 || !Dim::product(shape).surely_le(&rulec_ir::MAX_DIM.into()) {
        return coordinates(position, shape);
    }
    let (mut rest, mut inner) = (position.convert(DType::U32), vec![]);
    for size in shape[1..].iter().rev().map(|size| position.k.dim(size).convert(DType::U32)) {
        let quotient = rest / size;
        inner.push(std::mem::replace(&mut rest, quotient) - quotient * size);
    }
    inner.into_iter().chain([rest]).rev().map(|coordinate| coordinate.convert(DType::I64)).collect()
}

/// How many neighbours along `axis` a thread takes: as many of `most` as `view` can be accessed in at once.
pub fn lanes_for(view: Option<&View>, shape: &[Dim], axis: usize, most: usize) -> usize {
    let fits = |lanes: &usize| {
        shape[axis].exact_div(&(*lanes).into()).is_some() && view.is_some_and(|view| view.at.is_aligned(axis, *lanes))
    };
    (1..=most.ilog2()).rev().map(|bits| 1 << bits).find(fits).unwrap_or(1)
}

/// The lanes that are worth a thread's while: four, or eight if nothing that it touches is wider than a half float.
pub fn vector_for<'a>(views: impl IntoIterator<Item = &'a View>) -> usize {
    if views.into_iter().all(|view| view.dtype.size() <= 2) { 8 } else { 4 }
}
