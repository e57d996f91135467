//! Memory of a device that goes back to where it came from when nothing holds it any more.
//!
//! Each output of a program has spares of its own. So a variable takes turns between two blocks, its runs allocate
//! nothing, and they come to repeat their addresses, which lets a GPU replay them.

use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};

use crate::{RunError, lock};

/// More would only be left over from a time when the caller held many results at once.
const MOST_SPARES: usize = 4;

/// A result may be kept for long, and must not hold on to a much larger block meanwhile.
fn suits(room: usize, size: usize) -> bool {
    const SMALL: usize = 64 << 10;
    (size..=size.max(SMALL).saturating_mul(4)).contains(&room)
}

/// Blocks that are not in use, each with its size. The most recently used is the last.
pub struct Spares<B>(Arc<Mutex<Vec<(B, usize)>>>);

/// A block that is in use. It is freed in the end if its spares have gone.
pub struct Taken<B> {
    block: Option<(B, usize)>,
    home: Weak<Mutex<Vec<(B, usize)>>>,
}

impl<B> Default for Spares<B> {
    fn default() -> Spares<B> {
        Spares(Arc::default())
    }
}

impl<B> Spares<B> {
    /// A block of at least `size` bytes, whose contents are arbitrary.
    pub fn take(&self, size: usize, allocate: impl FnOnce(usize) -> Result<B, RunError>) -> Result<Taken<B>, RunError> {
        let block = match self.suitable_or_outgrown(size) {
            Some((block, room)) if room >= size => (block, room),
            outgrown => {
                // A decoder's cache grows a little with each run.
                let room = if outgrown.is_some() { size.saturating_add(size / 4) } else { size };
                drop(outgrown);
                (allocate(room)?, room)
            }
        };
        Ok(Taken { block: Some(block), home: Arc::downgrade(&self.0) })
    }

    fn suitable_or_outgrown(&self, size: usize) -> Option<(B, usize)> {
        let mut spares = lock(&self.0);
        let suitable = spares.iter().rposition(|&(_, room)| suits(room, size));
        let at = suitable.or_else(|| spares.iter().rposition(|&(_, room)| room < size))?;
        Some(spares.remove(at))
    }
}

impl<B> Deref for Taken<B> {
    type Target = B;

    fn deref(&self) -> &B {
        &self.block.as_ref().expect("only a drop takes it").0
    }
}

impl<B> Drop for Taken<B> {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade() {
            let mut spares = lock(&home);
            spares.extend(self.block.take());
            // The oldest is freed in its place, once the lock has gone.
            self.block = (spares.len() > MOST_SPARES).then(|| spares.remove(0));
        }
    }
}
