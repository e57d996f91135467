//! `.graph` files, and the sidecar files that hold their large tensors.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;

use bytes::Bytes;
use rulec_dsl::ast::{Item, Statement};
use rulec_dsl::{File, ItemKind, Library, print_graph};
use rulec_formats::{map_beside, write_together, write_whole};
use rulec_ir::{Graph, Tensor};

use crate::Error;

/// Kernels read aligned weights faster, and the evaluator need not copy them.
const ALIGNMENT: usize = 64;

/// Builds the one graph of a checked file, and says whether it has `require` lines.
pub fn read(library: &Library, file: File, path: &Path) -> Result<(Graph, bool), Error> {
    let keys: Vec<_> = library.items(file).filter(|key| key.kind == ItemKind::Graph).collect();
    let (Some(Ok(Item::Graph(text))), &[key]) = (keys.first().map(|&key| library.parse(key)), &keys[..]) else {
        return Err(Error::at(path, format!("a model is one `graph` item, but this file has {}", keys.len())));
    };
    let maps: RefCell<HashMap<String, Bytes>> = RefCell::default();
    let storage = |name: &str, offset: usize, length: usize| {
        let mut maps = maps.borrow_mut();
        if !maps.contains_key(name) {
            maps.insert(name.into(), map_beside(path, name).map_err(|cause| format!("`{name}`: {cause}"))?);
        }
        let bytes = &maps[name];
        match offset.checked_add(length).filter(|&end| end <= bytes.len()) {
            Some(end) => Ok(bytes.slice(offset..end)),
            None => Err(format!("`{name}` has {} bytes, too few for {length} at offset {offset}", bytes.len())),
        }
    };
    match library.build_graph(key, text, &text.result, Some(&storage)) {
        Ok(graph) => Ok((graph, text.statements.iter().any(|line| matches!(line, Statement::Require(..))))),
        Err(failure) => Err(failure.diagnostic(library).map_or_else(|| Error::at(path, &failure), Error::from)),
    }
}

/// Writes `graph`, and its large tensors to `<path>.data`.
pub fn write(library: &Library, graph: &Graph, path: &Path) -> Result<(), Error> {
    let mut sidecar = Sidecar::new(format!("{}.data", path.file_name().unwrap_or_default().to_string_lossy()));
    let text = sidecar.print(library, graph);
    let fill = |out: &mut dyn Write| out.write_all(text.as_bytes());
    match sidecar.tensors.is_empty() {
        true => Ok(write_whole(path, fill)?),
        false => Ok(write_together(&[(&path.with_file_name(&sidecar.name), &|out| sidecar.fill(out)), (path, &fill)])?),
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
    pub fn write(&self, folder: &Path) -> Result<(), Error> {
        if self.tensors.is_empty() {
            return Ok(());
        }
        Ok(write_whole(folder.join(&self.name), |out| self.fill(out))?)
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
