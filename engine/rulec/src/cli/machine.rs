//! `rulec cache` and `rulec devices`.

use serde_json::{Value, json};

use super::commands::{Action, Cache, Devices};
use super::terminal::print;
use crate::tools::{self, CacheUse};
use crate::{Error, ErrorKind, default_cache_folder};

pub fn cache(Cache { action, json }: Cache) -> Result<(), Error> {
    let missing = || Error::new(ErrorKind::File, "there is no cache folder; set RULEC_CACHE_DIR or HOME");
    let folder = default_cache_folder().ok_or_else(missing)?;
    let CacheUse { entries, bytes, limit_bytes } = tools::cache_use(&folder, action == Action::Clear)?;
    let [size, limit] = [bytes, limit_bytes].map(|bytes| bytes as f64 / f64::from(1 << 20));
    let folder = folder.display().to_string();
    print(&match action {
        _ if json => {
            format!("{}\n", json!({"folder": folder, "entries": entries, "bytes": bytes, "limit_bytes": limit_bytes}))
        }
        Action::Show => format!("folder   {folder}\nentries  {entries}\nsize     {size:.1} MB of {limit} MB\n"),
        Action::Clear => format!("folder   {folder}\ndeleted  {entries}\nfreed    {size:.1} MB\n"),
    })
}

pub fn devices(Devices { plugins, json }: Devices) -> Result<(), Error> {
    let rows = tools::devices(&plugins)?;
    if json {
        let entries = rows.iter().map(|(name, state)| {
            let (Ok(description) | Err(description)) = state;
            json!({ "name": name, "available": state.is_ok(), "description": description })
        });
        return print(&format!("{}\n", entries.collect::<Value>()));
    }
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    let lines = rows.into_iter().map(|(name, state)| {
        format!("{name:width$}  {}\n", state.unwrap_or_else(|cause| format!("Not available: {cause}")))
    });
    print(&lines.collect::<String>())
}
