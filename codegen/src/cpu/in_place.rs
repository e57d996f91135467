//! Which results can be written over an input. A variable's new value is an output with the name of its old one.

use crate::fuse::{Fusion, Kind, Op, Stage};
use crate::plan::{Buffer, BufferId, Plan, Port};

pub fn pairs(fusion: &Fusion) -> Vec<(BufferId, usize)> {
    let Plan { inputs, outputs, .. } = &fusion.interface;
    let buffers = fusion.storage.len();
    let (mut first_write, mut last_read) = (vec![None; buffers], vec![None; buffers]);
    for (time, stage) in fusion.stages.iter().enumerate() {
        first_write[stage.target.buffer.index()].get_or_insert(time);
        stage.reads().iter().for_each(|(view, _)| last_read[view.buffer.index()] = Some(time));
    }
    let last_guard = fusion.stages.iter().rposition(|stage| stage.guard.is_some());
    let pair = |(position, input): (usize, &Port)| {
        let output = outputs.iter().find(|output| output.name == input.name)?;
        let written = first_write[output.buffer.index()].filter(|&time| Some(time) > last_guard)?;
        let is_done = match last_read[input.buffer.index()] {
            Some(time) if time == written => reads_where_it_writes(&fusion.stages[time], input.buffer),
            read => read < Some(written),
        };
        let fits = (output.dtype, &output.shape) == (input.dtype, &input.shape)
            && matches!(fusion.storage[output.buffer.index()].home, Buffer::Result { .. })
            && outputs.iter().all(|other| other.buffer != input.buffer);
        (is_done && fits).then_some((output.buffer, position))
    };
    let mut pairs: Vec<_> = inputs.iter().enumerate().filter_map(pair).collect();
    pairs.sort_by_key(|(result, _)| result.index());
    pairs.dedup_by_key(|(result, _)| *result);
    pairs
}

/// Whether the stage reads each element of `input` only to compute the one in the same place.
fn reads_where_it_writes(stage: &Stage, input: BufferId) -> bool {
    let place = (input, stage.target.dtype, &stage.target.at);
    let is_in_step = |op: &Op| matches!(op, Op::Load(view) if (view.buffer, view.dtype, &view.at) == place);
    let in_step = stage.formula.terms().iter().filter(|term| is_in_step(&term.op)).count();
    matches!(stage.kind, Kind::Map | Kind::Product(_))
        && in_step == stage.reads().iter().filter(|(view, _)| view.buffer == input).count()
}
