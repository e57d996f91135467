//! The file of one entry: a head, an index, and the value's large blocks.
//!
//! The head is the key, the index's digest and the index's length. The index holds the value's text, the places of
//! its blocks, and the digest of those in the file. So every byte that is used has been checked.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use bytes::Bytes;
use rulec_formats::Files;
use rulec_ir::with_blocks;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::digest::{self, Key};

const HEAD: usize = 3 * size_of::<u128>();

/// Kernels read aligned weights faster.
const ALIGNMENT: usize = 64;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Place {
    /// The block of the file with this number.
    Stored(usize),
    /// Part of a block that the key covers, which the reader has already.
    Shared { block: usize, start: usize, length: usize },
}

#[derive(Serialize, Deserialize)]
struct Index<'a> {
    text: &'a [u8],
    places: Vec<Place>,
    lengths: Vec<usize>,
    digest: u128,
}

/// A value's text, and the large blocks that it leaves out.
pub fn detach(value: &impl Serialize) -> io::Result<(Vec<u8>, Vec<Bytes>)> {
    let (text, blocks) = with_blocks(vec![], || postcard::to_allocvec(value));
    Ok((text.map_err(io::Error::other)?, blocks))
}

/// An entry that is ready to be written.
pub struct Entry {
    /// The head and the index, then each block. All start at a multiple of [`ALIGNMENT`].
    pieces: Vec<Bytes>,
}

impl Entry {
    /// What lies within `shared`, such as a model's own weights, is referred to and not stored.
    pub fn new(key: Key, value: &impl Serialize, shared: &[Bytes], files: &Files) -> io::Result<Entry> {
        let (text, blocks) = detach(value)?;
        let sources: BTreeMap<usize, usize> = shared.iter().map(|block| block.as_ptr().addr()).zip(0..).collect();
        let (mut stored, mut numbers) = (vec![], HashMap::new());
        let place = |bytes: &Bytes| {
            let (address, length) = (bytes.as_ptr().addr(), bytes.len());
            match sources.range(..=address).next_back().map(|(first, &block)| (block, address - first)) {
                Some((block, start)) if start + length <= shared[block].len() => Place::Shared { block, start, length },
                _ => Place::Stored(*numbers.entry((address, length)).or_insert_with(|| {
                    stored.push(bytes.clone());
                    stored.len() - 1
                })),
            }
        };
        let places = blocks.iter().map(place).collect();
        let lengths = stored.iter().map(Bytes::len).collect();
        let index = Index { text: &text, places, lengths, digest: digest::of_blocks(&stored, files) };
        let index = postcard::to_allocvec(&index).map_err(io::Error::other)?;
        let head = [key.0, digest::of_bytes(&index), index.len() as u128].map(u128::to_le_bytes).concat();
        stored.insert(0, [head, index].concat().into());
        Ok(Entry { pieces: stored })
    }

    /// Of a file that has not been checked. One that is not aligned is copied.
    pub fn from_file(file: Bytes) -> Entry {
        let entry = Entry { pieces: vec![file] };
        Entry { pieces: vec![entry.to_file()] }
    }

    pub fn to_file(&self) -> Bytes {
        if let [file] = &self.pieces[..]
            && file.as_ptr().align_offset(ALIGNMENT) == 0
        {
            return file.clone();
        }
        let mut file = Vec::<u8>::with_capacity(self.size() as usize + ALIGNMENT);
        let padding = file.as_ptr().align_offset(ALIGNMENT);
        file.resize(padding, 0);
        self.write(&mut file).expect("a vector takes any bytes");
        Bytes::from(file).slice(padding..)
    }

    pub fn size(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.len().next_multiple_of(ALIGNMENT) as u64).sum()
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        self.pieces.iter().try_for_each(|piece| {
            out.write_all(piece)?;
            out.write_all(&[0; ALIGNMENT][..piece.len().next_multiple_of(ALIGNMENT) - piece.len()])
        })
    }
}

