//! Names this build by its sources, so that the compile cache tells apart two builds of one version.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs};

fn children(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|item| item.path()).collect();
    paths.sort();
    paths
}

fn digest(path: &Path, hasher: &mut DefaultHasher) {
    path.file_name().hash(hasher);
    fs::read(path).ok().hash(hasher);
    children(path).iter().for_each(|child| digest(child, hasher));
}

fn main() -> Result<(), env::VarError> {
    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("../..");
    let layers = ["lang", "rules", "codegen", "engine"].map(|layer| root.join(layer));
    let crates = layers.iter().flat_map(|layer| children(layer).into_iter().chain([layer.clone()]));
    let mut hasher = DefaultHasher::new();
    for source in crates.map(|folder| folder.join("src")).chain([root.join("Cargo.lock")]).filter(|path| path.exists())
    {
        println!("cargo::rerun-if-changed={}", source.display());
        digest(&source, &mut hasher);
    }
    println!("cargo::rustc-env=RULEC_BUILD={}+{:016x}", env::var("CARGO_PKG_VERSION")?, hasher.finish());
    Ok(())
}
