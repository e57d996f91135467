//! `.mlir` files: StableHLO as text.

use std::path::Path;

use rulec_dsl::Library;
use rulec_formats::write_whole;
use rulec_ir::{Graph, OpError};

use crate::Error;
use crate::encoding::read_text_within;

/// How MLIR's bytecode starts.
const BYTECODE: &[u8] = b"ML\xefR";

/// The text holds the weights, at two digits to a byte.
const MAX_BYTES: u64 = 16 << 30;

pub fn read(library: &Library, path: &Path) -> Result<Graph, Error> {
    if rulec_formats::map_whole(path).is_ok_and(|bytes| bytes.starts_with(BYTECODE)) {
        return Err(Error::at(path, "this is MLIR bytecode; write the module as text, as `as_text()` does in JAX"));
    }
    let text = read_text_within(path, MAX_BYTES).map_err(|mistake| OpError(mistake.to_string()))?;
    Ok(rulec_stablehlo::import(library, &text).map_err(|error| OpError(format!("{}:{error}", path.display())))?)
}

pub fn write(library: &Library, graph: &Graph, path: &Path) -> Result<(), Error> {
    let text = rulec_stablehlo::export(library, graph)?;
    Ok(write_whole(path, |file| file.write_all(text.as_bytes()))?)
}
