//! How much memory a protobuf message will take, worked out before it is decoded.
//!
//! An empty node is two bytes in a file and hundreds in memory, so a small file could exhaust a machine.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use rulec_ir::refuse;

use crate::{Error, Result};

const MOST: usize = 1 << 30;

/// Beyond [`FREE`], a message may take this many times its size in the file. Real models take under ten.
const MOST_GROWTH: usize = 50;
const FREE: usize = 64 << 20;

/// The decoder's own limit. Its error does not tell deep nesting from damage, so the depth is checked here.
pub const MAX_DEPTH: usize = 100;

/// What a field that is not listed takes: that of a string, or of a small message.
const UNLISTED: usize = 32;

/// A message as a part of another.
#[derive(Clone, Copy)]
pub struct Part {
    pub size: usize,
    /// Its own part with this tag, if that is a message that can be large.
    pub field: fn(u32) -> Option<Part>,
}

pub trait Footprint {
    const PART: Part;
}

/// For each message, any memory that it takes besides its struct, and the tags of its parts.
macro_rules! footprints {
    ($($message:ident $(+ $more:literal)? { $($tag:pat => $part:ident),* })*) => {$(
        impl $crate::protobuf::footprint::Footprint for $message {
            const PART: $crate::protobuf::footprint::Part = $crate::protobuf::footprint::Part {
                size: size_of::<$message>() $(+ $more)?,
                field: |tag| match tag {
                    $($tag => Some(<$part as $crate::protobuf::footprint::Footprint>::PART),)*
                    _ => None,
                },
            };
        }
    )*};
}

pub(crate) use footprints;

/// The tag and contents of each field that has a length. It ends at any damage, which the decoder will describe.
pub fn fields(mut message: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        while !message.is_empty() {
            let (tag, kind) = decode_key(&mut message).ok()?;
            if kind == WireType::LengthDelimited {
                let length = decode_varint(&mut message).ok()?.try_into().ok()?;
                return Some((tag, message.split_off(..length)?));
            }
            skip_field(kind, tag, &mut message, DecodeContext::default()).ok()?;
        }
        None
    })
}

pub fn check<M: Footprint>(message: &[u8]) -> Result<()> {
    let limit = message.len().saturating_mul(MOST_GROWTH).saturating_add(FREE).min(MOST);
    if size(M::PART, message, 0)? > limit {
        refuse!(
            Error::Limit,
            "its nodes and other parts, weights aside, would take more memory than the limit of {} MiB for a file \
             of this size",
            limit >> 20
        );
    }
    Ok(())
}

fn size(part: Part, message: &[u8], depth: usize) -> Result<usize> {
    if depth > MAX_DEPTH {
        return Err(Error::TooDeep);
    }
    let of_field = |(tag, contents)| (part.field)(tag).map_or(Ok(UNLISTED), |inner| size(inner, contents, depth + 1));
    Ok(part.size + fields(message).map(of_field).sum::<Result<usize>>()?)
}
