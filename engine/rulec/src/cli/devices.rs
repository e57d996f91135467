//! `rulec devices`.

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};

use super::terminal::print;
use crate::Error;

#[derive(Args)]
pub struct Devices {
    /// List a plug-in's devices too; may repeat
    #[arg(long = "plugin", value_name = "LIB")]
    plugins: Vec<PathBuf>,
    /// Print them as JSON
    #[arg(long)]
    json: bool,
}

/// A name, and what the device is or else why it is not available.
type Row = (String, Result<String, String>);

#[cfg(feature = "llvm")]
fn compiled(plugins: &[PathBuf]) -> Result<Vec<Row>, Error> {
    use rulec_ir::DeviceName;
    use rulec_runtime::Plugin;
    use rulec_runtime::cpu::Target;
    use rulec_runtime::gpu::{Cuda, Driver};

    let (target, threads) = (Target::chosen(None, Target::named)?, crate::SessionOptions::default().thread_count());
    let mut rows = vec![("cpu".into(), Ok(format!("{}, {threads} threads", target.name())))];
    for ordinal in 0.. {
        let name = DeviceName { kind: "cuda".into(), ordinal }.to_string();
        match Cuda::open(ordinal) {
            Ok(gpu) => rows.push((name, Ok(format!("An NVIDIA GPU, {}", gpu.architecture().name())))),
            Err(error) => {
                let cause = error.0.lines().next().and_then(|line| Some(line.split_once(": ")?.1.to_string()));
                rows.extend((ordinal == 0).then(|| (name, Err(cause.unwrap_or(error.0)))));
                break;
            }
        }
    }
    rows.push(("cuda-sim".into(), Ok("The GPU's kernels, run and checked on the CPU".into())));
    for path in plugins {
        let Plugin { name: kind, description, count, .. } = Plugin::load(path)?;
        rows.extend((0..count).map(|ordinal| (DeviceName { kind, ordinal }.to_string(), Ok(description.clone()))));
        rows.extend((count == 0).then(|| (kind.to_string(), Err("its plug-in finds none".into()))));
    }
    Ok(rows)
}

#[cfg(not(feature = "llvm"))]
fn compiled(_: &[PathBuf]) -> Result<Vec<Row>, Error> {
    Ok(["cpu", "cuda", "cuda-sim"].map(|name| (name.into(), Err("this build has no `llvm` feature".into()))).into())
}

pub fn devices(arguments: &Devices) -> Result<(), Error> {
    let mut rows = compiled(&arguments.plugins)?;
    rows.push(("reference".into(), Ok("The evaluator".into())));
    if arguments.json {
        let entry = |(name, state): &Row| {
            let (Ok(description) | Err(description)) = state;
            json!({ "name": name, "available": state.is_ok(), "description": description })
        };
        return print(&format!("{}\n", rows.iter().map(entry).collect::<Value>()));
    }
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    let line = |(name, state): Row| {
        format!("{name:width$}  {}\n", state.unwrap_or_else(|cause| format!("Not available: {cause}")))
    };
    print(&rows.into_iter().map(line).collect::<String>())
}
