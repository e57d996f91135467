//! The flags that say where and when a model is compiled.

use std::path::PathBuf;

use clap::{Args, ValueEnum, value_parser};
use rulec_ir::Place;

use crate::{Device, Jit, SessionOptions};

#[derive(Args)]
pub struct Placing {
    /// Where to run: `cpu`, `cuda`, `cuda-sim`, `reference` (the evaluator, with no rewrites) or a plug-in's device
    #[arg(long, value_name = "NAME", default_value = "cpu", value_parser = device)]
    device: Device,
    /// Load a plug-in device; may repeat
    #[arg(long = "plugin", value_name = "LIB")]
    plugins: Vec<PathBuf>,
    /// Put an op or a node of the optimised model on a device; may repeat
    #[arg(long = "place", value_name = "NAME=DEVICE", value_parser = placed)]
    placed: Vec<(String, String)>,
    /// When to compile
    #[arg(long, value_enum, default_value = "on")]
    jit: JitName,
    /// Split the batch over this many devices
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    replicas: Option<u16>,
    /// Let only this many ops into clusters, and evaluate the rest
    #[arg(long, value_name = "N")]
    fuel: Option<usize>,
    /// Evaluate a cluster with fewer ops
    #[arg(long, value_name = "N")]
    min_cluster: Option<usize>,
    /// The most ops in a cluster
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_cluster: Option<u32>,
}

#[derive(Clone, Copy, ValueEnum)]
enum JitName {
    /// Before the first answer
    On,
    /// In the background, while the evaluator answers
    Lazy,
    /// Never
    Off,
}

impl Placing {
    pub fn options(&self) -> SessionOptions {
        SessionOptions {
            device: self.device.clone(),
            jit: match self.jit {
                JitName::On => Jit::On,
                JitName::Lazy => Jit::Lazy,
                JitName::Off => Jit::Off,
            },
            plugins: self.plugins.clone(),
            placed: self.placed.clone(),
            replicas: self.replicas.map(usize::from),
            fuel: self.fuel,
            smallest_cluster: self.min_cluster,
            largest_cluster: self.max_cluster.map(|count| count as usize),
            ..SessionOptions::default()
        }
    }
}

fn device(text: &str) -> Result<Device, String> {
    text.parse::<Place>().map(|_| Device::named(text)).map_err(|error| error.0)
}

fn placed(text: &str) -> Result<(String, String), String> {
    let parts = text.rsplit_once('=').filter(|(name, place)| !name.is_empty() && !place.is_empty());
    let (name, place) = parts.ok_or("write it as NAME=DEVICE")?;
    place.parse::<Place>().map(|_| (name.into(), place.into())).map_err(|error| error.0)
}
