//! A checkpoint: an index, and shards that hold the tensors.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};
use prost::Message;
use rulec_ir::{DType, Tensor};

use super::schema::{BundleEntry, BundleHeader};
use super::table;
use super::tensor::{from_bytes, known_dtype};
use crate::error::invalid;
use crate::{Cause, FormatError, map_whole};

const INDEX: &str = "the index of a TensorFlow checkpoint";

/// The shards are mapped, and nothing is read from them until a tensor is used or [verified](Checkpoint::verify).
pub struct Checkpoint {
    index: PathBuf,
    entries: HashMap<Vec<u8>, BundleEntry>,
    shards: Vec<(PathBuf, Bytes)>,
}

impl Checkpoint {
    /// `prefix` is the path of the index, less its `.index`.
    pub fn open(prefix: &Path) -> Result<Checkpoint, FormatError> {
        let named = |suffix: &str| {
            let mut path = prefix.as_os_str().to_owned();
            path.push(suffix);
            PathBuf::from(path)
        };
        let index = named(".index");
        let file = map_whole(&index)?;
        let corrupt = |detail: &str| {
            Cause::Corrupt { expected: INDEX, detail: detail.into() }.or_failed_download(&file).at(&index)
        };
        let (mut header, mut entries) = (None, HashMap::new());
        for (key, value) in table::entries(&file).map_err(corrupt)? {
            if key.is_empty() {
                header = BundleHeader::decode(value).ok();
            } else {
                entries.insert(key, BundleEntry::decode(value).map_err(|_| corrupt("an entry is malformed"))?);
            }
        }
        let BundleHeader { num_shards, big_endian } = header.ok_or_else(|| corrupt("it has no header"))?;
        if big_endian {
            return Err(Cause::Invalid("the checkpoint is big-endian".into()).at(&index));
        }
        let shard = |number| {
            let path = named(&format!(".data-{number:05}-of-{num_shards:05}"));
            match crate::file::map(&path) {
                Ok(bytes) => Ok((path, bytes)),
                Err(Cause::Missing) => Err(Cause::Invalid("this shard of the checkpoint is missing".into()).at(&path)),
                Err(cause) => Err(cause.at(&path)),
            }
        };
        let shards = (0..num_shards).map(shard).collect::<Result<_, _>>()?;
        Ok(Checkpoint { index, entries, shards })
    }

    /// In no order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().filter_map(|key| str::from_utf8(key).ok())
    }

    fn locate(&self, name: &str) -> Result<(&BundleEntry, &Path, Bytes), FormatError> {
        let fault = |text: &str| Cause::Invalid(format!("the tensor `{name}` {text}"));
        let entry = self.entries.get(name.as_bytes());
        let entry = entry.ok_or_else(|| fault("is not in the checkpoint").at(&self.index))?;
        if !entry.slices.is_empty() {
            return Err(fault("is partitioned, which is not supported").at(&self.index));
        }
        let shard = usize::try_from(entry.shard_id).ok().and_then(|number| self.shards.get(number));
        let (path, bytes) = shard.ok_or_else(|| fault("lies in a shard that does not exist").at(&self.index))?;
        match entry.offset.checked_add(entry.size).filter(|&end| end <= bytes.len() as u64) {
            Some(end) => Ok((entry, path, bytes.slice(entry.offset as usize..end as usize))),
            None => {
                Err(fault("runs past the end of this shard, which is truncated").or_failed_download(bytes).at(path))
            }
        }
    }

    pub fn tensor(&self, name: &str) -> Result<Tensor, FormatError> {
        let (entry, path, bytes) = self.locate(name)?;
        let decode = || match (known_dtype(entry.dtype)?, entry.shape.fixed()?) {
            (DType::String, (shape, count)) => match strings(bytes, count) {
                Some((strings, sum)) if sum == entry.crc32c => Ok(Tensor::from_strings(shape, strings)),
                _ => invalid!("its strings are corrupt"),
            },
            (dtype, (shape, _)) => from_bytes(dtype, shape, crate::mapping::windowed(bytes)),
        };
        decode().map_err(|cause| cause.within("tensor", name).at(path))
    }

    /// Reads the whole tensor, and compares it with its checksum.
    pub fn verify(&self, name: &str) -> Result<(), FormatError> {
        let (entry, path, bytes) = self.locate(name)?;
        // Strings were checked as they were decoded.
        if super::dtype(entry.dtype) == Some(DType::String) || table::checksum(&bytes) == entry.crc32c {
            return Ok(());
        }
        Err(Cause::Invalid(format!("the shard is corrupt: the tensor `{name}` does not match its checksum")).at(path))
    }
}

/// The lengths come first, then four bytes of checksum, then the texts. The entry's checksum covers all of that, with
/// each length in 32 bits.
fn strings(mut bytes: Bytes, count: usize) -> Option<(Vec<Bytes>, u32)> {
    let lengths: Vec<usize> = (0..count).map(|_| table::length(&mut bytes)).collect::<Option<_>>()?;
    let summed = lengths.iter().flat_map(|&length| (length as u32).to_le_bytes()).chain(bytes.iter().copied());
    let sum = table::checksum(&summed.collect::<Vec<u8>>());
    bytes.try_get_u32().ok()?;
    let strings = lengths.into_iter().map(|length| (length <= bytes.len()).then(|| bytes.split_to(length)));
    Some((strings.collect::<Option<_>>()?, sum))
}
