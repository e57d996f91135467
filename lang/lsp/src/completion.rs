//! Completion. It reads tokens, since an item that is being typed seldom parses.

use itertools::Itertools;
use lsp_types::{CompletionItem, CompletionItemKind as Kind, Documentation, MarkupContent, MarkupKind};
use rulec_dsl::{
    BUILTIN_PASSES, BUILTINS, FIELDS, File, ItemKey, ItemKind, Library, Namespace, RESERVED, Token, tokens,
};
use rulec_ir::DType;

use crate::navigation::{parameter_text, parameters};

type Word<'t> = (Token, &'t str);

pub fn complete(library: &Library, file: File, offset: usize) -> Vec<CompletionItem> {
    let Some(item) = library.items(file).take_while(|&key| library.range(key).start < offset).last() else {
        return vec![];
    };
    let text = &library.text(file)[library.range(item).start..offset];
    let mut words: Vec<Word> = tokens(text).map(|(token, span)| (token, &text[span])).collect();
    match words.last() {
        Some((Token::Comment | Token::Invalid | Token::String, _)) => return vec![],
        // The editor filters by the word being typed.
        Some((Token::Word, _)) => _ = words.pop(),
        _ => {}
    }
    words.retain(|(token, _)| !token.is_trivia());
    let visible = |namespace| {
        let names = library.visible_names(file, namespace).into_iter().filter(|name| !name.contains('.'));
        names.filter_map(move |name| Some(declared(library, &name, library.resolve(file, namespace, name)?)))
    };
    let steps = || visible(Namespace::Step).chain(BUILTIN_PASSES.iter().map(|name| plain(name, Kind::MODULE)));
    let found: Vec<CompletionItem> = match (item.kind, &words[..]) {
        (ItemKind::Extend, [_]) | (ItemKind::Pipeline, _) => steps().collect(),
        (ItemKind::Pass | ItemKind::Extend, _) => visible(Namespace::Rule).collect(),
        (ItemKind::Test, [_, _, (_, "with")]) => steps().chain(visible(Namespace::Rule)).collect(),
        (_, [before @ .., (Token::Word | Token::Close, _), (_, ".")]) => {
            members(library, &path_ending(&words[..=before.len()]))
        }
        _ => {
            let variables = words.iter().tuple_windows().filter(|((_, before), (token, word), (_, after))| {
                *token == Token::Word
                    && *before != "."
                    && *after != "("
                    && !RESERVED.contains(word)
                    && item.name != *word
            });
            labels(library, file, &words)
                .into_iter()
                .chain(visible(Namespace::Callable))
                .chain(BUILTINS.iter().map(|builtin| plain(builtin.name, Kind::FUNCTION)))
                .chain(DType::ALL.iter().map(|dtype| plain(dtype.name(), Kind::TYPE_PARAMETER)))
                .chain(variables.map(|(_, (_, name), _)| plain(name, Kind::VARIABLE)))
                .collect()
        }
    };
    found.into_iter().unique_by(|item| item.label.clone()).collect()
}

fn plain(label: &str, kind: Kind) -> CompletionItem {
    CompletionItem { label: label.into(), kind: Some(kind), ..CompletionItem::default() }
}

fn declared(library: &Library, label: &str, key: ItemKey) -> CompletionItem {
    let documentation = MarkupContent { kind: MarkupKind::Markdown, value: library.reference(key) };
    CompletionItem {
        detail: Some(format!("{} {}", key.kind.keyword(), key.name)),
        documentation: Some(Documentation::MarkupContent(documentation)),
        ..plain(label, if key.kind == ItemKind::Op { Kind::CONSTRUCTOR } else { Kind::FUNCTION })
    }
}

/// The dotted name with which `words` end.
fn path_ending(words: &[Word]) -> String {
    let fits = |(at, (token, text)): &(usize, &Word)| if at % 2 == 0 { *token == Token::Word } else { *text == "." };
    let length = words.iter().rev().enumerate().take_while(fits).count();
    words[words.len() - length..].iter().map(|(_, text)| *text).collect()
}

/// The ops of a dialect, or else the fields of a value.
fn members(library: &Library, path: &str) -> Vec<CompletionItem> {
    let prefix = format!("{path}.");
    let member = |key: ItemKey| {
        let rest = key.name.strip_prefix(&prefix)?;
        Some(rest.split_once('.').map_or_else(|| declared(library, rest, key), |(next, _)| plain(next, Kind::MODULE)))
    };
    let ops: Vec<_> =
        library.all(Namespace::Callable).filter(|key| !key.name.contains(".before")).filter_map(member).collect();
    if ops.is_empty() { FIELDS.iter().map(|(name, _)| plain(name, Kind::FIELD)).collect() } else { ops }
}

/// At the start of an argument, the parameters that the call has not been given yet.
fn labels(library: &Library, file: File, words: &[Word]) -> Vec<CompletionItem> {
    let (mut depth, mut given, mut commas) = (0, vec![], 0);
    let opening = (0..words.len()).rev().find(|&at| {
        match words[at] {
            (Token::Close, _) => depth += 1,
            (Token::Open, _) => depth -= 1,
            (_, ",") if depth == 0 => commas += 1,
            (_, "=") if depth == 0 && at > 0 => given.push(words[at - 1].1),
            _ => {}
        }
        depth < 0
    });
    let opening = opening.filter(|&at| words[at].1 == "(" && matches!(words.last(), Some((_, "(" | ","))));
    let callee =
        opening.map(|at| path_ending(words[..at].strip_suffix(&[(Token::Punctuation, "?")]).unwrap_or(&words[..at])));
    let Some(key) = callee.and_then(|name| library.resolve(file, Namespace::Callable, name.as_str().into())) else {
        return vec![];
    };
    let positional = library.op(key.op_name()).map_or(usize::MAX, |(_, op)| op.operands.len());
    let left = parameters(library, key).into_iter().skip(usize::saturating_sub(commas, given.len()).min(positional));
    left.filter(|param| !given.contains(&param.name.name.as_str()))
        .map(|param| CompletionItem {
            detail: Some(parameter_text(library, key, param).into()),
            insert_text: Some(format!("{} = ", param.name.name)),
            // Before every name.
            sort_text: Some(format!("!{}", param.name.name)),
            ..plain(&param.name.name, Kind::PROPERTY)
        })
        .collect()
}
