//! `core.store`, which moves only what it must when the cache is updated where it lies. A task is a head.

use std::ops::Range;

use rulec_ir::Dim;

use crate::fuse::{Formula, Stage, Store};
use crate::kernel::{Builder, Point, Val, coordinates};

pub fn store<'k>(k: &'k Builder, stage: &Stage, store: &Store, lanes: usize) -> Dim {
    let (Stage { formula: new, target, .. }, heads) = (stage, &stage.formula.shape[..2]);
    let (width, length, is_apart) = (&new.shape[3], k.dim(&store.length), k.dim(&store.is_apart).eq(1));
    k.for_tasks(|task| {
        let head = coordinates(task, heads);
        // Sets some rows, in rising order, to those of `source` that lie `ahead` further on, or else to zeros.
        let set = |rows: Range<Val<'k>>, source: Option<(&Formula, Val<'k>)>| {
            k.for_each(rows.start.max(0)..rows.end.min(length), |row| {
                k.for_vectors(k.int(0)..k.dim(width), width, lanes, |column, lanes| {
                    let point = |row| Point::in_row(&[&head[..], &[row]].concat(), column, lanes);
                    let read = |(source, ahead): (&Formula, Val<'k>)| point(row + ahead).evaluate(source);
                    point(row).store(target, source.map_or_else(|| k.zero(target.dtype), read));
                });
            });
        };
        let (old, fresh, dropped) = store.rows(head[0], &new.shape[2]);
        k.when(is_apart | dropped.gt(0), || set(old.clone(), Some((&store.past, dropped))));
        k.when(is_apart, || set(old.end..length, None));
        set(fresh.clone(), Some((new, -fresh.start)));
    });
    Dim::product(heads)
}
