//! The package's keyword arguments, as rulec's options.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use rulec::{Device, Jit, Numerics, Options, SessionOptions};

use crate::errors::ArgumentError;

#[derive(FromPyObject)]
pub enum Source {
    Onnx(PyBackedBytes),
    Path(PathBuf),
}

impl Source {
    pub fn into_inner(self) -> rulec::Source {
        match self {
            Source::Onnx(bytes) => rulec::Source::Onnx(bytes::Bytes::from_owner(bytes)),
            Source::Path(path) => rulec::Source::Path(path),
        }
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Choices {
    rules: Vec<PathBuf>,
    disable: Vec<String>,
    pipeline: Option<String>,
    numerics: String,
    dims: BTreeMap<String, usize>,
    signature: Option<String>,
    verify: bool,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Running {
    device: String,
    threads: Option<usize>,
    jit: String,
    plugins: Vec<PathBuf>,
    seed: Option<u64>,
    cache: bool,
}

fn one_of<T: Copy>(keyword: &str, given: &str, [a, b, c]: [(&str, T); 3]) -> PyResult<T> {
    let found = [a, b, c].into_iter().find(|(name, _)| *name == given).map(|(_, value)| value);
    found.ok_or_else(|| {
        ArgumentError::new_err(format!("`{keyword}` must be {:?}, {:?} or {:?}, not {given:?}", a.0, b.0, c.0))
    })
}

impl Choices {
    pub fn options(&self) -> PyResult<Options> {
        let classes = [("exact", Numerics::Exact), ("rounding", Numerics::Rounding), ("lossy", Numerics::Lossy)];
        Ok(Options {
            rules: self.rules.clone(),
            no_verify: !self.verify,
            test_cache: rulec::default_cache_folder(),
            disabled: self.disable.clone(),
            pipeline: self.pipeline.clone(),
            numerics: one_of("numerics", &self.numerics, classes)?,
            dims: self.dims.clone().into_iter().collect(),
            signature: self.signature.clone(),
            ..Options::default()
        })
    }
}

impl Running {
    pub fn options(self) -> PyResult<SessionOptions> {
        Ok(SessionOptions {
            device: Device::named(&self.device),
            threads: self.threads,
            jit: one_of("jit", &self.jit, [("on", Jit::On), ("lazy", Jit::Lazy), ("off", Jit::Off)])?,
            plugins: self.plugins,
            seed: self.seed,
            cache: rulec::default_cache_folder().filter(|_| self.cache),
            ..SessionOptions::default()
        })
    }
}
