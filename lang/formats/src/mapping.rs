//! Mapped files, whose pages stop counting as the process's memory once the tensor in them is dropped.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytes::Bytes;
use memmap2::Mmap;

/// Below this, a tensor shares most of its pages with others.
const LEAST_WINDOW: usize = 1 << 16;

/// The decoder deals in plain `Bytes`, so this is how a slice is traced back to its map.
static MAPS: Mutex<Vec<Weak<Mmap>>> = Mutex::new(vec![]);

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

pub(crate) fn share(map: Mmap) -> Bytes {
    let (range, map) = (0..map.len(), Arc::new(map));
    let mut maps = MAPS.lock().unwrap_or_else(PoisonError::into_inner);
    maps.retain(|known| known.strong_count() > 0);
    maps.push(Arc::downgrade(&map));
    Bytes::from_owner(Window { map, range })
}

/// The same bytes. If they are a large part of a mapped file, dropping them gives up their pages.
pub fn windowed(bytes: Bytes) -> Bytes {
    if bytes.len() < LEAST_WINDOW {
        return bytes;
    }
    let maps = MAPS.lock().unwrap_or_else(PoisonError::into_inner);
    match maps.iter().filter_map(Weak::upgrade).find(|map| map.as_ptr_range().contains(&bytes.as_ptr())) {
        Some(map) => {
            let start = bytes.as_ptr().addr() - map.as_ptr().addr();
            Bytes::from_owner(Window { map, range: start..start + bytes.len() })
        }
        None => bytes,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dropping_a_window_leaves_the_bytes_around_it_and_in_it() {
        let contents: Vec<u8> = (0..4 * LEAST_WINDOW).map(|at| (at % 251) as u8).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &contents).unwrap();
        let whole = crate::map_whole(&file).unwrap();
        let window = windowed(whole.slice(5..2 * LEAST_WINDOW));
        assert_eq!((window.as_ptr(), &window[..]), (whole[5..].as_ptr(), &contents[5..2 * LEAST_WINDOW]));
        drop(window);
        assert_eq!(whole, contents);
    }
}
