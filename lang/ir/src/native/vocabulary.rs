//! Ops that look elements up in a table held in their attributes.

use std::collections::HashMap;

use bytes::Bytes;

use super::arguments::{int, list, string, tensor};
use super::key::Key;
use crate::{Attr, Attrs, Core, DType, Datum, Dim, OpError, Tensor, refuse};

fn strings(texts: Vec<&str>) -> Tensor {
    Tensor::from_strings(vec![texts.len()], texts.iter().map(|text| Bytes::copy_from_slice(text.as_bytes())).collect())
}

fn flat_attribute(attrs: &Attrs, name: &str) -> Option<Tensor> {
    if let Attr::Tensor(tensor) = attrs.get(name)? { Some(tensor.reshaped(vec![tensor.len()])) } else { None }
}

/// The vector in whichever of `NAME_tensor`, `NAME_strings`, `NAME_int64s` and `NAME_floats` is given.
pub fn column(attrs: &Attrs, name: &str) -> Result<Tensor, OpError> {
    let given = [
        flat_attribute(attrs, &format!("{name}_tensor")),
        list(attrs, &format!("{name}_strings"), Attr::as_str).map(strings),
        list(attrs, &format!("{name}_int64s"), Attr::as_int).map(Tensor::vector),
        list(attrs, &format!("{name}_floats"), |attr| Some(attr.as_float()? as f32)).map(Tensor::vector),
    ];
    let mut given = given.into_iter().flatten();
    match (given.next(), given.next()) {
        (Some(only), None) => Ok(only),
        _ => refuse!("exactly one of the attributes `{name}_*` must be given"),
    }
}

fn default_label(attrs: &Attrs, dtype: DType) -> Result<Tensor, OpError> {
    match flat_attribute(attrs, "default_tensor") {
        Some(given) if given.len() == 1 && given.dtype() == dtype => Ok(given),
        Some(given) => refuse!("`default_tensor` must be one {dtype}, not {}", given.ty()),
        None if dtype == DType::String => Ok(strings(vec![string(attrs, "default_string").unwrap_or_default()])),
        None if dtype.is_float() => {
            Tensor::vector(vec![attrs.get("default_float").and_then(Attr::as_float).unwrap_or(-0.0)]).cast(dtype)
        }
        None => Tensor::vector(vec![int(attrs, "default_int64").unwrap_or(-1)]).cast(dtype),
    }
}

/// Each element's value in the table, or the default. Of equal keys, the last counts.
pub fn label_encoder(attrs: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    let (x, keys, values) = (tensor(operands, 0)?, column(attrs, "keys")?, column(attrs, "values")?);
    if keys.dtype() != x.dtype() || keys.len() != values.len() {
        refuse!("cannot map {} by the keys {} to the values {}", x.ty(), keys.ty(), values.ty());
    }
    let rows: HashMap<Key, i64> = Key::all(&keys)?.into_iter().zip(0..).collect();
    let found = Key::all(x)?.iter().map(|key| rows.get(key).copied().unwrap_or(values.len() as i64)).collect();
    let labels = Core::Concat { axis: 0 }.compute(&[&values, &default_label(attrs, values.dtype())?])?;
    Ok(vec![Core::Gather { axis: 0 }.compute(&[&labels, &Tensor::new(x.shape().to_vec(), found)])?.into()])
}

fn counts(attrs: &Attrs, name: &str) -> Result<Vec<usize>, OpError> {
    list(attrs, name, |attr| attr.as_dim()?.as_usize())
        .ok_or_else(|| OpError::Invalid(format!("`{name}` cannot be negative")))
}

