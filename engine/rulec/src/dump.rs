//! The graph after each pass, as graph text.

use std::fs;
use std::path::{Path, PathBuf};

use rulec_dsl::Library;
use rulec_formats::{Sidecar, write_whole};
use rulec_ir::Graph;

use crate::Error;

const SIDECAR: &str = "dump.data";

/// Ends the first line of each file, so that the next dump can tell them from the user's own.
const MARK: &str = " [rulec --dump]";

pub struct Dump {
    folder: PathBuf,
    sidecar: Sidecar,
    count: usize,
    /// The first failure to write. Passes cannot be stopped from outside, so it waits for [`Dump::finish`].
    outcome: Result<(), Error>,
}

impl Dump {
    pub fn start(folder: &Path, library: &Library, input: &Graph) -> Result<Dump, Error> {
        fs::create_dir_all(folder).and_then(|()| remove_dump(folder)).map_err(|error| Error::at(folder, error))?;
        let mut dump = Dump { folder: folder.into(), sidecar: Sidecar::new(SIDECAR.into()), count: 0, outcome: Ok(()) };
        dump.add("input", &format!("input: {} ops", input.ops().count()), library, input);
        Ok(dump)
    }

    pub fn add(&mut self, pass: &str, heading: &str, library: &Library, graph: &Graph) {
        if self.outcome.is_ok() {
            let name = pass.replace(|letter: char| !letter.is_alphanumeric(), "_");
            let (path, text) =
                (self.folder.join(format!("{:02}-{name}.graph", self.count)), self.sidecar.print(library, graph));
            self.outcome = write_whole(path, |out| write!(out, "// {heading}{MARK}\n{text}")).map_err(Error::from);
            self.count += 1;
        }
    }

    pub fn finish(self) -> Result<(), Error> {
        self.sidecar.write(&self.folder)?;
        self.outcome
    }
}

/// What is left of an earlier dump would read the wrong tensors from the new sidecar.
fn remove_dump(folder: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let numbered = name.starts_with(|first: char| first.is_ascii_digit()) && name.ends_with(".graph");
        let marked = |text: String| text.lines().next().is_some_and(|line| line.ends_with(MARK));
        if numbered && fs::read_to_string(entry.path()).is_ok_and(marked) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
