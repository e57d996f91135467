//! The memory that kernels write. Running out of it is an error.

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use memmap2::{MmapMut, MmapOptions};

use crate::{Meter, RunError};

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// What a debug build fills an output and the bytes around it with, so that tests notice a missing or a stray write.
const UNWRITTEN: u8 = 0xa5;

/// The least number of such bytes on each side.
const GUARD: usize = if cfg!(debug_assertions) { CACHE_LINE } else { 0 };

/// Page-aligned bytes that live across runs.
#[derive(Default)]
pub struct Pages(Option<MmapMut>);

impl Pages {
    /// Makes room for `size` bytes, and gives their address. Growing loses the contents.
    pub fn reserve(&mut self, size: usize, meter: &Meter) -> Result<*mut u8, RunError> {
        if size > self.0.as_ref().map_or(0, |pages| pages.len()) {
            self.0 = None;
            // A decoder's sizes grow a little with each run. Whole huge pages also spare most TLB misses.
            let rounded = if size < HUGE_PAGE / 2 {
                size.checked_next_power_of_two()
            } else {
                size.checked_next_multiple_of(HUGE_PAGE)
            };
            let pages = rounded.and_then(|size| MmapOptions::new().len(size).map_anon().ok());
            let pages = pages.ok_or_else(|| RunError::out_of_memory(size))?;
            #[cfg(target_os = "linux")]
            let _ = pages.advise(memmap2::Advice::HugePage);
            meter.allocated(pages.len());
            self.0 = Some(pages);
        }
        Ok(self.0.as_mut().map_or(std::ptr::null_mut(), |pages| pages.as_mut_ptr()))
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.0.as_deref_mut().unwrap_or_default()
    }

    pub fn address(&self) -> *const u8 {
        self.0.as_ref().map_or(std::ptr::null(), |pages| pages.as_ptr())
    }
}

/// Room for the elements of an output, which starts at a cache line and is not cleared.
pub struct Elements {
    /// Its length is that of the padding before the elements.
    room: Vec<u8>,
    size: usize,
}

impl Elements {
    pub fn new(size: usize, meter: &Meter) -> Result<Elements, RunError> {
        let mut room = Vec::<u8>::new();
        room.try_reserve_exact(size.saturating_add(CACHE_LINE + 2 * GUARD))
            .map_err(|_| RunError::out_of_memory(size))?;
        room.resize(room.as_ptr().align_offset(CACHE_LINE) + GUARD, UNWRITTEN);
        if cfg!(debug_assertions) {
            room.spare_capacity_mut().fill(MaybeUninit::new(UNWRITTEN));
        }
        meter.allocated(size);
        Ok(Elements { room, size })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn address(&mut self) -> *mut u8 {
        self.room.spare_capacity_mut().as_mut_ptr().cast()
    }

    /// # Safety
    /// Every byte has been written.
    pub unsafe fn into_bytes(mut self) -> Bytes {
        let padding = self.room.len();
        // SAFETY: the vector has room for `size` more bytes, which the caller vouches for, and `new` filled the guard.
        unsafe { self.room.set_len(padding + self.size + GUARD) };
        let mut around = self.room[..padding].iter().chain(&self.room[padding + self.size..]);
        debug_assert!(around.all(|&byte| byte == UNWRITTEN), "a kernel wrote outside its result");
        self.room.truncate(padding + self.size);
        let mut bytes = Bytes::from(self.room);
        bytes.advance(padding);
        bytes
    }
}

/// Whether these could be an output's elements: they are aligned, on the heap, and held by nothing else.
pub fn is_spare(bytes: &Bytes) -> bool {
    bytes.is_unique() && bytes.as_ptr().align_offset(CACHE_LINE) == 0
}
