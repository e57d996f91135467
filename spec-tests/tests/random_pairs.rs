//! `compare` finds a random graph equal to its optimised form, and never to one that computes something else.

use std::path::Path;

use rulec::{CompareOptions, Device, Format, Likeness, Model, Options, SessionOptions, Tensor, compare};
use rulec_optimize::largest_difference;

use crate::random_graph::random_graph;

const EDITS: [(&str, &str); 10] = [
    (" + ", " - "),
    (" * ", " + "),
    ("axis = 1", "axis = 0"),
    ("axes = [1]", "axes = [0]"),
    ("ReduceSum", "ReduceMax"),
    ("1, 0", "0, 1"),
    ("2, 1", "1, 2"),
    ("3, 2", "2, 3"),
    (" 0.", " 1."),
    ("], 1", "], 9"),
];

fn with_one_edit(text: &str, random: &mut fastrand::Rng) -> Option<String> {
    let places = EDITS.iter().flat_map(|&(old, new)| text.match_indices(old).map(move |(at, _)| (at, old, new)));
    let (at, old, new) = random.choice(Vec::from_iter(places))?;
    Some([&text[..at], new, &text[at + old.len()..]].concat())
}

/// `None` if the text is no model.
fn optimise(text: &str, source: &Path, target: &Path) -> Option<()> {
    std::fs::write(source, text).unwrap();
    Model::load_for_saving(source, &Options::default()).ok()?.optimize(Format::Onnx).ok()?.0.save(target).ok()
}

#[test]
fn only_what_computes_the_same_is_equal() {
    let folder = tempfile::tempdir().unwrap();
    let [source, edited, other] = ["a.graph", "b.graph", "b.onnx"].map(|name| folder.path().join(name));
    let judge = || compare(&source, &other, &Options::default(), &CompareOptions::default()).unwrap();
    let mut changed = 0;
    for seed in 0..12 {
        let ((text, shape), mut random) = (random_graph(seed), fastrand::Rng::with_seed(seed));
        optimise(&text, &source, &other).unwrap();
        assert_eq!(judge().verdict, Likeness::Equal, "seed {seed}\n{text}");

        let Some(edit) = with_one_edit(&text, &mut random) else { continue };
        if optimise(&edit, &edited, &other).is_none() {
            continue;
        }
        // With equal sizes, both models take the input even if axes were swapped.
        let shape: Vec<usize> = shape.iter().map(|size| size.parse().unwrap_or(3)).collect();
        let input = Tensor::new(shape.clone(), (0..shape.iter().product()).map(|_| random.f32() - 0.5).collect());
        let run = |path: &Path| {
            let options = SessionOptions { device: Device::Reference, ..SessionOptions::default() };
            Model::load(path, &Options::default())?.session(&options)?.run([("v0", input.clone())])
        };
        let (Ok(ours), Ok(theirs)) = (run(&source), run(&edited)) else { continue };
        if ours.iter().zip(&theirs).any(|(a, b)| largest_difference(a, b) > 1e-2) {
            assert_ne!(judge().verdict, Likeness::Equal, "seed {seed}\n{text}\n{edit}");
            changed += 1;
        }
    }
    assert!(changed >= 3, "only {changed} edits changed a result");
}
