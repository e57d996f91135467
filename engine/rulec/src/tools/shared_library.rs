//! Links a compiled model into a shared library, and writes it with its header and weights.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use rulec_codegen::{Compiled, Cpu};
use rulec_compile::standalone::{Parts, WeightsFile};
use rulec_formats::{Unfinished, write_together};
use rulec_ir::{OpError, Tensor, refuse};

use crate::Error;

/// With `-z defs` a function that the C library lacks is an error now, and not when the library is loaded.
const FLAGS: [&str; 7] = ["-std=gnu11", "-O2", "-fPIC", "-shared", "-pthread", "-s", "-Wl,-z,defs"];

/// Where the three files go.
pub struct Paths {
    pub library: PathBuf,
    pub header: PathBuf,
    pub weights: PathBuf,
}

impl Paths {
    /// The user has named only the library, so a file of theirs must not be lost to one of the other two.
    pub fn beside(library: &Path) -> Result<Paths, Error> {
        let [header, weights] = ["h", "weights"].map(|extension| library.with_extension(extension));
        if library.file_name().is_none() || header == library || weights == library {
            return Err(Error::at(library, Error::argument("the library needs a name such as `libmodel.so`")));
        }
        for (path, start) in [(&header, Parts::HEADER_START), (&weights, WeightsFile::START)] {
            if path.is_file() && !is_empty_or_starts_with(path, start) {
                return Err(Error::at(
                    path,
                    Error::argument("`rulec build` did not write this file; move it, or choose another `-o`"),
                ));
            }
        }
        Ok(Paths { library: library.into(), header, weights })
    }
}

fn is_empty_or_starts_with(path: &Path, start: &str) -> bool {
    let mut found = vec![];
    let read = File::open(path).and_then(|file| file.take(start.len() as u64).read_to_end(&mut found));
    read.is_ok() && start.as_bytes().starts_with(&found)
}

pub fn write(compiled: &Compiled, defaults: &[Option<Tensor>], cpu: &Cpu, paths: &Paths) -> Result<(), Error> {
    let parts = Parts::new(compiled, defaults, cpu, &paths.library.file_stem().unwrap_or_default().to_string_lossy())?;
    let library = link(cpu, &parts, paths.library.file_name().unwrap_or_default())?;
    Ok(write_together(&[
        (&paths.weights, &|out| parts.weights.write(out)),
        (&paths.header, &|out| out.write_all(parts.header.as_bytes())),
        (&paths.library, &|out| out.write_all(&library)),
    ])?)
}

/// The program and its first arguments.
fn c_compiler(target: &Cpu) -> String {
    match env::var("RULEC_CC").ok().filter(|line| !line.trim().is_empty()) {
        Some(line) => line,
        None if target.is_foreign() => format!("{}-linux-gnu-gcc", target.architecture()),
        None => "cc".into(),
    }
}

fn link(cpu: &Cpu, parts: &Parts, name: &OsStr) -> Result<Vec<u8>, Error> {
    let make = || {
        let folder = tempfile::tempdir().map_err(|error| Error::at(&env::temp_dir(), error))?;
        let path = folder.path().into();
        Ok::<_, Error>((folder, path))
    };
    let (folder, _mark) = Unfinished::new(make)?;
    let [header, source, object, library] =
        ["header.h", "model.c", "kernels.o", "model.so"].map(|name| folder.path().join(name));
    for (path, contents) in
        [(&header, parts.header.as_bytes()), (&source, parts.source.as_bytes()), (&object, &parts.object)]
    {
        fs::write(path, contents).map_err(|error| Error::at(path, error))?;
    }

    let compiler = c_compiler(cpu);
    let mut words = compiler.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).args(FLAGS).args(["-Xlinker", "-soname", "-Xlinker"]).arg(name);
    let advice = format!("install one for {}, or name one in RULEC_CC", cpu.architecture());
    match command.args([&source, &object]).args(["-lm", "-o"]).arg(&library).output() {
        Ok(output) if output.status.success() => fs::read(&library).map_err(|error| Error::at(&library, error)),
        Ok(output) => {
            let complaint = String::from_utf8_lossy(&output.stderr);
            refuse!(
                OpError::Unsupported,
                "`{compiler}` could not link the library ({})\n{}",
                output.status,
                complaint.trim_end()
            )
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            refuse!(OpError::Unsupported, "there is no C compiler `{compiler}`; {advice}")
        }
        Err(error) => refuse!(OpError::Unsupported, "cannot start the C compiler `{compiler}`: {error}"),
    }
}
