//! Times diagnostics after an edit to one rule, with every file of the standard library open.

use std::path::{Path, PathBuf};
use std::time::Instant;

use rulec_dsl::{ItemKind, Library};
use rulec_lsp::{Disk, Workspace};

/// Every document is open, so nothing is read.
struct NoDisk;

impl Disk for NoDisk {
    fn read(&self, path: &Path) -> Result<String, String> {
        Err(format!("{} is not open", path.display()))
    }

    fn identity(&self, path: &Path) -> PathBuf {
        path.into()
    }

    fn rule_files(&self, _: &Path) -> Vec<PathBuf> {
        vec![]
    }

    fn standard_path(&self, name: &str) -> PathBuf {
        Path::new("/").join(name)
    }

    fn provide_standard(&self, _: &str, _: &str) -> Result<(), String> {
        Ok(())
    }
}

fn main() {
    let uri = |name: &str| format!("file:///{name}").parse().expect("the names are plain");
    let mut workspace = Workspace::new(Library::new(rulec_stdlib::FILES), &NoDisk);
    let started = Instant::now();
    rulec_stdlib::FILES.iter().for_each(|&(name, text)| workspace.edit(uri(name), 0, text.into()));
    workspace.diagnostics();
    let lines: usize = rulec_stdlib::FILES.iter().map(|(_, text)| text.lines().count()).sum();
    println!("{} files, {lines} lines: first diagnostics in {:.1?}", rulec_stdlib::FILES.len(), started.elapsed());

    let (library, mut times) = (Library::new(rulec_stdlib::FILES), vec![]);
    let items = library.standard_files().iter().flat_map(|&file| library.items(file));
    for rule in items.filter(|key| key.kind == ItemKind::Rule) {
        let (name, original) = (library.path(rule.file), library.text(rule.file));
        let mut edited = original.to_string();
        edited.insert_str(library.range(rule).end - 1, " + mistake ");
        let started = Instant::now();
        workspace.edit(uri(name), 1, edited);
        let published = workspace.diagnostics();
        times.push(started.elapsed());
        assert!(published.iter().any(|file| !file.diagnostics.is_empty()), "`{}` shows no mistake", rule.name);
        workspace.edit(uri(name), 2, original.into());
        workspace.diagnostics();
    }
    times.sort();
    let [median, slowest] = [times.len() / 2, times.len() - 1].map(|at| times[at]);
    println!("an edit to each of {} rules: median {median:.1?}, slowest {slowest:.1?}", times.len());
}
