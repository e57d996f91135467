//! Ops on strings, which must be UTF-8 wherever characters matter.

use std::collections::HashSet;

use bytes::Bytes;
use itertools::Itertools;
use regex_lite::Regex;

use super::arguments::{int, list, string, tensor};
use crate::eval::{check_room, check_size};
use crate::{Attr, Attrs, Core, DType, Datum, Dim, OpError, Tensor, refuse};

fn texts(x: &Tensor) -> Result<Vec<&str>, OpError> {
    let decoded = x.strings().iter().map(|bytes| str::from_utf8(bytes)).try_collect();
    decoded.map_err(|error| OpError::Invalid(format!("a string is not UTF-8: {error}")))
}

pub fn string_concat(_: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    let (a, b) = (tensor(operands, 0)?, tensor(operands, 1)?);
    let sizes = a.shape().iter().rev().zip_longest(b.shape().iter().rev());
    let mut shape: Vec<Dim> = sizes.map(|pair| (*pair.reduce(|m, n| if *m == 1 { n } else { m })).into()).collect();
    shape.reverse();
    let broadcast = Core::Broadcast { shape };
    let (a, b) = (broadcast.compute(&[a])?, broadcast.compute(&[b])?);
    let length = a.strings().iter().chain(b.strings()).map(Bytes::len).sum();
    check_room(length, format_args!("the joined text"))?;
    let joined = a.strings().iter().zip(b.strings()).map(|(a, b)| [&a[..], b].concat().into()).collect();
    Ok(vec![Tensor::from_strings(a.shape().to_vec(), joined).into()])
}

/// At most `most` pieces between runs of white space. The last holds all that is left.
fn words(text: &str, most: usize) -> Vec<&str> {
    let (mut pieces, mut rest) = (vec![], text.trim());
    while !rest.is_empty() {
        let cut = rest.split_once(char::is_whitespace).filter(|_| pieces.len() + 1 < most);
        let (piece, after) = cut.unwrap_or((rest, ""));
        pieces.push(piece);
        rest = after.trim_start();
    }
    pieces
}

/// A row for each place of `outer`, filled up to the length of the longest.
fn padded(rows: &[Vec<&str>], outer: &[usize], filler: &str) -> Result<Tensor, OpError> {
    let width = rows.iter().map(Vec::len).max().unwrap_or(0);
    let shape = [outer, &[width]].concat();
    check_size(DType::String, &shape)?;
    let own = |piece: &str| Bytes::copy_from_slice(piece.as_bytes());
    let filler = own(filler);
    let pieces = rows.iter().flat_map(|row| row.iter().copied().map(own).pad_using(width, |_| filler.clone()));
    Ok(Tensor::from_strings(shape, pieces.collect()))
}

/// The pieces of each string, padded with empty ones along a new last axis, and their numbers.
pub fn string_split(attrs: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    let x = tensor(operands, 0)?;
    let most = int(attrs, "maxsplit").and_then(|cuts| usize::try_from(cuts).ok()).map_or(usize::MAX, |cuts| cuts + 1);
    let split = |text| match string(attrs, "delimiter") {
        None | Some("") => words(text, most),
        Some(delimiter) => text.splitn(most, delimiter).collect(),
    };
    let rows: Vec<Vec<&str>> = texts(x)?.into_iter().map(split).collect();
    let counts = Tensor::new(x.shape().to_vec(), rows.iter().map(|row| row.len() as i64).collect());
    Ok(vec![padded(&rows, x.shape(), "")?.into(), counts.into()])
}

