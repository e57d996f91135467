//! StableHLO text to typed graphs, and back.
//!
//! An op's meaning is its `op` item in the library. Rust knows only the ops that give a module its structure:
//! constants, calls, tuples and regions. Writing goes the other way, from the core ops that any body comes to.

mod export;
mod fault;
mod import;
mod syntax;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rulec_dsl::Library;
use rulec_ir::Graph;

use crate::{Error, Files, Result, Rewriter};

pub use export::export;
pub use import::import;

/// How MLIR's bytecode starts.
const BYTECODE: &[u8] = b"ML\xefR";

/// The text holds the weights, at two digits to a byte.
const MAX_BYTES: u64 = 16 << 30;

pub(crate) fn read(
    library: &Library,
    user_files: &[rulec_dsl::File],
    rewriter: Rewriter,
    files: &Files,
    path: &Path,
) -> Result<Graph> {
    if is_bytecode(path) {
        let advice = "this is MLIR bytecode; write the module as text, as `as_text()` does in JAX";
        return Err(Error::Unsupported(advice.into()).in_file(path));
    }
    let rewrite = |graph: &Graph, node| rewriter(library, user_files, graph, node);
    import::import_rewriting(library, &files.text(path, MAX_BYTES)?, &rewrite).map_err(|error| error.in_file(path))
}

/// A pipe is not looked into, as it can be read only once.
fn is_bytecode(path: &Path) -> bool {
    let mut start = [0; BYTECODE.len()];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == BYTECODE
}
