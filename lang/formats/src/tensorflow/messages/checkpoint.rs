//! A checkpoint: an index, and shards that hold the tensors.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};
use prost::Message;
use rulec_ir::{DType, Tensor, refuse};

use super::schema::{BundleEntry, BundleHeader};
use super::table;
use super::tensor::{dtype, from_bytes};
use crate::{Error, Files, Result};

const INDEX: &str = "the index of a TensorFlow checkpoint";

/// The shards are mapped, and nothing is read from them until a tensor is used or [verified](Checkpoint::verify).
pub struct Checkpoint {
    files: Files,
    index: PathBuf,
    entries: HashMap<Vec<u8>, BundleEntry>,
    shards: Vec<(PathBuf, Bytes)>,
}

impl Checkpoint {
    /// `prefix` is the path of the index, less its `.index`.
    pub fn open(files: &Files, prefix: &Path) -> Result<Checkpoint> {
        let named = |suffix: &str| {
            let mut path = prefix.as_os_str().to_owned();
            path.push(suffix);
            PathBuf::from(path)
        };
        let index = named(".index");
        let file = files.parse(&index, Ok)?;
        let corrupt = |detail: &str| {
            Error::Corrupt { expected: INDEX, detail: detail.into() }.or_failed_download(&file).in_file(&index)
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
            return Err(Error::Unsupported("the checkpoint is big-endian".into()).in_file(&index));
        }
        let shard = |number| {
            let path = named(&format!(".data-{number:05}-of-{num_shards:05}"));
            match files.map(&path) {
                Ok(bytes) => Ok((path, bytes)),
                Err(Error::Io(error)) if error.kind() == io::ErrorKind::NotFound => {
                    Err(Error::Io(io::Error::other("this shard of the checkpoint is missing")).in_file(&path))
                }
                Err(cause) => Err(cause.in_file(&path)),
            }
        };
        let shards = (0..num_shards).map(shard).collect::<Result<_, _>>()?;
        Ok(Checkpoint { files: files.clone(), index, entries, shards })
    }

    /// In no order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().filter_map(|key| str::from_utf8(key).ok())
    }

    fn locate(&self, name: &str) -> Result<(&BundleEntry, &Path, Bytes)> {
        let fault = |text: &str| Error::Invalid(format!("the tensor `{name}` {text}"));
        let entry = self.entries.get(name.as_bytes());
        let entry = entry.ok_or_else(|| fault("is not in the checkpoint").in_file(&self.index))?;
        if !entry.slices.is_empty() {
            return Err(Error::Unsupported(format!("the tensor `{name}` is partitioned, which is not supported"))
                .in_file(&self.index));
        }
        let shard = usize::try_from(entry.shard_id).ok().and_then(|number| self.shards.get(number));
        let (path, bytes) = shard.ok_or_else(|| fault("lies in a shard that does not exist").in_file(&self.index))?;
        match entry.offset.checked_add(entry.size).filter(|&end| end <= bytes.len() as u64) {
            Some(end) => Ok((entry, path, bytes.slice(entry.offset as usize..end as usize))),
            None => Err(fault("runs past the end of this shard, which is truncated")
                .or_failed_download(bytes)
                .in_file(path)),
        }
    }

    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let (entry, path, bytes) = self.locate(name)?;
        let decode = || match (dtype(entry.dtype)?, entry.shape.fixed()?) {
            (DType::String, (shape, count)) => match strings(bytes, count) {
                Some((strings, sum)) if sum == entry.crc32c => Ok(Tensor::from_strings(shape, strings)),
                _ => refuse!("its strings are corrupt"),
            },
            (dtype, (shape, _)) => from_bytes(dtype, shape, self.files.windowed(bytes)),
        };
        decode().map_err(|cause| cause.within("tensor", name).in_file(path))
    }

    /// Reads the whole tensor, and compares it with its checksum.
    pub fn verify(&self, name: &str) -> Result<()> {
        let (entry, path, bytes) = self.locate(name)?;
        // Strings were checked as they were decoded.
        if matches!(dtype(entry.dtype), Ok(DType::String)) || table::checksum(&bytes) == entry.crc32c {
            return Ok(());
        }
        Err(Error::Invalid(format!("the shard is corrupt: the tensor `{name}` does not match its checksum"))
            .in_file(path))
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
