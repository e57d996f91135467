//! Renaming. The edit is tried on the library first, and refused if any name would then mean something else.

use std::collections::HashMap;
use std::ops::Range;

use rulec_dsl::{File, Library, Referent, Token, is_identifier, tokens};

use crate::navigation::mentions;

/// For each file that changes, the places where the new name goes.
type Edits = Vec<(File, Vec<Range<usize>>)>;

/// Of a qualified name, only the last part is renamed.
pub fn last_word(text: &str, name: Range<usize>) -> Range<usize> {
    let start = tokens(&text[name.clone()]).last().map_or(0, |(_, word)| word.start);
    name.start + start..name.end
}

pub fn rename(library: &mut Library, file: File, referent: Referent, new: &str) -> Result<Edits, String> {
    if !is_identifier(new) {
        return Err(format!("`{new}` cannot be a name"));
    }
    let files = match referent {
        Referent::Local(..) => vec![file],
        Referent::Item(key) | Referent::Parameter(key, _) if library.is_standard(key.file) => {
            return Err(format!("`{}` belongs to the standard library", key.name));
        }
        _ => library.user_files().to_vec(),
    };
    let places = |&file: &File| {
        let own = mentions(library, file).filter(|(_, mention)| mention.referent == referent);
        (file, own.map(|(range, _)| last_word(library.text(file), range)).collect::<Vec<_>>())
    };
    let edits: Vec<_> = files.iter().map(places).filter(|(_, places)| !places.is_empty()).collect();
    if let (Some((file, places)), Referent::Item(_) | Referent::Parameter(..)) = (edits.first(), referent) {
        check_readable(library, &files, &library.text(*file)[places[0].clone()])?;
    }

    let before = bindings(library, &files);
    let originals: Vec<String> = edits.iter().map(|(file, _)| library.text(*file).into()).collect();
    for ((file, places), original) in edits.iter().zip(&originals) {
        let mut text = original.clone();
        places.iter().rev().for_each(|place| text.replace_range(place.clone(), new));
        library.set_text(*file, &text);
    }
    let after = bindings(library, &files);
    edits.iter().zip(&originals).for_each(|((file, _), original)| library.set_text(*file, original));
    if before == after { Ok(edits) } else { Err(format!("`{new}` would clash with another name")) }
}

/// An item that does not parse may use the name unseen.
fn check_readable(library: &Library, files: &[File], old: &str) -> Result<(), String> {
    let mut items = files.iter().flat_map(|&file| library.items(file));
    let has_word = |text: &str| tokens(text).any(|(token, span)| token == Token::Word && text[span] == *old);
    match items.find(|&key| library.parse(key).is_err() && has_word(library.item_text(key))) {
        Some(key) => Err(format!("first mend the syntax of `{}` in {}", key.name, library.path(key.file))),
        None => Ok(()),
    }
}

/// Which mentions mean the same thing, whatever that is called; and how many errors there are.
fn bindings(library: &Library, files: &[File]) -> (Vec<usize>, usize) {
    let mut firsts = HashMap::new();
    let all = files.iter().flat_map(|&file| mentions(library, file)).enumerate();
    let groups = all.map(|(at, (_, mention))| *firsts.entry(mention.referent).or_insert(at)).collect();
    (groups, files.iter().map(|&file| library.check(file).len()).sum())
}
