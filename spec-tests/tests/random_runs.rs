//! Random graphs give the evaluator's results when compiled, and after a trip through `opt` and an ONNX file.

use std::collections::BTreeSet;

use rulec::{Datum, Device, Format, Model, Options, Session, SessionOptions, Tensor};
use rulec_optimize::largest_difference;

use crate::random_graph::random_graph;

fn open(model: &Model, device: Device) -> Session {
    model.session(&SessionOptions { device, threads: Some(2), seed: Some(0), ..SessionOptions::default() }).unwrap()
}

/// Gives the names of the rules that fired.
fn compare(seeds: std::ops::Range<u64>) -> BTreeSet<String> {
    let folder = tempfile::tempdir().unwrap();
    let (source, exported) = (folder.path().join("model.graph"), folder.path().join("model.onnx"));
    let mut fired = BTreeSet::new();
    for seed in seeds {
        let (text, shape) = random_graph(seed);
        std::fs::write(&source, &text).unwrap();
        let load = |path| {
            Model::load(path, &Options::default()).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{text}"))
        };
        let (optimized, report) = load(&source).optimize(Format::Onnx).unwrap();
        optimized.save(&exported).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{text}"));
        fired.extend(report.fired.into_iter().map(|(rule, _)| rule));

        let model = load(&source);
        let (reference, compiled) = (open(&model, Device::Reference), open(&model, Device::Cpu));
        let rewritten = open(&load(&exported), Device::Reference);
        let simulated = seed.is_multiple_of(3).then(|| open(&model, Device::CudaSim));
        let mut random = fastrand::Rng::with_seed(seed);
        for (batch, sequence) in [(1, 1), (2, 7), (3, 18)] {
            let size = |size: &String| size.parse().unwrap_or(if size == "B" { batch } else { sequence });
            let shape: Vec<usize> = shape.iter().map(size).collect();
            let input =
                Tensor::new(shape.clone(), (0..shape.iter().product()).map(|_| random.f32() * 2.0 - 1.0).collect());
            let run = |session: &Session| {
                session.run([("v0", input.clone())]).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{text}"))
            };
            let wanted = run(&reference);
            let on_gpu = simulated.as_ref().map(|session| ("simulated", run(session)));
            for (way, found) in [("compiled", run(&compiled)), ("optimised", run(&rewritten))].into_iter().chain(on_gpu)
            {
                for (wanted, found) in wanted.iter().zip(&found) {
                    assert!(
                        is_close(wanted, found),
                        "seed {seed}, {way}, input {shape:?}: off by {}\n{text}",
                        largest_difference(wanted, found)
                    );
                }
            }
        }
        let statistics = compiled.statistics();
        assert_eq!((statistics.compilations, statistics.fallback_ops), (1, 0), "seed {seed}\n{text}");
    }
    fired
}

/// Terms that cancel leave a result far smaller than their rounding, so a tiny error passes whatever its share.
fn is_close(wanted: &Datum, found: &Datum) -> bool {
    let largest = wanted.as_tensor().unwrap().elements::<f32>().iter().fold(0f32, |most, value| most.max(value.abs()));
    let share = largest_difference(wanted, found);
    share <= 1e-4 || share * f64::from(largest.max(f32::MIN_POSITIVE)) <= 1e-5
}

#[test]
fn random_graphs_keep_their_results() {
    let fired = compare(0..150);
    for rule in [
        "fuse_gelu",
        "fuse_layer_norm",
        "fold_batch_norm",
        "merge_biased_projections",
        "sink_transpose",
        "scale_right_operand",
    ] {
        assert!(fired.contains(rule), "no graph made `{rule}` fire");
    }
}

#[test]
#[ignore = "slow; `make test-all` runs it"]
fn many_more_random_graphs_keep_their_results() {
    compare(150..600);
}
