//! `rulec doc`.

use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;
use rulec_dsl::{ItemKey, ItemKind, Library, Namespace, nearest};
use rulec_ir::refuse;

use super::terminal::print;
use crate::Error;
use crate::rules::Rules;

const SECTIONS: [(&str, &[ItemKind]); 3] = [
    ("Ops", &[ItemKind::Op]),
    ("Rules", &[ItemKind::Rule]),
    ("Passes and pipelines", &[ItemKind::Pass, ItemKind::Pipeline]),
];

#[derive(Args)]
pub struct Doc {
    /// An op, rule, pass, pipeline, function or pattern [default: the whole reference]
    name: Option<String>,
    /// Add a rule file; may repeat
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
}

pub fn doc(arguments: &Doc) -> Result<(), Error> {
    let mut rules = Rules::standard()?;
    arguments.rules.iter().for_each(|path| _ = rules.add(path));
    Error::unless_empty(rules.mistakes())?;
    let library = &rules.library;
    let items =
        [Namespace::Callable, Namespace::Rule, Namespace::Step].into_iter().flat_map(|space| library.all(space));
    let items: Vec<ItemKey> = items.collect();
    let Some(name) = &arguments.name else { return print(&whole(library, &items)) };
    let found = items.iter().filter(|key| spellings(key).contains(&name.as_str()));
    let text = found.map(|&key| entry(library, key, "#", true)).join("\n");
    if text.is_empty() {
        let hint = nearest(name, items.iter().flat_map(spellings)).map(|near| format!("; did you mean `{near}`?"));
        refuse!("there is no op, rule, pass or function `{name}`{}", hint.unwrap_or_default());
    }
    print(&text)
}

/// For an old form of an op, the op's name and the opset that ended the form.
fn old_form(key: &ItemKey) -> Option<(&'static str, u32)> {
    let (name, opset) = key.name.as_str().rsplit_once(".before")?;
    Some((name, opset.parse().ok()?))
}

/// Its name with its dialect, and without.
fn spellings(key: &ItemKey) -> [&'static str; 2] {
    let name = old_form(key).map_or(key.name.as_str(), |(name, _)| name);
    [name, name.rsplit('.').next().unwrap_or(name)]
}

fn entry(library: &Library, key: ItemKey, level: &str, with_line: bool) -> String {
    let title =
        old_form(&key).map_or(format!("`{}`", key.name), |(name, opset)| format!("`{name}` before opset {opset}"));
    let line = library.text(key.file)[..library.range(key).start].matches('\n').count() + 1;
    let line = if with_line { format!(":{line}") } else { String::new() };
    format!("{level} {title}\n\n{}\n\nDefined at `{}{line}`.\n", library.reference(key), library.path(key.file))
}

/// It has no line numbers, so that a copy of it changes only with the declarations.
fn whole(library: &Library, items: &[ItemKey]) -> String {
    let section = |(title, kinds): (&str, &[ItemKind])| {
        let own = items.iter().filter(|key| kinds.contains(&key.kind)).sorted_by_key(|key| spellings(key)[0]);
        format!("\n## {title}\n\n{}", own.map(|&key| entry(library, key, "###", false)).join("\n"))
    };
    format!("# Reference\n{}", SECTIONS.map(section).concat())
}
