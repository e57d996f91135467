//! What has been compiled for one point of a model, and whether more is worth compiling.

use std::sync::{Arc, Mutex};

use rulec_ir::interrupt;
use rulec_runtime::lock;

use super::context::Context;
use crate::error::SessionError;

/// A point is megamorphic, for good, once it has been compiled for more particular values than this, and those have
/// not each served [`RUNS_THAT_PAY`] runs. Otherwise a loop that slices by its counter would compile on every trip.
const FREE_SPECIALIZATIONS: u64 = 10;
const RUNS_THAT_PAY: u64 = 50;

pub struct Variants<T> {
    capacity: usize,
    kept: Mutex<Kept<T>>,
    /// Held while compiling, so that threads that arrive together compile once. Runs that find theirs do not wait.
    turn: Mutex<()>,
}

struct Kept<T> {
    /// The oldest first, each with the last run that used it.
    items: Vec<(Arc<T>, u64)>,
    runs: u64,
    specializations: u64,
    is_megamorphic: bool,
}

/// What a compilation knows of those before it.
pub struct Miss<T> {
    pub last_used: Option<Arc<T>>,
    pub is_megamorphic: bool,
}

impl<T> Variants<T> {
    pub fn new(capacity: usize) -> Variants<T> {
        let kept = Kept { items: vec![], runs: 0, specializations: 0, is_megamorphic: false };
        Variants { capacity, kept: kept.into(), turn: Mutex::default() }
    }

    /// The first that `admits` this run. Each call counts as a run.
    pub fn find(&self, admits: &impl Fn(&T) -> bool) -> Option<Arc<T>> {
        let mut kept = lock(&self.kept);
        kept.runs += 1;
        kept.is_megamorphic |=
            kept.specializations > FREE_SPECIALIZATIONS && kept.runs < RUNS_THAT_PAY * kept.specializations;
        kept.find(admits)
    }

    pub fn is_megamorphic(&self) -> bool {
        lock(&self.kept).is_megamorphic
    }

    /// For a run that found none. `compile` says also whether its result is for particular values.
    pub fn add(
        &self,
        context: &Context,
        admits: &impl Fn(&T) -> bool,
        compile: impl FnOnce(Miss<T>) -> Result<(T, bool), SessionError>,
    ) -> Result<Arc<T>, SessionError> {
        if !context.waits {
            return Err(SessionError::NotCompiled);
        }
        let _turn = lock(&self.turn);
        let miss = {
            let mut kept = lock(&self.kept);
            if let Some(found) = kept.find(admits) {
                return Ok(found);
            }
            let last_used = kept.items.iter().max_by_key(|(_, used)| *used).map(|(item, _)| item.clone());
            Miss { last_used, is_megamorphic: kept.is_megamorphic }
        };
        // Folding takes a failure for the model's own, and what it made of that would be kept.
        let (item, is_particular) = interrupt::shielded(|| compile(miss))?;
        let (item, mut kept) = (Arc::new(item), lock(&self.kept));
        kept.specializations += u64::from(is_particular);
        let least_used = (0..kept.items.len()).min_by_key(|&at| kept.items[at].1);
        if let Some(at) = least_used.filter(|_| kept.items.len() == self.capacity) {
            kept.items.remove(at);
        }
        let now = kept.runs;
        kept.items.push((item.clone(), now));
        Ok(item)
    }
}

impl<T> Kept<T> {
    fn find(&mut self, admits: &impl Fn(&T) -> bool) -> Option<Arc<T>> {
        let (item, used) = self.items.iter_mut().find(|(item, _)| admits(item))?;
        *used = self.runs;
        Some(item.clone())
    }
}
