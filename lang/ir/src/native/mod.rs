//! Evaluator functions for the few ops that the core dialect cannot express. An `op` item names one with `= native`.

mod arguments;
mod container;
mod detection;
mod key;
mod map;
mod search;
mod text;
mod vocabulary;

use crate::{Attrs, Datum, OpError, Tensor, refuse};

/// Takes the op's settings and its operands, and gives every result that the op declares.
pub type Native = fn(&Attrs, &[Option<Datum>]) -> Result<Vec<Datum>, OpError>;

pub fn native(name: &str) -> Option<Native> {
    Some(match name {
        "assert" => assert,
        "concat_from_sequence" => container::concat_from_sequence,
        "count_to" => search::count_to,
        "label_encoder" => vocabulary::label_encoder,
        "map_entries" => map::map_entries,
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
        "tokenizer" => text::tokenizer,
        "unique" => search::unique,
        "zip_map" => map::zip_map,
        _ => return None,
    })
}

/// Gives its condition, or fails the run with the strings among the other operands.
fn assert(_: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    let condition = arguments::tensor(operands, 0)?;
    if condition.bytes().contains(&0) {
        let texts = operands.iter().flatten().filter_map(Datum::as_tensor).flat_map(Tensor::strings);
        let message: String = texts.map(|text| format!(" {}", String::from_utf8_lossy(text))).collect();
        refuse!("the assertion failed{}{message}", if message.is_empty() { "" } else { ":" });
    }
    Ok(vec![condition.clone().into()])
}
