//! Snapshots of rewrites and of diagnostics. `cargo insta review` shows and accepts changes.

use std::fs;
use std::path::{Path, PathBuf};

use rulec::{Error, Format, Model, Numerics, Options};

/// From the crate's folder, so that no snapshot holds a machine's path.
pub fn relative(path: &Path) -> PathBuf {
    path.strip_prefix(Path::new(env!("CARGO_MANIFEST_DIR")).canonicalize().unwrap()).unwrap().into()
}

/// A case is a graph, with any rules of its own. Lines such as `// pipeline: none` and `// opset: 13` are flags.
fn rewrite(path: &Path) -> Result<String, Error> {
    let text = fs::read_to_string(path).unwrap();
    let flag = |name: &str| text.lines().find_map(|line| line.strip_prefix(&format!("// {name}: ")).map(String::from));
    let numerics = if flag("numerics").as_deref() == Some("exact") { Numerics::Exact } else { Numerics::Rounding };
    // Some cases show what becomes of a rule that is wrong.
    let unverified = Options { rules: vec![path.into()], no_verify: true, ..Options::default() };
    let options = Options { pipeline: flag("pipeline"), numerics, ..unverified.clone() };
    let mut model = Model::load_for_saving(path, &options)?;
    let opset = flag("opset").map(|opset| model.set_opset(opset.parse().unwrap())).transpose()?;
    let (model, report) = model.optimize(if opset.is_some() { Format::Onnx } else { Format::Graph })?;

    let folder = tempfile::tempdir().unwrap();
    let (first, second) = (folder.path().join("model.graph"), folder.path().join("again").join("model.graph"));
    model.save(&first)?;
    fs::create_dir(second.parent().unwrap()).unwrap();
    Model::load(&first, &unverified)?.save(&second)?;
    let [first, second] = [first, second].map(|path| fs::read_to_string(path).unwrap());
    // Reading drops the comments, and may learn more facts from the ops that rules made.
    let code = |text: &str| -> Vec<String> {
        let lines = text.lines().filter(|line| !line.trim_start().starts_with("require "));
        lines.map(|line| line.split("  //").next().unwrap_or(line).into()).collect()
    };
    assert_eq!(code(&first), code(&second), "graph text reads back");

    let fired = report.fired.iter().map(|(rule, count)| format!("fired: {rule} x{count}\n"));
    Ok(fired.chain(report.warnings.iter().map(|warning| format!("warning: {warning}\n"))).collect::<String>()
        + "\n"
        + &first)
}

#[test]
fn rewrites() {
    insta::glob!("..", "rewrites/*.graph", |path| {
        insta::assert_snapshot!(rewrite(&relative(path)).unwrap_or_else(|error| error.render(false)));
    });
}

#[test]
fn diagnostics() {
    let folder = tempfile::tempdir().unwrap();
    let model = folder.path().join("model.graph");
    fs::write(&model, "graph(x: f32[2]) { x }").unwrap();
    insta::glob!("..", "diagnostics/*.rules", |path| {
        let loaded = Model::load(&model, &Options { rules: vec![relative(path)], ..Options::default() });
        insta::assert_snapshot!(loaded.err().expect("the file has a mistake").render(false));
    });
}
