//! Applies `demo.rules` to the transformer block in `block.graph`, compiles it, and runs it beside the evaluator.

use std::error::Error;
use std::path::Path;
use std::time::Instant;

use rulec::{Datum, Device, Model, Options, SessionOptions, Tensor};

const WIDTH: usize = 64;
const RUNS: usize = 51;

/// The largest error that rounding explains, as a share of the largest value.
const TOLERANCE: f64 = 1e-4;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
    let options = Options { rules: vec![folder.join("demo.rules")], ..Options::default() };
    let model = Model::load(folder.join("block.graph"), &options)?;
    let compiled = model.session(&SessionOptions::default())?;
    let evaluator = model.session(&SessionOptions { device: Device::Reference, ..SessionOptions::default() })?;
    if let Some(report) = compiled.report() {
        println!("{report}");
    }

    for (batch, sequence) in [(1, 128), (4, 19)] {
        let values = (0..batch * sequence * WIDTH).map(|index| (index as f32).sin()).collect();
        let inputs = [("x", Tensor::new(vec![batch, sequence, WIDTH], values))];
        let error = difference(&evaluator.run(inputs.clone())?[0], &compiled.run(inputs.clone())?[0])?;
        let mut times = vec![];
        for _ in 0..RUNS {
            let start = Instant::now();
            compiled.run(inputs.clone())?;
            times.push(start.elapsed());
        }
        times.sort();
        let latency = times[RUNS / 2];
        println!(
            "batch {batch}, sequence {sequence}: difference from the evaluator {error:.1e}, latency {latency:.0?}"
        );
        if error.is_nan() || error > TOLERANCE {
            return Err("the compiled block disagrees with the evaluator".into());
        }
    }
    let statistics = compiled.statistics();
    println!(
        "compilations: {}, kernels: {}, ops left to the evaluator: {}",
        statistics.compilations, statistics.kernels, statistics.fallback_ops
    );
    Ok(())
}

/// The largest error, as a share of the largest wanted value.
fn difference(wanted: &Datum, found: &Datum) -> Result<f64, Box<dyn Error>> {
    let (wanted, found) = wanted.as_tensor().zip(found.as_tensor()).ok_or("the block gives a tensor")?;
    let (wanted, found) = (wanted.to_f64s()?, found.to_f64s()?);
    let largest = |values: &mut dyn Iterator<Item = f64>| values.map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0);
    Ok(largest(&mut wanted.iter().zip(found).map(|(a, b)| a - b)) / largest(&mut wanted.iter().copied()))
}
