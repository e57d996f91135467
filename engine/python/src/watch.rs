//! Tells whether memory still holds what it did, whoever may have written to it, and mostly without reading it.
//!
//! PyTorch counts a tensor's changes, but not those made through `.data`, a NumPy view or a raw pointer. So a weight is
//! judged by its bytes, in three *pieces* that each have a digest:
//!
//! ```text
//! | other data, head | page | page | page | tail, other data |
//!               ^^^^   ^^^^^^^^^^^^^^^^^^   ^^^^
//!             hashed   hashed only if the   hashed
//!                      marks are not intact
//! ```
//!
//! Where pages cannot be [marked](crate::pages), everything is hashed at each check. That is slower, and as sure.

use std::ops::Range;
use std::process;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use twox_hash::XxHash3_128;

use crate::pages::{Marks, pages_within, shared_memory};

/// Hashing fewer bytes than this is quicker than asking about their pages.
const LEAST_MARKED: usize = 16 << 10;

struct Piece {
    bytes: Range<usize>,
    digest: u128,
    /// Whether its marks say nothing, as a piece that overlaps it has renewed them.
    is_in_doubt: AtomicBool,
}

impl Piece {
    fn of(bytes: Range<usize>) -> Piece {
        Piece { digest: digest(&bytes), bytes, is_in_doubt: false.into() }
    }

    fn is_as_it_was(&self) -> bool {
        digest(&self.bytes) == self.digest
    }
}

fn digest(bytes: &Range<usize>) -> u128 {
    if bytes.is_empty() {
        return 0;
    }
    // SAFETY: whoever makes or checks a `Watch` holds tensors that lie at its addresses, as its methods require.
    XxHash3_128::oneshot(unsafe { std::slice::from_raw_parts(bytes.start as *const u8, bytes.len()) })
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

/// A page has one mark, however many watch it, so the process has one list of the pieces that rely on marks.
struct Registry {
    process: u32,
    marks: Option<Marks>,
    pieces: Vec<Arc<Piece>>,
}

impl Registry {
    /// It is only taken with the GIL, and so is never locked when Python forks.
    fn lock() -> MutexGuard<'static, Registry> {
        static REGISTRY: Mutex<Registry> = Mutex::new(Registry { process: 0, marks: None, pieces: vec![] });
        let mut registry = REGISTRY.lock().unwrap_or_else(PoisonError::into_inner);
        if registry.process != process::id() {
            (registry.process, registry.marks) = (process::id(), Marks::open());
        }
        registry
    }

    /// Marks the pages, and says whether they were marked already.
    fn renew(&self, pages: &Range<usize>) -> bool {
        let Some(marks) = &self.marks else { return false };
        let were_intact = marks.are_intact(pages);
        if !were_intact {
            let overlapping = self.pieces.iter().filter(|piece| overlap(&piece.bytes, pages));
            overlapping.for_each(|piece| piece.is_in_doubt.store(true, Relaxed));
            marks.set(pages);
        }
        were_intact
    }

    fn add(&mut self, pages: Range<usize>) -> Arc<Piece> {
        self.renew(&pages);
        let piece = Arc::new(Piece::of(pages));
        self.pieces.push(piece.clone());
        piece
    }

    fn is_unchanged(&self, piece: &Piece) -> bool {
        if self.renew(&piece.bytes) && !piece.is_in_doubt.load(Relaxed) {
            return true;
        }
        let is_unchanged = piece.is_as_it_was();
        piece.is_in_doubt.store(!is_unchanged, Relaxed);
        is_unchanged
    }

    fn remove(&mut self, piece: &Arc<Piece>) {
        self.pieces.retain(|other| !Arc::ptr_eq(other, piece));
        if let Some(marks) = &self.marks
            && !self.pieces.iter().any(|other| overlap(&other.bytes, &piece.bytes))
        {
            marks.clear(&piece.bytes);
        }
    }
}

struct Weight {
    hashed: Vec<Piece>,
    marked: Option<Arc<Piece>>,
}

#[pyclass(frozen, module = "rulec._native")]
pub struct Watch(Vec<Weight>);

#[pymethods]
impl Watch {
    /// Takes the address and the length of each weight. The caller holds the tensors that lie there.
    #[new]
    fn new(spans: Vec<(usize, usize)>) -> Watch {
        let (mut registry, shared) = (Registry::lock(), shared_memory());
        let weight = |(start, length): (usize, usize)| {
            let bytes = start..start + length;
            let pages = pages_within(&bytes);
            let is_private = shared.as_ref().is_some_and(|shared| !shared.iter().any(|span| overlap(span, &bytes)));
            if pages.len() < LEAST_MARKED || !is_private {
                return Weight { hashed: vec![Piece::of(bytes)], marked: None };
            }
            let hashed = vec![Piece::of(bytes.start..pages.start), Piece::of(pages.end..bytes.end)];
            Weight { hashed, marked: Some(registry.add(pages)) }
        };
        Watch(spans.into_iter().map(weight).collect())
    }

    /// The positions of the weights that differ from what they were. The caller holds tensors at the same addresses.
    fn changed(&self) -> Vec<usize> {
        let registry = Registry::lock();
        let is_unchanged = |weight: &Weight| {
            weight.hashed.iter().all(Piece::is_as_it_was) && weight.marked.iter().all(|it| registry.is_unchanged(it))
        };
        (0..self.0.len()).filter(|&at| !is_unchanged(&self.0[at])).collect()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut registry = Registry::lock();
        self.0.iter().filter_map(|weight| weight.marked.as_ref()).for_each(|piece| registry.remove(piece));
    }
}
