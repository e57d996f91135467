//! The sorted table that holds a checkpoint's index. Its layout is LevelDB's.

use bytes::{Buf, Bytes};
use prost::encoding::decode_varint;

use crate::Result;

const FOOTER: usize = 48;
const MAGIC: u64 = 0xdb47_7524_8b80_fb57;

/// How many times the file's size its entries may take. Keys share their starts, and a block may be listed again.
const MAX_EXPANSION: usize = 64;

/// The form in which TensorFlow stores a checksum.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8)
}

pub fn length(bytes: &mut impl Buf) -> Option<usize> {
    decode_varint(bytes).ok()?.try_into().ok()
}

/// Every key with its value, or what is wrong.
pub fn entries(file: &Bytes) -> Result<Vec<(Vec<u8>, Bytes)>, &'static str> {
    if file.len() < FOOTER || !file.ends_with(&MAGIC.to_le_bytes()) {
        return Err("its footer is missing");
    }
    let mut footer = file.slice(file.len() - FOOTER..);
    // The first block that the footer points to holds only statistics.
    let _ = (length(&mut footer), length(&mut footer));
    let (mut all, mut room) = (vec![], file.len().saturating_mul(MAX_EXPANSION));
    for (_, place) in block(file, footer, &mut room)? {
        all.extend(block(file, place, &mut room)?);
    }
    Ok(all)
}

/// Takes what it reads and what it makes out of `room`.
fn block(file: &Bytes, mut place: Bytes, room: &mut usize) -> Result<Vec<(Vec<u8>, Bytes)>, &'static str> {
    let mut locate = || {
        let (start, size) = (length(&mut place)?, length(&mut place)?);
        let end = start.checked_add(size)?;
        Some((start..end, file.get(end..)?.get(..5)?))
    };
    let (range, trailer) = locate().ok_or("a block lies outside the file")?;
    *room = room.checked_sub(range.len()).ok_or("its blocks overlap")?;
    // A fuzzer would never get past the checksum.
    if !cfg!(fuzzing) && trailer[1..] != checksum(&file[range.start..=range.end]).to_le_bytes() {
        return Err("a block does not match its checksum");
    }
    if trailer[0] != 0 {
        return Err("a block is compressed");
    }
    block_entries(file.slice(range), room).ok_or("a block is malformed")
}

/// A key says how much it shares with the one before. The block ends in a list of offsets, and their number.
fn block_entries(mut block: Bytes, room: &mut usize) -> Option<Vec<(Vec<u8>, Bytes)>> {
    let offsets = u32::from_le_bytes(*block.last_chunk()?) as usize;
    block.truncate(block.len().checked_sub(offsets.checked_add(1)?.checked_mul(4)?)?);
    let (mut entries, mut key) = (vec![], vec![]);
    while !block.is_empty() {
        let (shared, own, size) = (length(&mut block)?, length(&mut block)?, length(&mut block)?);
        if shared > key.len() || own.checked_add(size)? > block.len() {
            return None;
        }
        *room = room.checked_sub(shared + own + size_of::<(Vec<u8>, Bytes)>())?;
        key.truncate(shared);
        key.extend(block.split_to(own));
        entries.push((key.clone(), block.split_to(size)));
    }
    Some(entries)
}