/// Drops the stop words and changes the case of the rest. If nothing is left, the result is one empty string.
pub fn string_normalizer(attrs: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    let x = tensor(operands, 0)?;
    let ([_] | [1, _], Some((_, outer))) = (x.shape(), x.shape().split_last()) else {
        refuse!("the strings must have the shape [N] or [1, N], but are {}", x.ty());
    };
    let change: fn(&str) -> String = match string(attrs, "case_change_action").unwrap_or("NONE") {
        "NONE" => str::to_owned,
        "LOWER" => str::to_lowercase,
        "UPPER" => str::to_uppercase,
        other => refuse!("`case_change_action` cannot be {other:?}"),
    };
    if let Some(locale) = string(attrs, "locale")
        && matches!(locale.split(['_', '-', '.']).next(), Some("tr" | "az" | "lt"))
    {
        refuse!(OpError::Unsupported, "the locale {locale:?} has case rules of its own, which are not supported");
    }
    let fold = if int(attrs, "is_case_sensitive").unwrap_or(0) == 0 { str::to_lowercase } else { str::to_owned };
    let stop_words: HashSet<String> = list(attrs, "stopwords", Attr::as_str).into_iter().flatten().map(fold).collect();
    let kept = texts(x)?.into_iter().filter(|text| !stop_words.contains(&fold(text)));
    let kept: Vec<Bytes> = kept.map(|text| change(text).into()).pad_using(1, |_| Bytes::new()).collect();
    Ok(vec![Tensor::from_strings([outer, &[kept.len()]].concat(), kept).into()])
}

fn unusable(pattern: &str, error: &regex_lite::Error) -> OpError {
    OpError::Invalid(format!("the pattern {pattern:?} cannot be used: {error}"))
}

/// How text is cut into tokens.
enum Cuts {
    Characters,
    Matches(Regex),
    /// Each cuts the pieces that those before it leave.
    Separators(Vec<Regex>),
}

impl Cuts {
    fn of(attrs: &Attrs) -> Result<Cuts, OpError> {
        let regex = |pattern: &str| Regex::new(pattern).map_err(|error| unusable(pattern, &error));
        Ok(match (list(attrs, "separators", Attr::as_str).as_deref(), string(attrs, "tokenexp")) {
            (Some([""]), _) | (None, Some(".")) => Cuts::Characters,
            (Some(separators @ [_, ..]), _) => Cuts::Separators(separators.iter().copied().map(regex).try_collect()?),
            (None, Some(pattern)) if !pattern.is_empty() => Cuts::Matches(regex(pattern)?),
            _ => refuse!("either `separators` or `tokenexp` must be given, and not be empty"),
        })
    }

    fn tokens<'t>(&self, text: &'t str) -> Vec<&'t str> {
        match self {
            Cuts::Characters => text.split_inclusive(|_: char| true).collect(),
            Cuts::Matches(regex) => regex.find_iter(text).map(|found| found.as_str()).collect(),
            Cuts::Separators(separators) => separators.iter().fold(vec![text], |pieces, separator| {
                pieces.into_iter().flat_map(|piece| separator.split(piece)).collect()
            }),
        }
    }
}

/// The tokens of each string along a new last axis, perhaps between marks, and then padded.
pub fn tokenizer(attrs: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    const MARKS: [&str; 2] = ["\u{2}", "\u{3}"];
    let (x, cuts) = (tensor(operands, 0)?, Cuts::of(attrs)?);
    let Some(shortest @ 1..) = int(attrs, "mincharnum").and_then(|count| usize::try_from(count).ok()) else {
        refuse!("`mincharnum` must be at least 1");
    };
    let mut rows: Vec<Vec<&str>> = texts(x)?.into_iter().map(|text| cuts.tokens(text)).collect();
    for row in &mut rows {
        row.retain(|token| token.chars().count() >= shortest);
    }
    if int(attrs, "mark").unwrap_or(0) != 0 && rows.iter().any(|row| !row.is_empty()) {
        for row in &mut rows {
            row.insert(0, MARKS[0]);
            row.push(MARKS[1]);
        }
    }
    Ok(vec![padded(&rows, x.shape(), string(attrs, "pad_value").unwrap_or_default())?.into()])
}

pub fn regex_full_match(attrs: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    let (x, pattern) = (tensor(operands, 0)?, string(attrs, "pattern").unwrap_or_default());
    // The pattern is checked alone first, since brackets around `a)|(b` would make it valid.
    let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!(r"\A(?:{pattern})\z")));
    let whole = whole.map_err(|error| unusable(pattern, &error))?;
    let matches = texts(x)?.into_iter().map(|text| u8::from(whole.is_match(text))).collect();
    Ok(vec![Tensor::from_raw(DType::Bool, x.shape().to_vec(), matches).into()])
}
