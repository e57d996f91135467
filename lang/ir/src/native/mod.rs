//! Evaluator functions for the few ops that the core dialect cannot express. An `op` item names one with `= native`.

mod container;
mod detection;
mod key;
mod search;
mod text;
mod vocabulary;

use crate::{Attr, Attrs, Datum, OpError, Tensor, refuse};

/// Takes the op's settings and its operands, and gives every result that the op declares.
pub type Native = fn(&Attrs, &[Option<Datum>]) -> Result<Vec<Datum>, OpError>;

pub fn native(name: &str) -> Option<Native> {
    Some(match name {
        "assert" => assert,
        "concat_from_sequence" => container::concat_from_sequence,
        "label_encoder" => vocabulary::label_encoder,
        "non_max_suppression" => detection::non_max_suppression,
        "non_zero" => search::non_zero,
        "optional" => container::optional,
        "optional_get_element" => container::optional_get_element,
        "optional_has_element" => container::optional_has_element,
        "regex_full_match" => text::regex_full_match,
        "sequence_at" => container::sequence_at,
        "sequence_construct" => container::sequence_construct,
        "sequence_erase" => container::sequence_erase,
        "sequence_insert" => container::sequence_insert,
        "sequence_length" => container::sequence_length,
        "split_to_sequence" => container::split_to_sequence,
        "string_concat" => text::string_concat,
        "string_normalizer" => text::string_normalizer,
        "string_split" => text::string_split,
        "tf_idf_vectorizer" => vocabulary::tf_idf_vectorizer,
        "unique" => search::unique,
        _ => return None,
    })
}

/// Gives its condition, or fails the run with the strings among the other operands.
fn assert(_: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    let condition = tensor(operands, 0)?;
    if condition.bytes().contains(&0) {
        let texts = operands.iter().flatten().filter_map(Datum::as_tensor).flat_map(Tensor::strings);
        let message: String = texts.map(|text| format!(" {}", String::from_utf8_lossy(text))).collect();
        refuse!("the assertion failed{}{message}", if message.is_empty() { "" } else { ":" });
    }
    Ok(vec![condition.clone().into()])
}

fn tensor(operands: &[Option<Datum>], position: usize) -> Result<&Tensor, OpError> {
    match operands.get(position) {
        Some(Some(Datum::Tensor(tensor))) => Ok(tensor),
        _ => refuse!("operand {position} must be a tensor"),
    }
}

/// An optional operand that holds one number.
fn single<'a>(operands: &'a [Option<Datum>], position: usize, what: &str) -> Result<Option<&'a Tensor>, OpError> {
    match operands.get(position).and_then(Option::as_ref) {
        None => Ok(None),
        Some(Datum::Tensor(tensor)) if tensor.len() == 1 => Ok(Some(tensor)),
        Some(other) => refuse!("{what} must be one number, not {}", other.ty()),
    }
}

fn int(attrs: &Attrs, name: &str) -> Option<i64> {
    attrs.get(name)?.as_int()
}

fn string<'a>(attrs: &'a Attrs, name: &str) -> Option<&'a str> {
    attrs.get(name)?.as_str()
}

fn list<'a, T>(attrs: &'a Attrs, name: &str, read: impl Fn(&'a Attr) -> Option<T>) -> Option<Vec<T>> {
    attrs.get(name)?.as_list()?.iter().map(read).collect()
}

/// One of `count` places, where a negative `position` counts back from `end`.
fn place(position: i64, end: usize, count: usize) -> Option<usize> {
    let position = if position < 0 { position + end as i64 } else { position };
    usize::try_from(position).ok().filter(|&position| position < count)
}

/// The attribute `axis`, counted from the start.
fn axis(attrs: &Attrs, rank: usize) -> Result<usize, OpError> {
    let axis = int(attrs, "axis").unwrap_or(0);
    place(axis, rank, rank).ok_or_else(|| OpError(format!("`axis` is {axis}, which does not fit rank {rank}")))
}
