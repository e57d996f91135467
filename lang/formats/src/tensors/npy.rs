//! NumPy's `.npy` files.
//!
//! The header is parsed here because `npyz` allocates whatever length it claims and overflows on its shape.

use std::path::Path;

use bytes::Bytes;
use rulec_ir::{DType, Tensor, refuse};

use super::{checked_shape, with_clean_bools};
use crate::{Error, Files, Result};

/// Reads an array of bools or numbers, in either byte order and either axis order.
pub fn read(path: impl AsRef<Path>) -> Result<Tensor> {
    Files::default().parse(path.as_ref(), parse)
}

fn corrupt(detail: &str) -> Error {
    Error::Corrupt { expected: "a .npy array", detail: detail.into() }
}

fn parse(file: Bytes) -> Result<Tensor> {
    let (header, data) = split(&file).ok_or_else(|| corrupt("no complete header").or_failed_download(&file))?;
    let (descr, fortran, dims) = fields(header).ok_or_else(|| corrupt("no plain `descr`, order or `shape`"))?;
    let Some(dtype) = dtype(descr.trim_start_matches(['<', '>', '|', '='])) else {
        refuse!(
            Error::Unsupported,
            "the element type `{descr}` is not supported; use bools, integers, floats or complex numbers"
        );
    };
    let shape = checked_shape(&dims)?;
    let mut data = file.slice_ref(data);
    if Tensor::count(&shape).and_then(|count| count.checked_mul(dtype.size())) != Some(data.len()) {
        return Err(corrupt(&format!("{} bytes of data do not make {dtype}{shape:?}", data.len())));
    }
    if descr.starts_with('>') {
        let mut swapped = data.to_vec();
        let width = if dtype.is_complex() { dtype.size() / 2 } else { dtype.size() };
        swapped.chunks_exact_mut(width).for_each(<[u8]>::reverse);
        data = swapped.into();
    }
    if fortran {
        data = row_major(&data, &shape, dtype.size()).into();
    }
    Ok(Tensor::from_bytes(dtype, shape, with_clean_bools(dtype, data))?)
}

/// The header's text, and the data after it.
fn split(file: &[u8]) -> Option<(&str, &[u8])> {
    let (length, rest) = match file.strip_prefix(b"\x93NUMPY")? {
        [1, _, a, b, rest @ ..] => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        [2 | 3, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => return None,
    };
    let (header, data) = rest.split_at_checked(length as usize)?;
    Some((str::from_utf8(header).ok()?, data))
}

/// The values in `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
fn fields(header: &str) -> Option<(&str, bool, Vec<i64>)> {
    const QUOTES: [char; 2] = ['\'', '"'];
    let value = |key: &str| {
        let after_key = header.split_once(key)?.1.strip_prefix(QUOTES)?;
        Some(after_key.trim_start().strip_prefix(':')?.trim_start())
    };
    let descr = value("descr")?.strip_prefix(QUOTES)?.split_once(QUOTES)?.0;
    let fortran = value("fortran_order")?.starts_with("True");
    let sizes = value("shape")?.strip_prefix('(')?.split_once(')')?.0.split(',').map(str::trim);
    // Python 2 wrote long integers as `3L`.
    let dims = sizes.filter(|size| !size.is_empty()).map(|size| size.trim_end_matches('L').parse().ok());
    Some((descr, fortran, dims.collect::<Option<_>>()?))
}

fn dtype(code: &str) -> Option<DType> {
    let (kind, bytes) = code.split_at_checked(1)?;
    match (kind, bytes.parse::<u8>().ok()?) {
        ("b", 1) => Some(DType::Bool),
        ("i" | "u" | "f" | "c", bytes) => DType::from_name(&format!("{kind}{}", usize::from(bytes) * 8)),
        _ => None,
    }
}

/// Reorders elements of `size` bytes whose first axis varies fastest.
fn row_major(data: &[u8], shape: &[usize], size: usize) -> Vec<u8> {
    let axes: Vec<usize> = shape.iter().copied().filter(|&dim| dim > 1).collect();
    let mut ordered = Vec::with_capacity(data.len());
    for position in 0..data.len() / size {
        let (_, source) = axes.iter().rev().fold((position, 0), |(rest, at), dim| (rest / dim, at * dim + rest % dim));
        ordered.extend_from_slice(&data[source * size..][..size]);
    }
    ordered
}

#[cfg(test)]
mod tests {
    use super::*;

    fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Bytes {
        let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}  \n");
        [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat().into()
    }

    #[test]
    fn reads_both_byte_orders() {
        assert_eq!(parse(npy("<f4", "False", "()", &1.5f32.to_le_bytes())).unwrap(), Tensor::scalar(1.5f32));
        assert_eq!(parse(npy(">i2", "False", "(2,)", &[1, 2, 0, 3])).unwrap(), Tensor::vector(vec![258i16, 3]));
        let complex = parse(npy(">c8", "False", "()", &[1f32.to_be_bytes(), 2f32.to_be_bytes()].concat()));
        assert_eq!(complex.unwrap(), Tensor::from_raw(DType::C64, vec![], vec![1f32, 2.0]));
    }

    #[test]
    fn reads_fortran_order() {
        let tensor = parse(npy("|u1", "True", "(2, 3, 2)", &[0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11])).unwrap();
        assert_eq!(tensor, Tensor::new(vec![2, 3, 2], (0..12u8).collect()));
    }

    #[test]
    fn normalises_bools() {
        assert_eq!(parse(npy("|b1", "False", "(2,)", &[0, 7])).unwrap().bytes()[..], [0, 1]);
    }

    #[test]
    fn names_what_is_wrong() {
        for (file, message) in [
            (npy("<f4", "False", "(2,)", &[0; 4]), "4 bytes of data do not make f32[2]"),
            (npy("<f4", "False", "(4294967296, 4294967296)", &[]), "too large"),
            (npy("<f4", "False", "(-1,)", &[]), "negative"),
            (npy("|O", "False", "()", &[]), "`|O` is not supported"),
            (Bytes::from_static(b"\x93NUMPY\x02\x00\xff\xff\xff\xff"), "no complete header"),
            (Bytes::new(), "empty"),
        ] {
            let error = parse(file).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
