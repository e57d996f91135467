//! Opening a plug-in, and checking its table.

use std::path::Path;

use rulec_ir::{DeviceKind, Name, refuse};

use super::abi::{self, Entries, Table};
use crate::RunError;

/// Devices that rulec has, and names that it gives a meaning to.
const RESERVED: &[&str] =
    &["cpu", "cuda", "cuda-sim", "reference", "gpu", "replica", "cluster", "device", "job", "task"];

pub struct Plugin {
    pub name: Name,
    pub description: String,
    pub count: u32,
    pub(super) entries: Entries,
    /// The entries point into it.
    _library: libloading::Library,
}

impl Plugin {
    pub fn load(path: &Path) -> Result<Plugin, RunError> {
        Plugin::read(path)
            .map_err(|error| RunError::Device(format!("{}: cannot load the plug-in: {error}", path.display())))
    }

    fn read(path: &Path) -> Result<Plugin, RunError> {
        // The system would look for a bare name in its own folders.
        let path = path.canonicalize().map_err(|error| RunError::Device(error.to_string()))?;
        // SAFETY: the library is a plug-in, whose one export has this type and gives a table or null.
        let (library, table) = unsafe {
            let library = libloading::Library::new(&path).map_err(|error| {
                RunError::Device(std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string))
            })?;
            let Ok(export) = library.get::<unsafe extern "C" fn() -> *const Table>(b"rulec_plugin_table") else {
                refuse!(RunError::Device, "it does not export `rulec_plugin_table`");
            };
            let table = export();
            if table.is_null() {
                refuse!(RunError::Device, "`rulec_plugin_table` gave NULL");
            }
            (library, Table::read(table))
        };
        if table.struct_size == 0 {
            refuse!(RunError::Device, "its `rulec_plugin` has no `struct_size`");
        }
        if table.major != abi::MAJOR {
            refuse!(
                RunError::Device,
                "it is for version {} of the interface, and this rulec has version {}",
                table.major,
                abi::MAJOR
            );
        }
        // SAFETY: these are C strings, or null.
        let [name, description] = [table.name, table.description].map(|text| unsafe { abi::text(text) });
        let Some(name) = name else { refuse!(RunError::Device, "its `rulec_plugin` lacks `name`") };
        if DeviceKind::named(&name).is_none_or(|kind| kind.word() != name) {
            refuse!(
                RunError::Device,
                "its name `{name}` must be a lower-case letter, then such letters, digits, `_` and `-`"
            );
        }
        if RESERVED.contains(&name.as_str()) {
            refuse!(RunError::Device, "its name `{name}` is rulec's own");
        }
        let (entries, description) = (table.entries()?, description.unwrap_or_default());
        Ok(Plugin { name: name.as_str().into(), description, count: table.device_count, entries, _library: library })
    }
}
