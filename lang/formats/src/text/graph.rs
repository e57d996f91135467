//! `.graph` files, and the sidecar files that hold their large tensors.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;

use rulec_dsl::ast::{Item, Statement};
use rulec_dsl::{File, ItemKind, Library, expand_as_typed, print_graph};
use rulec_ir::{Graph, Tensor};

use crate::file::Folder;
use crate::{Error, Files, Mistake, Result, write_together, write_whole};

/// Kernels read aligned weights faster, and the evaluator need not copy them.
const ALIGNMENT: usize = 64;

/// Builds the one graph of a checked file, and says whether it has `require` lines.
pub fn read(library: &Library, files: &Files, file: File, path: &Path, assuming: bool) -> Result<(Graph, bool)> {
    let keys: Vec<_> = library.items(file).filter(|key| key.kind == ItemKind::Graph).collect();
    let (Some(Ok(Item::Graph(text))), &[key]) = (keys.first().map(|&key| library.parse(key)), &keys[..]) else {
        return Err(
            Error::Invalid(format!("a model is one `graph` item, but this file has {}", keys.len())).in_file(path)
        );
    };
    let folder = RefCell::new(Folder::of(files, path));
    let storage = |name: &str, offset: usize, length: usize| {
        let bytes = folder.borrow_mut().map(name).map_err(|cause| format!("`{name}`: {cause}"))?;
        match offset.checked_add(length).filter(|&end| end <= bytes.len()) {
            Some(end) => Ok(bytes.slice(offset..end)),
            None => Err(format!("`{name}` has {} bytes, too few for {length} at offset {offset}", bytes.len())),
        }
    };
    match library.build_model(key, text, &storage, assuming) {
        Ok(graph) => {
            // PyTorch's ops give way to their bodies at once, so that a user's rules meet what an export would hold.
            let graph = expand_as_typed(library, graph, &|_, node| node.op.starts_with("aten."));
            Ok((graph, text.statements.iter().any(|line| matches!(line, Statement::Require(..)))))
        }
        Err(failure) if let Some(found) = failure.diagnostic(library) => {
            Err(Error::Mistakes(vec![Mistake::InText(found)]))
        }
        Err(failure) => Err(Error::from(failure).in_file(path)),
    }
}

/// Writes `graph`, and its large tensors to `<path>.data`.
pub fn write(library: &Library, graph: &Graph, path: &Path) -> Result<()> {
    let mut sidecar = Sidecar::new(format!("{}.data", path.file_name().unwrap_or_default().to_string_lossy()));
    let text = sidecar.print(library, graph);
    let fill = |out: &mut dyn Write| out.write_all(text.as_bytes());
    match sidecar.tensors.is_empty() {
        true => write_whole(path, fill),
        false => write_together(&[(&path.with_file_name(&sidecar.name), &|out| sidecar.fill(out)), (path, &fill)]),
    }
}

/// The large tensors of some graphs, each stored once.
pub struct Sidecar {
    name: String,
    /// In the order of their offsets.
    tensors: Vec<(usize, Tensor)>,
    offsets: HashMap<Tensor, usize>,
}

impl Sidecar {
    pub fn new(name: String) -> Sidecar {
        Sidecar { name, tensors: vec![], offsets: HashMap::new() }
    }

    /// The text of `graph`, which refers to this file for its large tensors.
    pub fn print(&mut self, library: &Library, graph: &Graph) -> String {
        print_graph(library, graph, &mut |tensor| (self.name.clone(), self.store(tensor)))
    }

    fn store(&mut self, tensor: &Tensor) -> usize {
        // A reshaped weight has the same bytes.
        *self.offsets.entry(tensor.reshaped(vec![tensor.len()])).or_insert_with(|| {
            let end = self.tensors.last().map_or(0, |(offset, last)| offset + last.bytes().len());
            self.tensors.push((end.next_multiple_of(ALIGNMENT), tensor.clone()));
            end.next_multiple_of(ALIGNMENT)
        })
    }

    /// Writes nothing if no tensor was large.
    pub fn write(&self, folder: &Path) -> Result<()> {
        if self.tensors.is_empty() {
            return Ok(());
        }
        write_whole(folder.join(&self.name), |out| self.fill(out))
    }

    fn fill(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut end = 0;
        for (offset, tensor) in &self.tensors {
            out.write_all(&[0; ALIGNMENT][..offset - end])?;
            out.write_all(tensor.bytes())?;
            end = offset + tensor.bytes().len();
        }
        Ok(())
    }
}
