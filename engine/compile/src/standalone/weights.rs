//! The weights file: a head, then each stored tensor that the library reads.
//!
//! The head is the magic and three little-endian 64-bit words: the format's version, the file's size and the XXH64
//! of all that follows the head. The library holds the last two as well.

use std::hash::Hasher;
use std::io::{self, Write};

use bytes::Bytes;
use twox_hash::XxHash64;

pub const MAGIC: &str = "rulec-wt";
pub const FORMAT_VERSION: u64 = 1;

/// A cache line, and the size of the head.
pub const ALIGNMENT: usize = 64;

#[derive(Default)]
pub struct Weights {
    tensors: Vec<Bytes>,
    /// Of the tensors, with their padding.
    size: usize,
}

impl Weights {
    /// Gives its offset in the file.
    pub fn add(&mut self, bytes: &Bytes) -> usize {
        let offset = ALIGNMENT + self.size;
        self.tensors.push(bytes.clone());
        self.size += bytes.len().next_multiple_of(ALIGNMENT);
        offset
    }

    /// A last line of zeros spares the library's checksum the case of no bytes.
    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        const ZEROS: &[u8] = &[0; ALIGNMENT];
        let padding = |bytes: &Bytes| &ZEROS[..bytes.len().next_multiple_of(ALIGNMENT) - bytes.len()];
        self.tensors.iter().flat_map(move |bytes| [&bytes[..], padding(bytes)]).chain([ZEROS])
    }

    pub fn finish(self) -> WeightsFile {
        let mut hasher = XxHash64::with_seed(0);
        self.pieces().for_each(|piece| hasher.write(piece));
        WeightsFile { size: self.size + 2 * ALIGNMENT, checksum: hasher.finish(), weights: self }
    }
}

pub struct WeightsFile {
    weights: Weights,
    pub(super) size: usize,
    pub(super) checksum: u64,
}

impl WeightsFile {
    /// What every such file starts with.
    pub const START: &str = MAGIC;

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut head = MAGIC.as_bytes().to_vec();
        head.extend([FORMAT_VERSION, self.size as u64, self.checksum].into_iter().flat_map(u64::to_le_bytes));
        head.resize(ALIGNMENT, 0);
        out.write_all(&head)?;
        self.weights.pieces().try_for_each(|piece| out.write_all(piece))
    }
}
