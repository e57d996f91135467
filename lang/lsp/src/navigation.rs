//! The name under the cursor: what it is, and where it is defined.

use std::ops::Range;

use rulec_dsl::ast::{Item, Param};
use rulec_dsl::{File, ItemKey, Library, Mention, Referent};
use rulec_ir::Name;

/// Each name in the file, with its place there.
pub fn mentions(library: &Library, file: File) -> impl Iterator<Item = (Range<usize>, &Mention)> {
    library.items(file).flat_map(move |key| {
        let start = library.range(key).start;
        library.mentions(key).iter().map(move |found| (start + found.span.start..start + found.span.end, found))
    })
}

/// A cursor just after a name is on it.
pub fn mention_at(library: &Library, file: File, offset: usize) -> Option<(Range<usize>, &Mention)> {
    mentions(library, file).find(|(range, _)| (range.start..=range.end).contains(&offset))
}

pub fn parameters(library: &Library, key: ItemKey) -> Vec<&Param> {
    match library.parse(key) {
        Ok(Item::Op(op)) => op.operands.iter().chain(&op.attrs).collect(),
        Ok(Item::Fn(function)) => function.params.iter().collect(),
        _ => vec![],
    }
}

/// As it is declared, with its type and default.
pub fn parameter_text<'l>(library: &'l Library, key: ItemKey, param: &Param) -> &'l str {
    let end = param.default.as_ref().map(|default| default.span).or(param.ty.as_ref().map(|ty| ty.span));
    library.source(key, (param.name.span.start..end.unwrap_or(param.name.span).end).into())
}

fn parameter(library: &Library, key: ItemKey, name: Name) -> Option<&Param> {
    parameters(library, key).into_iter().find(|param| param.name.name == name)
}

pub fn definition(library: &Library, referent: Referent) -> Option<(File, Range<usize>)> {
    let (key, span) = match referent {
        Referent::Local(key, span) => (key, span),
        Referent::Parameter(key, name) => (key, parameter(library, key, name)?.name.span),
        Referent::Item(key) => {
            let own = library.mentions(key).iter().find(|mention| mention.referent == referent);
            (key, own.map(|mention| mention.span).unwrap_or_default())
        }
    };
    let start = library.range(key).start;
    Some((key.file, start + span.start..start + span.end))
}

/// As Markdown.
pub fn hover(library: &Library, mention: &Mention) -> Option<String> {
    Some(match mention.referent {
        Referent::Item(key) => library.reference(key),
        Referent::Local(key, span) => format!("`{}`: {}", library.source(key, span), mention.describe()),
        Referent::Parameter(key, name) => {
            let declared = parameter_text(library, key, parameter(library, key, name)?);
            format!("```rules\n{declared}\n```\n\nA parameter of `{}`.", key.name)
        }
    })
}
