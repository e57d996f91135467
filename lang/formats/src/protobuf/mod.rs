//! Protobuf messages to and from bytes.

pub mod footprint;

use std::io::{self, Write};

use bytes::buf::UninitSlice;
use bytes::{BufMut, Bytes};
use prost::Message;

use crate::{Error, Result};
use footprint::Footprint;

/// Decodes a message whose `Bytes` fields share `bytes`. prost's recursion limit protects the stack.
pub fn parse<M: Message + Default + Footprint>(bytes: &Bytes, expected: &'static str) -> Result<M> {
    footprint::check::<M>(bytes)?;
    let corrupt = |detail| Error::Corrupt { expected, detail }.or_failed_download(bytes);
    M::decode(bytes.clone()).map_err(|error| corrupt(error.to_string()))
}

/// The fields that remain in `message` once the interesting ones have been taken out.
pub fn pack_rest(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}

pub fn unpack_rest<M: Message + Default>(rest: &Bytes) -> Result<M> {
    M::decode(rest.clone()).map_err(|_| Error::Invalid("the metadata belongs to another kind of item".into()))
}

/// ONNX treats an empty string as an absent one, which is shorter.
pub fn unless_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

/// Encodes a message through a buffer of fixed size.
pub fn stream(message: &impl Message, out: &mut dyn Write) -> io::Result<()> {
    let size = message.encoded_len().clamp(1, 256 << 10);
    let mut spout = Spout { buffer: vec![0; size], used: 0, out, result: Ok(()) };
    message.encode(&mut spout)?;
    spout.drain();
    spout.result
}

/// A writer in the shape that prost encodes into. That shape cannot fail, so the first error is kept for later.
struct Spout<'a> {
    buffer: Vec<u8>,
    used: usize,
    out: &'a mut dyn Write,
    result: io::Result<()>,
}

impl Spout<'_> {
    fn drain(&mut self) {
        if self.result.is_ok() {
            self.result = self.out.write_all(&self.buffer[..self.used]);
        }
        self.used = 0;
    }
}

// SAFETY: `chunk_mut` is never empty, as the endless `remaining_mut` requires, and the buffer is initialised from
// the start and only ever reached through checked slicing.
unsafe impl BufMut for Spout<'_> {
    fn remaining_mut(&self) -> usize {
        usize::MAX
    }

    unsafe fn advance_mut(&mut self, count: usize) {
        self.used += count;
    }

    fn chunk_mut(&mut self) -> &mut UninitSlice {
        if self.used == self.buffer.len() {
            self.drain();
        }
        UninitSlice::new(&mut self.buffer[self.used..])
    }
}
