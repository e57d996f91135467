//! The words and literals of an item, and of the functions and patterns that it uses.

use itertools::Itertools;
use rulec_dsl::ast::{Definition, Expr, Item, OpItem, Param, Span};
use rulec_dsl::{DTypeClass, ItemKey, ItemKind, Library, Namespace};
use rulec_ir::Name;
use rustc_hash::FxHashSet;

#[derive(Default)]
pub struct Vocabulary {
    words: FxHashSet<String>,
    /// Without their signs.
    pub numbers: Vec<f64>,
    /// Those numbers that are whole, which an `f64` may not hold exactly.
    pub integers: Vec<i64>,
    /// Strings that could be the value of a setting.
    pub strings: Vec<String>,
    /// Whether it names an op that changes a dtype.
    pub has_casts: bool,
}

impl Vocabulary {
    pub fn of(library: &Library, key: ItemKey) -> Vocabulary {
        let (mut found, mut items, mut done) = (Vocabulary::default(), vec![key], 0);
        while let Some(&key) = items.get(done) {
            done += 1;
            let end = match library.parse(key) {
                Ok(Item::Rule(rule)) => rule.replacement.span.end,
                Ok(Item::Fn(function) | Item::Pattern(function)) => function.body.span.end,
                Ok(Item::Op(op)) if let Definition::Body(body) = &op.definition => body.span.end,
                _ => 0,
            };
            let lines = library.source(key, Span { start: 0, end }).lines();
            let text = lines.filter(|line| !line.trim_start().starts_with("//")).join("\n");
            let quoted = text.split('"').skip(1).step_by(2);
            found.strings.extend(quoted.filter(|text| !text.is_empty() && !text.contains(' ')).map(String::from));
            // The name of a user's op has dots in it, so it is no word.
            let own_ops = library.user_files().iter().flat_map(|&file| library.items(file));
            let own_ops = own_ops.filter(|op| op.kind == ItemKind::Op && text.contains(op.name.as_str()));
            items.extend(own_ops.filter(|op| !items.contains(op)).collect_vec());
            for word in found.read(&text) {
                let used = library.resolve(key.file, Namespace::Callable, word.as_str().into());
                items.extend(used.filter(|used| used.kind != ItemKind::Op && !items.contains(used)));
                found.has_casts |=
                    used.is_some_and(|used| matches!(library.parse(used), Ok(Item::Op(op)) if converts(op)));
                found.words.insert(word);
            }
        }
        found.numbers = found.numbers.into_iter().unique_by(|number| number.to_bits()).collect();
        found.integers = found.integers.into_iter().unique().collect();
        found
    }

    /// Keeps the numbers, and gives the words.
    fn read(&mut self, text: &str) -> Vec<String> {
        let (mut words, mut rest) = (vec![], text);
        let in_word = |c: char| c.is_alphanumeric() || c == '_';
        while let Some(start) = rest.find(in_word) {
            rest = &rest[start..];
            let is_number = rest.starts_with(|c: char| c.is_ascii_digit());
            let goes_on = |at: usize, c: char| {
                in_word(c) || is_number && (c == '.' || "+-".contains(c) && rest[..at].ends_with(['e', 'E']))
            };
            let end = rest.char_indices().find(|&(at, c)| !goes_on(at, c)).map_or(rest.len(), |(at, _)| at);
            if is_number {
                let digits = rest[..end].replace('_', "");
                self.numbers.extend(digits.parse::<f64>());
                self.integers.extend(digits.parse::<i64>());
            } else {
                words.push(rest[..end].to_string());
            }
            rest = &rest[end..];
        }
        words
    }

    /// Its integers that could be a size or a count worth aiming at.
    pub fn sizes(&self, most: usize) -> Vec<usize> {
        let sizes = self.integers.iter().filter_map(|&size| usize::try_from(size).ok());
        sizes.filter(|size| (2..=most.min(i32::MAX as usize)).contains(size)).collect()
    }

    /// Whether it names an integer of 16 bits, or picks the dtype of a cast by its width.
    pub fn has_short_integers(&self) -> bool {
        self.has_any(&["i16", "u16"]) || self.has_casts && self.has_any(&["bits"])
    }

    pub fn has_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.words.contains(*word))
    }
}

/// The dtype variable or class that a parameter is declared with.
pub fn dtype_word(param: &Param) -> Option<Name> {
    param.ty.as_ref().filter(|ty| ty.container.is_none())?.word()
}

/// Whether the op gives its first operand in another dtype, which may be any.
pub fn converts(op: &OpItem) -> bool {
    let (Some(own), [(result, _)]) = (op.operands.first().and_then(dtype_word), &op.results[..]) else { return false };
    let is_other = |word: Name| word != own && DTypeClass::named(&word).is_none();
    op.bounds.is_empty() && result.head.as_ref().and_then(Expr::as_name).is_some_and(is_other)
}