/// The n-grams in `pool`, in which those of length `n + 1` start at `starts[n]`.
fn grams<'a>(pool: &'a [Key], starts: &[usize]) -> Result<Vec<&'a [Key]>, OpError> {
    let mut grams = vec![];
    for (length, &start) in (1..).zip(starts) {
        match pool.get(start..starts.get(length).copied().unwrap_or(pool.len())) {
            Some(run) if run.len().is_multiple_of(length) => grams.extend(run.chunks(length)),
            _ => refuse!("`ngram_counts` is {starts:?}, which does not fit a pool of {} items", pool.len()),
        }
    }
    Ok(grams)
}

/// Each run of `length` items of `row` that lie evenly, with up to `skips` others between neighbours.
fn skip_grams(row: &[Key], length: usize, skips: usize) -> impl Iterator<Item = Vec<Key>> {
    let widest = if length == 1 { 1 } else { skips.min(row.len()) + 1 };
    (1..=widest).flat_map(move |step| {
        row.windows((length - 1) * step + 1).map(move |window| window.iter().step_by(step).cloned().collect())
    })
}

/// How often each n-gram of the pool occurs in each row, weighted as `mode` says.
pub fn tf_idf_vectorizer(attrs: &Attrs, operands: &[Option<Datum>]) -> Result<Vec<Datum>, OpError> {
    let (x, pool) = (tensor(operands, 0)?, column(attrs, "pool")?);
    let ([_] | [_, _], Some((&tokens, outer))) = (x.shape(), x.shape().split_last()) else {
        refuse!("the tokens must have rank 1 or 2, but are {}", x.ty());
    };
    if (x.dtype() == DType::String) != (pool.dtype() == DType::String) {
        refuse!("cannot look {} up in a pool of {}", x.ty(), pool.dtype());
    }
    let count = |name| int(attrs, name).and_then(|value| usize::try_from(value).ok());
    let (shortest, longest, skips) = match ["min_gram_length", "max_gram_length", "max_skip_count"].map(count) {
        [Some(shortest), Some(longest), Some(skips)] if (1..=longest).contains(&shortest) => (shortest, longest, skips),
        _ => refuse!("`min_gram_length` must be from 1 to `max_gram_length`, and `max_skip_count` at least 0"),
    };
    let weigh: fn(f32, f32) -> f32 = match string(attrs, "mode").unwrap_or_default() {
        "TF" => |count, _| count,
        "IDF" => |count, weight| count.min(1.0) * weight,
        "TFIDF" => |count, weight| count * weight,
        other => refuse!("`mode` cannot be {other:?}"),
    };
    let (pool, starts, columns) = (Key::all(&pool)?, counts(attrs, "ngram_counts")?, counts(attrs, "ngram_indexes")?);
    let weights = list(attrs, "weights", Attr::as_float).unwrap_or_else(|| vec![1.0; columns.len()]);
    let grams = grams(&pool, &starts)?;
    if columns.len() != grams.len() || weights.len() != grams.len() {
        refuse!("`ngram_indexes` and `weights` need an entry for each of the pool's {} n-grams", grams.len());
    }
    let numbers: HashMap<&[Key], usize> = grams.into_iter().zip(0..).collect();

    let width = columns.iter().max().map_or(0, |last| last + 1);
    let shape = [outer, &[width]].concat();
    let zeros = Core::Broadcast { shape: shape.iter().map(|&size| Dim::from(size)).collect() };
    let mut result = zeros.compute(&[&Tensor::scalar(0f32)])?.elements::<f32>().into_owned();
    for (row, scores) in Key::all(x)?.chunks(tokens.max(1)).zip(result.chunks_mut(width.max(1))) {
        let mut found = vec![0.0; columns.len()];
        let candidates = (shortest..=longest.min(starts.len())).flat_map(|length| skip_grams(row, length, skips));
        candidates.filter_map(|gram| numbers.get(&gram[..])).for_each(|&number| found[number] += 1.0);
        for ((count, &column), &weight) in found.into_iter().zip(&columns).zip(&weights) {
            scores[column] += weigh(count, weight as f32);
        }
    }
    Ok(vec![Tensor::new(shape, result).into()])
}
