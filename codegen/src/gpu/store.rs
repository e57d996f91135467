//! `core.store`. A thread takes one element of the result.

use std::ops::Range;

use rulec_ir::Dim;

use super::index::locate;
use super::site::{Grid, Site};
use super::team::for_jobs;
use crate::fuse::{Formula, Kind, Stage};
use crate::kernel::{Point, Val};

pub fn store<'k>(site: &Site<'k>, stage: &Stage) -> Grid {
    let Stage { kind: Kind::Store(store), formula: new, target, .. } = stage else {
        unreachable!("the stage is a store")
    };
    let (k, shape) = (site.k, [&new.shape[..2], &[store.length.clone(), new.shape[3].clone()]].concat());
    for_jobs(site, &Dim::product(&shape), |job| {
        let at = locate(job, &shape);
        let is_in = |rows: &Range<Val<'k>>| !at[2].lt(rows.start) & at[2].lt(rows.end);
        let read = |source: &Formula, row| vec![Point::scalar(k, &[at[0], at[1], row, at[3]]).evaluate(source)];
        let (old, fresh, dropped) = store.rows(at[0], &new.shape[2]);
        let earlier = || k.choose(is_in(&old), || read(&store.past, at[2] + dropped), || vec![k.zero(target.dtype)]);
        let value = k.choose(is_in(&fresh), || read(new, at[2] - fresh.start), earlier)[0];
        Point::scalar(k, &at).store(target, value);
    })
}
