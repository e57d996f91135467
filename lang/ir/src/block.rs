//! Serde for tensors and other runs of bytes. The large ones can travel beside the text, uncopied.

use std::borrow::Cow;
use std::cell::RefCell;

use bytes::Bytes;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{DType, Tensor};

/// A shorter run costs less to copy than to keep track of.
const LEAST_DETACHED: usize = 1024;

thread_local! {
    /// Serde passes no context to a field, and tensors lie deep inside types whose serde code is derived.
    static DETACHED: RefCell<Option<Vec<Bytes>>> = const { RefCell::new(None) };
}

/// Bytes that [`with_blocks`] keeps out of the text if they are many.
#[derive(Clone, Debug, Default)]
pub struct Block(pub Bytes);

#[derive(Serialize, Deserialize)]
enum Stored<'a> {
    Inline(Cow<'a, [u8]>),
    Detached(usize),
}

/// While `work` runs, a large block that is serialised joins `blocks`, and one that is deserialised comes from them.
pub fn with_blocks<T>(blocks: Vec<Bytes>, work: impl FnOnce() -> T) -> (T, Vec<Bytes>) {
    let outer = DETACHED.replace(Some(blocks));
    let result = work();
    (result, DETACHED.replace(outer).unwrap_or_default())
}

pub(crate) fn serialize<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    let stored = DETACHED.with_borrow_mut(|blocks| match blocks {
        Some(blocks) if bytes.len() >= LEAST_DETACHED => {
            blocks.push(bytes.clone());
            Stored::Detached(blocks.len() - 1)
        }
        _ => Stored::Inline(Cow::Borrowed(bytes)),
    });
    stored.serialize(serializer)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    match Stored::deserialize(deserializer)? {
        Stored::Inline(bytes) => Ok(bytes.into_owned().into()),
        Stored::Detached(number) => DETACHED
            .with_borrow(|blocks| blocks.as_ref()?.get(number).cloned())
            .ok_or_else(|| D::Error::custom("a block is missing")),
    }
}

impl Serialize for Block {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize(&self.0, serializer)
    }
}

impl<'de> Deserialize<'de> for Block {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Block, D::Error> {
        deserialize(deserializer).map(Block)
    }
}

impl Serialize for Tensor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let strings: Vec<Block> = self.strings().iter().cloned().map(Block).collect();
        (self.dtype(), self.shape(), Block(self.bytes().clone()), strings).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Tensor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Tensor, D::Error> {
        let (dtype, shape, Block(bytes), strings): (_, Vec<_>, _, Vec<Block>) = Deserialize::deserialize(deserializer)?;
        if dtype == DType::String && Tensor::count(&shape) == Some(strings.len()) {
            return Ok(Tensor::from_strings(shape, strings.into_iter().map(|Block(text)| text).collect()));
        }
        Tensor::from_bytes(dtype, shape, bytes).map_err(D::Error::custom)
    }
}
