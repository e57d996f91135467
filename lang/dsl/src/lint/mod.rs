//! Warnings about items that have no errors.

mod impossible;
mod shadow;
mod wording;

use itertools::Itertools;

use crate::ast::Item;
use crate::diagnostic::{Code, Diagnostic, Problem};
use crate::library::{Db, File, ItemId, ItemKey, Library};

fn unused_names(library: &Library, key: ItemKey) -> Vec<Problem> {
    let mentions = library.mentions(key);
    let counts = mentions.iter().counts_by(|mention| mention.referent);
    let lone = mentions.iter().filter(|mention| mention.expects_use && counts[&mention.referent] == 1);
    lone.map(|mention| (mention.span, library.source(key, mention.span)))
        .filter(|(_, name)| !name.starts_with('_'))
        .map(|(span, name)| {
            Problem::new(Code::Unused, span, format!("`{name}` is never used"))
                .label("if that is meant, write `_` or start the name with it")
        })
        .collect()
}

#[salsa::tracked]
fn lint_item<'db>(db: &'db dyn Db, id: ItemId<'db>) -> Vec<Problem> {
    let (library, key) = (db.library(), id.key(db));
    let (Ok(item), []) = (library.parse(key), library.problems(key)) else { return vec![] };
    match item {
        // A mistake in a named pattern keeps the rule's names from being resolved.
        Item::Rule(_) => library.rule(key).map_or(vec![], |rule| {
            unused_names(library, key).into_iter().chain(impossible::never_fires(library, &rule)).collect()
        }),
        Item::Pass { .. } | Item::Extend { .. } => shadow::in_pass(library, key, item),
        _ => unused_names(library, key),
    }
}

impl Library {
    /// The file's warnings, in order.
    pub fn lint(&self, file: File) -> Vec<Diagnostic> {
        let own = |key| lint_item(self, ItemId::new(self, key)).iter().map(move |problem| self.locate(key, problem));
        let unlisted = shadow::among_unlisted(self, file).into_iter().map(|(key, problem)| self.locate(key, &problem));
        self.items(file).flat_map(own).chain(unlisted).sorted_by_key(|warning| warning.span.start).collect()
    }
}