/// `None` unless `file` is a whole and unchanged entry for `key`. Its blocks stay in the file.
pub fn read<T: DeserializeOwned>(file: &Bytes, key: Key, shared: &[Bytes], files: &Files) -> Option<T> {
    let &[found, checksum, length] = file.get(..HEAD)?.as_chunks().0 else { return None };
    let [found, checksum, length] = [found, checksum, length].map(u128::from_le_bytes);
    let index = file[HEAD..].get(..length.try_into().ok()?)?;
    if found != key.0 || checksum != digest::of_bytes(index) {
        return None;
    }
    let mut end = HEAD + index.len();
    let Index { text, places, lengths, digest } = postcard::from_bytes(index).ok()?;
    let next = |length: usize| {
        let block = part(file, end.next_multiple_of(ALIGNMENT), length, files)?;
        end = end.next_multiple_of(ALIGNMENT) + length;
        Some(block)
    };
    let stored = lengths.into_iter().map(next).collect::<Option<Vec<Bytes>>>()?;
    if digest != digest::of_blocks(&stored, files) {
        return None;
    }
    let block = |place| match place {
        Place::Stored(number) => stored.get(number).cloned(),
        Place::Shared { block, start, length } => part(shared.get(block)?, start, length, files),
    };
    with_blocks(places.into_iter().map(block).collect::<Option<_>>()?, || postcard::from_bytes(text).ok()).0
}

fn part(bytes: &Bytes, start: usize, length: usize, files: &Files) -> Option<Bytes> {
    let end = start.checked_add(length).filter(|&end| end <= bytes.len())?;
    Some(files.windowed(bytes.slice(start..end)))
}

#[cfg(test)]
mod tests {
    use rulec_ir::{DType, Tensor};

    use super::*;

    fn bytes_of(entry: &Entry) -> Vec<u8> {
        let mut file = vec![];
        entry.write(&mut file).unwrap();
        assert_eq!(file.len() as u64, entry.size());
        file
    }

    #[test]
    fn no_damage_gives_another_value() {
        let strings = Tensor::from_strings(vec![2], vec!["a".into(), "bc".into()]);
        let value = vec![Tensor::vector((0..300).collect::<Vec<i32>>()), Tensor::scalar(1.5f32), strings];
        let file = bytes_of(&Entry::new(Key(7), &value, &[], &Files::default()).unwrap());
        let read = |file: Vec<u8>, key| read::<Vec<Tensor>>(&file.into(), Key(key), &[], &Files::default());
        assert_eq!((read(file.clone(), 7), read(file.clone(), 8)), (Some(value.clone()), None));
        let mut harmless = 0;
        for at in 0..file.len() {
            let mut flipped = file.clone();
            flipped[at] ^= 1 << (at % 8);
            for found in [read(flipped, 7), read(file[..at].to_vec(), 7)].into_iter().flatten() {
                assert_eq!(found, value, "byte {at}");
                harmless += 1;
            }
        }
        assert!(harmless < 3 * ALIGNMENT, "only padding is unchecked");
    }

    #[test]
    fn shared_and_repeated_blocks_take_no_room() {
        let (model, own) = (Bytes::from((0..=255).cycle().take(9000).collect::<Vec<u8>>()), Bytes::from(vec![1; 5000]));
        let tensor = |bytes: Bytes| Tensor::from_bytes(DType::U8, vec![bytes.len()], bytes).unwrap();
        let value = vec![tensor(model.slice(100..8000)), tensor(own.clone()), tensor(own)];
        let file = bytes_of(&Entry::new(Key(7), &value, std::slice::from_ref(&model), &Files::default()).unwrap());
        assert!(file.len() < 5500, "{}", file.len());
        assert_eq!(read(&file.into(), Key(7), &[Bytes::copy_from_slice(&model)], &Files::default()), Some(value));
    }
}
