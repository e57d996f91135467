//! 128-bit digests, for keys and checksums. They guard against accidents, not against forgery.

use std::hash::{Hash, Hasher};
use std::path::Path;

use bytes::Bytes;
use rulec_dsl::Library;
use rulec_formats::Files;
use rulec_ir::parallel;
use twox_hash::XxHash3_128;

/// How much a thread digests at a time, and so how much of a mapped file it holds in memory.
const PIECE: usize = 4 << 20;

/// More would only wait for memory.
const MAX_THREADS: usize = 4;

/// Names an entry by all that its contents depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub(super) u128);

/// Collects what `Hash` writes, as a `Hasher` gives only 64 bits.
#[derive(Default)]
struct Transcript(Vec<u8>);

impl Hasher for Transcript {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        of_bytes(&self.0) as u64
    }
}

impl Key {
    /// Covers this build of rulec too. The `Hash` of `parts` must write all that matters, which a tensor's does not.
    pub fn new(kind: &str, parts: impl Hash) -> Key {
        Key(of_value((env!("RULEC_BUILD"), kind, parts)))
    }
}

/// The name and text of every rule file, the standard ones included.
pub fn rule_files(library: &Library) -> impl Hash {
    let files = [library.standard_files(), library.user_files()];
    files.map(|files| {
        files.iter().map(|&file| (Path::new(library.path(file)).file_name(), library.text(file))).collect::<Vec<_>>()
    })
}

fn of_value(value: impl Hash) -> u128 {
    let mut transcript = Transcript::default();
    value.hash(&mut transcript);
    of_bytes(&transcript.0)
}

pub fn of_bytes(bytes: &[u8]) -> u128 {
    XxHash3_128::oneshot(bytes)
}

/// Reads every byte, on several threads if there are many, and leaves no mapped page in this process's memory.
pub fn of_blocks(blocks: &[Bytes], files: &Files) -> u128 {
    let starts = |block: &Bytes| (0..block.len()).step_by(PIECE);
    let pieces = Vec::from_iter(blocks.iter().flat_map(|block| starts(block).map(move |start| (block, start))));
    let lengths: Vec<usize> = blocks.iter().map(Bytes::len).collect();
    let threads = (lengths.iter().sum::<usize>() / PIECE).min(MAX_THREADS);
    let digests = parallel::map(&pieces, threads, |&(block, start)| {
        of_bytes(&files.windowed(block.slice(start..block.len().min(start + PIECE))))
    });
    of_value((lengths, digests))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_piece_and_every_boundary_counts() {
        let of_blocks = |blocks: &[Bytes]| of_blocks(blocks, &Files::default());
        let zeros = vec![0u8; 3 * PIECE + 5];
        let whole = of_blocks(&[zeros.clone().into()]);
        assert_eq!(whole, of_blocks(&[zeros.clone().into()]));
        for at in [0, PIECE - 1, PIECE, 2 * PIECE + 7, zeros.len() - 1] {
            let mut changed = zeros.clone();
            changed[at] = 1;
            assert_ne!(whole, of_blocks(&[changed.into()]), "byte {at}");
        }
        let zeros = Bytes::from(zeros);
        assert_ne!(whole, of_blocks(&[zeros.slice(..PIECE), zeros.slice(PIECE..)]));
    }
}
