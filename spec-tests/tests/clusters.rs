//! Snapshots of placement and clustering, each with what a run then did.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use rulec::{Datum, Device, Error, Jit, Model, Options, SessionOptions};
use rulec_optimize::largest_difference;

use crate::snapshots::relative;

/// The example accelerator.
pub static PLUGIN: LazyLock<PathBuf> = LazyLock::new(|| {
    let runtime = Path::new(env!("CARGO_MANIFEST_DIR")).join("../engine/runtime");
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libacme.so");
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-shared", "-fPIC", "-pthread", "-I"]).arg(runtime.join("include"));
    cc.arg(runtime.join("examples/accelerator/acme.c")).arg("-o").arg(&library).arg("-lm");
    assert!(cc.status().unwrap().success());
    library
});

/// A case is a graph, with any rules of its own. Lines such as `// min: 2` are flags. By default no pipeline runs.
fn cluster(path: &Path) -> Result<String, Error> {
    let text = fs::read_to_string(path).unwrap();
    let flags = |name: &str| -> Vec<String> {
        text.lines().filter_map(|line| line.strip_prefix(&format!("// {name}: ")).map(String::from)).collect()
    };
    let number = |name: &str| flags(name).pop().map(|number| number.parse().unwrap());
    let pipeline = flags("pipeline").pop().or(Some("none".into()));
    let model = Model::load(path, &Options { rules: vec![path.into()], pipeline, ..Options::default() })?;
    let placed = flags("place");
    let options = SessionOptions {
        device: flags("device").pop().map_or(Device::Cpu, Device::Named),
        jit: if flags("jit") == ["off"] { Jit::Off } else { Jit::On },
        plugins: vec![PLUGIN.clone()],
        placed: placed.iter().filter_map(|flag| flag.split_once('=')).map(|(a, b)| (a.into(), b.into())).collect(),
        replicas: number("replicas"),
        fuel: number("fuel"),
        smallest_cluster: number("min"),
        largest_cluster: number("max"),
        ..SessionOptions::default()
    };
    let mut shown = model.describe_clusters(&options)?;

    let session = model.session(&options)?;
    let reference = model.session(&SessionOptions { device: Device::Reference, ..SessionOptions::default() })?;
    let inputs = session.random_inputs(1)?;
    let (wanted, found) = (reference.run(inputs.clone())?, session.run(inputs)?);
    assert!(largest_difference(&Datum::Sequence(wanted.into()), &Datum::Sequence(found.into())) < 1e-4);
    shown.extend(
        session.report().into_iter().flat_map(|report| &report.warnings).map(|text| format!("warning: {text}\n")),
    );
    let statistics = session.statistics();
    shown += &format!("\nran {} kernels, and evaluated {} ops\n", statistics.kernels, statistics.fallback_ops);
    let copied = session.memory().into_iter().filter(|memory| memory.copied_bytes > 0);
    shown.extend(copied.map(|memory| format!("{} copied {} bytes\n", memory.device, memory.copied_bytes)));
    Ok(shown)
}

#[test]
fn clusters() {
    insta::glob!("..", "clusters/*.graph", |path| {
        insta::assert_snapshot!(cluster(&relative(path)).unwrap_or_else(|error| error.render(false)));
    });
}
