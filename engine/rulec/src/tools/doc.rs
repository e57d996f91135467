//! `rulec doc`.

use std::path::PathBuf;

use itertools::Itertools;
use rulec_dsl::{ItemKey, ItemKind, Library, Namespace, nearest};
use rulec_formats::Rules;
use rulec_ir::refuse;

use crate::Error;

const SECTIONS: [(&str, &[ItemKind]); 3] = [
    ("Ops", &[ItemKind::Op]),
    ("Rules", &[ItemKind::Rule]),
    ("Passes and pipelines", &[ItemKind::Pass, ItemKind::Pipeline]),
];

/// The reference of one op, rule, pass or function, or all of it, with what these rule files add.
pub fn reference(name: Option<&str>, files: &[PathBuf]) -> Result<String, Error> {
    let mut rules = Rules::standard()?;
    files.iter().for_each(|path| _ = rules.add(path));
    Error::unless_empty(rules.mistakes())?;
    let library = &rules.library;
    let items =
        [Namespace::Callable, Namespace::Rule, Namespace::Step].into_iter().flat_map(|space| library.all(space));
    let items: Vec<ItemKey> = items.collect();
    let Some(name) = name else { return Ok(whole(library, &items)) };
    let found = items.iter().filter(|key| spellings(key).contains(&name));
    let text = found.map(|&key| entry(library, key, "#", true)).join("\n");
    if text.is_empty() {
        let hint = nearest(name, items.iter().flat_map(spellings)).map(|near| format!("; did you mean `{near}`?"));
        refuse!(Error::argument, "there is no op, rule, pass or function `{name}`{}", hint.unwrap_or_default());
    }
    Ok(text)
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
