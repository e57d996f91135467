//! Where the rows of a `core.store` come from, on any device.

use std::ops::Range;

use rulec_ir::{Dim, MAX_DIM};

use super::{Point, Val};
use crate::fuse::Store;

impl Store {
    /// For a sample with `tokens` new rows: the result's rows that are old, those that are new, and how far the old ones
    /// move. The ranges may reach outside the result.
    pub fn rows<'k>(&self, sample: Val<'k>, tokens: &Dim) -> (Range<Val<'k>>, Range<Val<'k>>, Val<'k>) {
        let k = sample.k;
        let count = |formula| Point::scalar(k, &[sample]).evaluate(formula).max(0).min(k.dim(&MAX_DIM.into()));
        let (kept, dropped) = (count(&self.kept), count(&self.dropped));
        let old = k.int(0)..kept.min(k.dim(&self.past.shape[2])) - dropped;
        (old, kept - dropped..kept - dropped + k.dim(tokens), dropped)
    }
}
