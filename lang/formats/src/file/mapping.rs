//! Mapped files, whose pages stop counting as the process's memory once the tensor in them is dropped.

use std::ops::Range;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use memmap2::Mmap;

/// Below this, a tensor shares most of its pages with others.
pub const LEAST_WINDOW: usize = 1 << 16;

struct Window {
    map: Arc<Mmap>,
    range: Range<usize>,
}

impl AsRef<[u8]> for Window {
    fn as_ref(&self) -> &[u8] {
        &self.map[self.range.clone()]
    }
}

#[cfg(unix)]
impl Drop for Window {
    fn drop(&mut self) {
        let advice = memmap2::UncheckedAdvice::DontNeed;
        // SAFETY: the map is read-only and backed by its file, so a page that is dropped, even one that a neighbour
        // still borrows, comes back with the same bytes when it is next read.
        let _ = unsafe { self.map.unchecked_advise_range(advice, self.range.start, self.range.len()) };
    }
}

/// Decoders deal in plain `Bytes`, so this is how a slice is traced back to its map. It keeps no map alive.
#[derive(Default)]
pub struct Maps(Vec<Weak<Mmap>>);

impl Maps {
    pub fn share(&mut self, map: Mmap) -> Bytes {
        let (range, map) = (0..map.len(), Arc::new(map));
        self.0.retain(|known| known.strong_count() > 0);
        self.0.push(Arc::downgrade(&map));
        Bytes::from_owner(Window { map, range })
    }

    pub fn windowed(&self, bytes: Bytes) -> Bytes {
        let mut maps = self.0.iter().take_while(|_| bytes.len() >= LEAST_WINDOW).filter_map(Weak::upgrade);
        let Some(map) = maps.find(|map| map.as_ptr_range().contains(&bytes.as_ptr())) else { return bytes };
        let start = bytes.as_ptr().addr() - map.as_ptr().addr();
        Bytes::from_owner(Window { map, range: start..start + bytes.len() })
    }
}
