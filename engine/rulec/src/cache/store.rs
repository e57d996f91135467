//! Where a session looks for compiled code, and leaves it.

use bytes::Bytes;
use rulec_codegen::{CodegenError, Kernels, Target, llvm_version};
use rulec_formats::Files;
use rulec_ir::Block;
use rulec_session::Keeping;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::entry::{self, Entry};
use super::{Cache, Held, Key};
use crate::Error;

#[derive(Clone, Default)]
pub struct Store {
    pub cache: Option<Cache>,
    pub held: Option<Held>,
    /// The model's. Entries are mapped through it too, since a compiled model's weights lie in both.
    pub files: Files,
}

impl Store {
    pub fn is_nowhere(&self) -> bool {
        self.cache.is_none() && self.held.is_none()
    }

    /// A bad entry is a miss. `shared` has the contents that it had for [`Store::put`], as the key makes sure.
    pub fn get<T: DeserializeOwned>(&self, key: Key, shared: &[Bytes]) -> Option<T> {
        let held = self.held.as_ref().and_then(|held| entry::read(&held.get(key)?, key, shared, &self.files));
        held.or_else(|| {
            let file = self.cache.as_ref()?.get(key, &self.files)?;
            let value = entry::read(&file, key, shared, &self.files)?;
            self.held.iter().for_each(|held| held.keep(key, Entry::from_file(file.clone())));
            Some(value)
        })
    }

    pub fn put(&self, key: Key, value: &impl Serialize, shared: &[Bytes]) -> Result<(), Error> {
        let entry = Entry::new(key, value, shared, &self.files)?;
        let written = self.cache.iter().try_for_each(|cache| cache.put(key, &entry));
        if let Some(held) = &self.held {
            held.keep(key, entry);
        }
        written
    }
}

impl Keeping for Store {
    fn object(
        &self,
        kernels: &Kernels,
        target: &Target,
        make: &dyn Fn() -> Result<Block, CodegenError>,
    ) -> Result<Block, CodegenError> {
        if self.is_nowhere() {
            return make();
        }
        let key = Key::new("object", (llvm_version(), kernels, target));
        // The session has warned already, if its own entry could not be kept.
        self.get(key, &[]).map_or_else(|| make().inspect(|object| _ = self.put(key, object, &[])), Ok)
    }

    fn lend(&self, Block(weights): Block) -> Block {
        Block(self.files.windowed(weights))
    }
}
