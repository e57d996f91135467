//! Runs the update of a variable after whatever still reads its old value, so that it can be done in place.

use rustc_hash::FxHashSet;

use super::Fusion;

/// A variable's new value is an output with the name of an input. Stages that write one move to the end, in their
/// order, unless a stage that stays would see the difference.
pub fn sink(fusion: &mut Fusion) {
    let names: FxHashSet<_> = fusion.interface.inputs.iter().map(|input| &input.name).collect();
    let new_values = fusion.interface.outputs.iter().filter(|output| names.contains(&output.name));
    let new_values: FxHashSet<_> = new_values.map(|output| output.buffer).collect();
    if new_values.is_empty() {
        return;
    }
    let (mut read, mut written) = (FxHashSet::default(), FxHashSet::default());
    let (mut staying, mut sunk) = (vec![], vec![]);
    for stage in fusion.stages.drain(..).rev() {
        let (target, sources) =
            (stage.target.buffer, stage.reads().iter().map(|(view, _)| view.buffer).collect::<Vec<_>>());
        let is_free =
            !read.contains(&target) && sources.iter().chain([&target]).all(|buffer| !written.contains(buffer));
        if new_values.contains(&target) && is_free && stage.guard.is_none() {
            sunk.push(stage);
        } else {
            read.extend(sources);
            written.insert(target);
            staying.push(stage);
        }
    }
    fusion.stages = staying.into_iter().rev().chain(sunk.into_iter().rev()).collect();
}
