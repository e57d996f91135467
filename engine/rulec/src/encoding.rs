//! Source text from the bytes that editors write.

use std::path::Path;

use rulec_formats::{Cause, read_within};

use crate::error::{Mistake, plain};

/// Of a rule file or a graph file, whose large tensors lie in another.
const MAX_BYTES: u64 = 256 << 20;

pub fn read_text(path: &Path) -> Result<String, Mistake> {
    read_text_within(path, MAX_BYTES)
}

/// Reads UTF-8, or UTF-16 that starts with a byte order mark.
pub fn read_text_within(path: &Path, limit: u64) -> Result<String, Mistake> {
    let unreadable = |position, message| Mistake::Unreadable { path: path.display().to_string(), position, message };
    let bytes = read_within(path, limit).map_err(|error| unreadable(None, plain(&error)))?;
    if let Some(cause) = Cause::failed_download(&bytes) {
        return Err(unreadable(None, cause.to_string()));
    }
    decode(&bytes).map_err(|(before, encoding)| {
        let line = before.rsplit('\n').next().unwrap_or_default();
        let position = (before.matches('\n').count() + 1, line.chars().count() + 1);
        unreadable(Some(position), format!("this is not valid {encoding}; save the file as UTF-8"))
    })
}

/// The error is the text before the fault, and the encoding.
fn decode(bytes: &[u8]) -> Result<String, (String, &'static str)> {
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => match str::from_utf8(rest) {
            Ok(text) => Ok(text.into()),
            Err(error) => Err((String::from_utf8_lossy(&rest[..error.valid_up_to()]).into(), "UTF-8")),
        },
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, (String, &'static str)> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::new();
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        match character {
            Ok(character) => text.push(character),
            Err(_) => return Err((text, "UTF-16")),
        }
    }
    if odd.is_empty() { Ok(text) } else { Err((text, "UTF-16")) }
}
