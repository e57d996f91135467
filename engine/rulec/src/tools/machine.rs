//! This machine's devices and its compile cache.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rulec_codegen::Cpu;
use rulec_ir::{DeviceKind, DeviceName};
use rulec_runtime::cpu::Peak;
use rulec_runtime::gpu::Cuda;
use rulec_runtime::plugin::Plugin;

use crate::cache::Cache;
use crate::{Device, Error, SessionOptions};

/// A name, and what the device is or else why it is not available.
type Row = (String, Result<String, String>);

/// rulec's own, and those of these plug-ins.
pub fn devices(plugins: &[PathBuf]) -> Result<Vec<Row>, Error> {
    let evaluator = ("reference".into(), Ok("The evaluator".into()));
    if !cfg!(feature = "llvm") {
        let lacking =
            ["cpu", "cuda", "cuda-sim"].map(|name| (name.into(), Err("this build has no `llvm` feature".into())));
        return Ok([&lacking[..], &[evaluator]].concat());
    }
    let (cpu, threads) = (Cpu::chosen(None, Cpu::named)?, SessionOptions::default().thread_count());
    let mut rows = vec![("cpu".into(), Ok(format!("{}, {threads} threads", cpu.name())))];
    let named = |kind, ordinal| DeviceName { kind, ordinal }.to_string();
    for (ordinal, gpu) in (0..).zip(Cuda::survey().unwrap_or_else(|error| vec![Err(error)])) {
        let state = gpu.map(|architecture| format!("An NVIDIA GPU, {}", architecture.name()));
        rows.push((named(DeviceKind::Cuda, ordinal), state.map_err(|error| error.to_string())));
    }
    rows.push(("cuda-sim".into(), Ok("The GPU's kernels, run and checked on the CPU".into())));
    for path in plugins {
        let Plugin { name, description, count, .. } = Plugin::load(path)?;
        rows.extend((0..count).map(|ordinal| (named(DeviceKind::Other(name), ordinal), Ok(description.clone()))));
        rows.extend((count == 0).then(|| (name.to_string(), Err("its plug-in finds none".into()))));
    }
    rows.push(evaluator);
    Ok(rows)
}

/// Fails unless the text has the form of a device, a cluster or both, such as `cuda:1`.
pub fn check_place(text: &str) -> Result<(), Error> {
    crate::options::place(text).map(drop)
}

/// What the device of such a session can do at best. Only the CPU's is measured.
pub fn peak(options: &SessionOptions) -> Result<Option<Peak>, Error> {
    let measure = || Ok(Peak::measure(Cpu::chosen(options.cpu.as_deref(), Cpu::named)?, options.thread_count())?);
    (options.device == Device::Cpu).then(measure).transpose()
}

/// The time that the cost model gives a launch in such a session, by its flops and bytes. Only the CPU's is in seconds.
pub fn predictor(options: &SessionOptions) -> Result<Option<impl Fn(u64, u64) -> Duration + use<>>, Error> {
    let rates = (options.device == Device::Cpu).then(|| Cpu::chosen(options.cpu.as_deref(), Cpu::named)).transpose()?;
    let threads = options.thread_count().max(1) as u64;
    Ok(rates.map(|cpu| move |flops, bytes| Duration::from_nanos(cpu.rates().time(flops / threads, bytes / threads))))
}

/// What a compile cache holds.
pub struct CacheUse {
    /// How many compiled models and objects.
    pub entries: usize,
    /// Their size, with that of unfinished ones.
    pub bytes: u64,
    /// The most that it may hold.
    pub limit_bytes: u64,
}

/// If it is `clearing` the cache in this folder, this is what it has deleted.
pub fn cache_use(folder: &Path, clearing: bool) -> Result<CacheUse, Error> {
    let cache = Cache::at(folder)?;
    let items = if clearing { cache.clear()? } else { cache.items()? };
    let entries = items.iter().filter(|item| !item.is_draft).count();
    Ok(CacheUse { entries, bytes: items.iter().map(|item| item.size).sum(), limit_bytes: cache.limit })
}
