//! The entries of one session, kept so that it can be sent to another process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

use super::Key;
use super::entry::Entry;

/// A session that compiles for ever new values keeps no more than this.
const MAX_HELD: usize = 256;

/// Their large blocks are the ones that the session runs on, so they take little room of their own.
#[derive(Clone, Default)]
pub struct Held(Arc<Mutex<HashMap<u128, Entry>>>);

impl Held {
    pub fn new(files: HashMap<u128, Bytes>) -> Held {
        Held(Arc::new(Mutex::new(files.into_iter().map(|(key, file)| (key, Entry::from_file(file))).collect())))
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<u128, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn get(&self, key: Key) -> Option<Bytes> {
        self.lock().get(&key.0).map(Entry::to_file)
    }

    pub(super) fn keep(&self, key: Key, entry: Entry) {
        let mut entries = self.lock();
        if entries.len() < MAX_HELD {
            entries.insert(key.0, entry);
        }
    }

    pub fn files(&self) -> HashMap<u128, Bytes> {
        self.lock().iter().map(|(&key, entry)| (key, entry.to_file())).collect()
    }
}
