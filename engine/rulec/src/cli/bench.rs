//! `rulec bench`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::commands::Bench;
use super::terminal::print;
use crate::tools::{DataSet, Peak, as_steps, peak, predictor};
use crate::{Error, Memory, Session, Timing, Traffic};

/// The times of one data set.
struct Measurement {
    name: String,
    median: Duration,
    memory: Vec<Value>,
    /// With `--profile`, each kernel's mean time in a run, the slowest first.
    kernels: Vec<Kernel>,
}

/// The launches of one run that have the same label and size.
struct Kernel {
    launches: usize,
    total: Timing,
    /// What the cost model gives them all.
    predicted: Option<Duration>,
}

pub fn bench(arguments: &Bench, started: Instant) -> Result<(), Error> {
    let session = arguments.execution.session()?;
    // Drawing it would take a core now and then.
    super::progress::end();
    let (mut first_result, mut measurements) = (None, vec![]);
    let mut sets = arguments.execution.data_sets(&session)?;
    if !arguments.carry.is_empty() {
        as_steps(&mut sets, &session, &arguments.carry)?;
    }
    for set in sets {
        if arguments.once {
            measurements.push(measure_once(&session, &set, arguments)?);
            first_result.get_or_insert_with(|| started.elapsed());
            continue;
        }
        set.time(&session, None)?;
        first_result.get_or_insert_with(|| started.elapsed());
        // A lazy session is timed at its full speed.
        session.wait_until_compiled()?;
        arguments.execution.log(&session);
        let mut times = (0..arguments.runs).map(|_| set.time(&session, None)).collect::<Result<Vec<_>, _>>()?;
        times.sort();
        measurements.push(Measurement {
            memory: with_memory(&session, || set.time(&session, None))?.1,
            name: name_of(&set),
            median: (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2,
            kernels: if arguments.profile { profile(&session, &set, arguments)? } else { vec![] },
        });
    }
    arguments.execution.finish(&session)?;
    let compile = first_result.zip(measurements.first()).map(|(all, first)| all.saturating_sub(first.median));
    let compile_ms = milliseconds(compile.unwrap_or_default());
    // Measuring the machine's peak takes memory, which is not the model's.
    let (statistics, peak_rss_mb) = (session.statistics(), peak_rss_mb());
    let peak = if arguments.profile { peak(&arguments.execution.session_options())? } else { None };
    if arguments.json {
        let mut report = json!({
            "compile_ms": compile_ms,
            "first_result_ms": first_result.map(milliseconds),
            "memory": measurements.iter().map(|set| set.memory.clone()).collect::<Value>(),
            "cached": session.is_cached(),
            "compilations": statistics.compilations,
            "kernels": statistics.kernels,
            "fallback_ops": statistics.fallback_ops,
            "peak_rss_mb": peak_rss_mb,
            "median_ms": measurements.iter().map(|set| milliseconds(set.median)).collect::<Value>(),
        });
        if arguments.profile {
            report["profile"] =
                measurements.iter().map(|set| set.kernels.iter().map(Kernel::json).collect::<Value>()).collect();
        }
        if let Some(Peak { flops, bytes }) = peak {
            (report["peak_gflop_per_s"], report["peak_gb_per_s"]) = (flops.into(), bytes.into());
        }
        return print(&format!("{report}\n"));
    }
    let origin = if session.is_cached() { ", from the cache" } else { "" };
    let mut text = format!(
        "compile       {compile_ms:.1} ms{origin}\ncompilations  {}\nkernels       {}\nfallback ops  {}\n",
        statistics.compilations, statistics.kernels, statistics.fallback_ops
    );
    text.extend(peak_rss_mb.map(|size| format!("peak memory   {size:.1} MB\n")));
    text.extend(
        peak.map(|peak| format!("peak rates    {:.1} GFLOP/s, {:.1} GB/s from memory\n", peak.flops, peak.bytes)),
    );
    for set in &measurements {
        let runs = if arguments.once { 1 } else { arguments.runs };
        text += &format!("{}: median {:.3} ms of {runs} runs\n", set.name, milliseconds(set.median));
        text += &table(&set.kernels, peak);
    }
    print(&text)
}

fn name_of(set: &DataSet) -> String {
    set.folder.map_or("inputs".into(), |folder| folder.display().to_string())
}

fn measure_once(session: &Session, set: &DataSet, arguments: &Bench) -> Result<Measurement, Error> {
    let mut timings = vec![];
    let (median, memory) = with_memory(session, || set.time(session, arguments.profile.then_some(&mut timings)))?;
    Ok(Measurement { name: name_of(set), median, memory, kernels: kernels_of(timings, 1, arguments)? })
}

/// The time of a run, and what each device allocates and copies in it.
fn with_memory(
    session: &Session,
    run: impl FnOnce() -> Result<Duration, Error>,
) -> Result<(Duration, Vec<Value>), Error> {
    let before = session.memory();
    let time = run()?;
    let change = |after: Memory| {
        let before = before.iter().find(|before| before.device == after.device).cloned().unwrap_or_default();
        json!({
            "device": after.device,
            "allocations": after.allocations - before.allocations,
            "allocated_bytes": after.allocated_bytes - before.allocated_bytes,
            "copied_bytes": after.copied_bytes - before.copied_bytes,
        })
    };
    Ok((time, session.memory().into_iter().map(change).collect()))
}

/// Runs apart from the timed ones, since reading the clock around each kernel slows a run.
fn profile(session: &Session, set: &DataSet, arguments: &Bench) -> Result<Vec<Kernel>, Error> {
    let mut timings = vec![];
    for _ in 0..arguments.runs {
        let mut of_a_run = vec![];
        set.time(session, Some(&mut of_a_run))?;
        timings.append(&mut of_a_run);
    }
    kernels_of(timings, arguments.runs, arguments)
}

/// From the launches of so many `runs`.
fn kernels_of(timings: Vec<Timing>, runs: u32, arguments: &Bench) -> Result<Vec<Kernel>, Error> {
    let (mut kernels, predict) = (BTreeMap::new(), predictor(&arguments.execution.session_options())?);
    for timing in timings {
        kernels
            .entry((timing.label.clone(), timing.flops, timing.bytes, timing.blocks))
            .and_modify(|kernel: &mut Kernel| {
                kernel.launches += 1;
                kernel.total.time += timing.time;
            })
            .or_insert(Kernel { launches: 1, total: timing, predicted: None });
    }
    let mut kernels: Vec<Kernel> = kernels.into_values().collect();
    for Kernel { launches, total, predicted } in &mut kernels {
        *launches = launches.div_ceil(runs as usize);
        total.time /= runs;
        let predict = predict.as_ref().filter(|_| total.flops > 0 || total.bytes > 0);
        *predicted = predict.map(|predict| predict(total.flops, total.bytes).saturating_mul(*launches as u32));
        total.flops = total.flops.saturating_mul(*launches as u64);
        total.bytes = total.bytes.saturating_mul(*launches as u64);
    }
    kernels.sort_by_key(|kernel| Reverse(kernel.total.time));
    Ok(kernels)
}

impl Kernel {
    fn json(&self) -> Value {
        let (Timing { label, flops, bytes, time, blocks, elements, .. }, launches) = (&self.total, self.launches);
        let mut entry =
            json!({ "label": label, "launches": launches, "ms": milliseconds(*time), "flops": flops, "bytes": bytes });
        if let Some(predicted) = self.predicted {
            entry["predicted_ms"] = milliseconds(predicted).into();
        }
        if let Some((blocks, elements)) = blocks.zip(*elements) {
            (entry["blocks"], entry["elements"]) = (blocks.into(), elements.into());
        }
        if let Some((moved, coalesced)) = self.traffic() {
            (entry["moved_bytes"], entry["coalesced"]) = (moved.into(), coalesced.into());
        }
        entry
    }

    /// The bytes that its launches moved, and the share of them that coalesced.
    fn traffic(&self) -> Option<(u64, f64)> {
        let Traffic { bytes, coalesced_bytes, .. } = self.total.traffic?;
        Some((bytes * self.launches as u64, if bytes == 0 { 1.0 } else { coalesced_bytes as f64 / bytes as f64 }))
    }
}

fn table(kernels: &[Kernel], peak: Option<Peak>) -> String {
    if kernels.is_empty() {
        return String::new();
    }
    let nanoseconds = |time: Duration| time.as_nanos().max(1) as f64;
    let whole = nanoseconds(kernels.iter().map(|kernel| kernel.total.time).sum());
    let is_on_gpu = kernels.iter().any(|kernel| kernel.total.blocks.is_some());
    let row = |kernel @ Kernel { launches, total, predicted }: &Kernel| {
        let (ms, share) = (milliseconds(total.time), 100.0 * nanoseconds(total.time) / whole);
        let [flops, bytes] = [total.flops, total.bytes].map(|amount| amount as f64 / nanoseconds(total.time));
        let percent = |share: Option<f64>| share.map_or("-".into(), |share| format!("{:.0}%", 100.0 * share));
        let rates = if is_on_gpu {
            let blocks = total.blocks.map_or("-".into(), |blocks| blocks.to_string());
            let moved = kernel.traffic().map_or("-".into(), |(bytes, _)| format!("{:.2}", bytes as f64 / 1e6));
            let coalesced = percent(kernel.traffic().map(|(_, share)| share));
            format!("{flops:8.1} {bytes:7.1} {blocks:>7} {moved:>8} {coalesced:>9}")
        } else {
            let compute = percent(peak.map(|peak| flops / peak.flops));
            format!("{flops:8.1} {compute:>7} {bytes:7.1} {:>7}", percent(peak.map(|peak| bytes / peak.bytes)))
        };
        let predicted = predicted.map_or("-".into(), |time| format!("{:.3}", milliseconds(time)));
        format!("{ms:10.3} {predicted:>9} {share:5.1}% {launches:8} {rates}  {}\n", total.label)
    };
    let rates =
        if is_on_gpu { "GFLOP/s    GB/s  blocks MB moved coalesced" } else { "GFLOP/s of peak    GB/s of peak" };
    format!("        ms predicted  share launches  {rates}  kernel\n") + &kernels.iter().map(row).collect::<String>()
}

fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

/// `None` where there is no `/proc`.
fn peak_rss_mb() -> Option<f64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.trim().strip_suffix("kB")?.trim().parse::<f64>().ok()? / 1024.0)
}
