//! `rulec cache`.

use clap::{Args, ValueEnum};
use rulec_ir::refuse;
use serde_json::json;

use super::terminal::print;
use crate::Error;
use crate::cache::{self, default_cache_folder};

#[derive(Args)]
pub struct Cache {
    #[arg(value_enum, default_value = "show")]
    action: Action,
    /// Print the folder, and the number and size of its entries, as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Action {
    /// Print its folder and size
    Show,
    /// Delete every entry
    Clear,
}

pub fn cache(arguments: &Cache) -> Result<(), Error> {
    let Some(folder) = default_cache_folder() else { refuse!("there is no cache folder; set RULEC_CACHE_DIR or HOME") };
    let (cache, folder) = (cache::Cache::at(&folder)?, folder.display().to_string());
    let items = if arguments.action == Action::Clear { cache.clear()? } else { cache.items()? };
    let entries = items.iter().filter(|item| !item.is_draft).count();
    let bytes: u64 = items.iter().map(|item| item.size).sum();
    let [size, limit] = [bytes, cache.limit].map(|bytes| bytes as f64 / f64::from(1 << 20));
    print(&match arguments.action {
        _ if arguments.json => {
            format!("{}\n", json!({"folder": folder, "entries": entries, "bytes": bytes, "limit_bytes": cache.limit}))
        }
        Action::Show => format!("folder   {folder}\nentries  {entries}\nsize     {size:.1} MB of {limit} MB\n"),
        Action::Clear => format!("folder   {folder}\ndeleted  {entries}\nfreed    {size:.1} MB\n"),
    })
}
