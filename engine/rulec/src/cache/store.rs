//! Where a session looks for compiled code, and leaves it.

use bytes::Bytes;
use rulec_ir::OpError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::entry::{self, Entry};
use super::{Cache, Held, Key};
use crate::Error;

#[derive(Clone)]
pub struct Store {
    pub cache: Option<Cache>,
    pub held: Option<Held>,
}

impl Store {
    /// A bad entry is a miss. `shared` has the contents that it had for [`Store::put`], as the key makes sure.
    pub fn get<T: DeserializeOwned>(&self, key: Key, shared: &[Bytes]) -> Option<T> {
        let held = self.held.as_ref().and_then(|held| entry::read(&held.get(key)?, key, shared));
        held.or_else(|| {
            let file = self.cache.as_ref()?.get(key)?;
            let value = entry::read(&file, key, shared)?;
            self.held.iter().for_each(|held| held.keep(key, Entry::from_file(file.clone())));
            Some(value)
        })
    }

    pub fn put(&self, key: Key, value: &impl Serialize, shared: &[Bytes]) -> Result<(), Error> {
        let entry = Entry::new(key, value, shared).map_err(|error| OpError(error.to_string()))?;
        let written = self.cache.iter().try_for_each(|cache| cache.put(key, &entry));
        if let Some(held) = &self.held {
            held.keep(key, entry);
        }
        written
    }
}
