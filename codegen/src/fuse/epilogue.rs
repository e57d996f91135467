//! Makes a map the epilogue of the stage that it reads, so that the value between them is never stored.

use rulec_ir::Dim;

use super::fusion::MAX_TERMS;
use super::{Attention, Axis, Fusion, Kind, Op, Product, Remap, Stage, View, typical};

/// No vector of any target has more lanes.
const MAX_LANES: usize = 16;

/// A loop with more lookups in a row spends its time waiting for them, where two loops would overlap their rounds.
const MAX_LOOKUP_DEPTH: usize = 2;

pub fn merge(fusion: &mut Fusion) {
    // Reductions to one number can run side by side, unless one is finished with the other's result.
    let is_gpu = fusion.abilities.splits_reductions;
    let holds_back = |map: &Stage| is_gpu && map.formula.count() == Dim::ONE && map.formula.views().count() > 1;
    // Maps join each other first, as a product takes only one.
    merge_with(fusion, |writer, map, read| match &writer.kind {
        Kind::Map if is_gpu || !breaks_squares(writer, map, read) => continue_map(writer, map, read),
        Kind::LayerNorm { .. } if !is_gpu => finish_norm(writer, map, read),
        Kind::Reduce { .. } if !holds_back(map) => finish_reduction(writer, map, read),
        _ => None,
    });
    let is_bare =
        |writer: &Stage| writer.formula.is_leaf() && writer.formula.terms()[0].op == Op::Given && is_row_major(writer);
    merge_with(fusion, |writer, map, read| match &writer.kind {
        Kind::Product(product) if is_bare(writer) => {
            attach(product, map, read).map(|(product, map)| Stage { kind: Kind::Product(product.into()), ..map })
        }
        Kind::Attention(attention) if is_bare(writer) => {
            let (mix, map) = attach(&attention.mix, map, read)?;
            Some(Stage { kind: Kind::Attention(Attention { mix, ..*attention.clone() }.into()), ..map })
        }
        _ => None,
    });
}

fn is_row_major(stage: &Stage) -> bool {
    stage.target.at.counting_order(&stage.formula.shape).is_some_and(|order| order.is_sorted())
}

/// Offers `join` each map that reads every result of a stage once, with its axes in the order of those results.
fn merge_with(fusion: &mut Fusion, join: impl Fn(&Stage, &Stage, &View) -> Option<Stage>) {
    let handed_on = fusion.handed_on();
    let mut writers: Vec<Option<usize>> = vec![None; fusion.storage.len()];
    let mut stages: Vec<Option<Stage>> = vec![];
    for mut stage in std::mem::take(&mut fusion.stages) {
        let merged = stage.formula.terms().iter().rev().find_map(|term| {
            let (Kind::Map, Op::Load(read)) = (&stage.kind, &term.op) else { return None };
            let (writer, shape) = (writers[read.buffer.index()]?, &stage.formula.shape);
            (stage.formula.count() == fusion.storage[read.buffer.index()].count).then_some(())?;
            let order = Remap::pick(shape, read.at.counting_order(shape)?);
            Some((writer, join(stages[writer].as_ref()?, &stage.remap(&order), &read.remap(&order))?))
        });
        // The writer moves down to the map, whose other operands may not exist earlier.
        if let Some((writer, merged)) = merged {
            (stages[writer], stage) = (None, merged);
        }
        if handed_on[stage.target.buffer.index()] {
            writers[stage.target.buffer.index()] = Some(stages.len());
        }
        stages.push(Some(stage));
    }
    fusion.stages = stages.into_iter().flatten().collect();
}

/// `writer` with its first `rank` axes in the order of its results, and `map` over the same axes with what it reads
/// of them as given.
fn align(writer: &Stage, rank: usize, map: &Stage, read: &View) -> Option<(Stage, Stage)> {
    let shape = &writer.formula.shape;
    let order = writer.target.at.counting_order(&shape[..rank])?;
    let map = Stage { formula: map.formula.replace(read, &Op::Given), ..map.clone() };
    let kept = Remap::pick(shape, order.iter().copied()).shape();
    let mut finer = Remap::reshape(&map.formula.shape, &kept, &map.maps())?;
    finer.axes.extend(shape[rank..].iter().map(Axis::repeat));
    let size = writer.formula.terms().len() + map.formula.terms().len();
    (size <= 2 * MAX_TERMS)
        .then(|| (writer.remap(&Remap::pick(shape, order.into_iter().chain(rank..shape.len()))), map.remap(&finer)))
}

fn continue_map(writer: &Stage, map: &Stage, read: &View) -> Option<Stage> {
    let (writer, map) = align(writer, writer.formula.shape.len(), map, read)?;
    let formula = map.formula.substitute(&Op::Given, &writer.formula);
    (formula.lookup_depth() <= MAX_LOOKUP_DEPTH).then_some(Stage { formula, ..map })
}

/// Whether `map` transposes what `writer` puts together from short pieces. As one map, they would have no axis that is
/// long both where it is read and where it is written.
fn breaks_squares(writer: &Stage, map: &Stage, read: &View) -> bool {
    let innermost = |stage: &Stage| {
        let axis = stage.target.at.strides.iter().position(|stride| *stride == Dim::ONE)?;
        (typical(&stage.formula.shape[axis]) >= MAX_LANES as i64 / 2).then_some(axis)
    };
    innermost(map).is_some_and(|axis| read.at.strides[axis] != Dim::ONE)
        && innermost(writer).is_some()
        && continue_map(writer, map, read).is_some_and(|joined| innermost(&joined).is_none())
}

/// A norm works on each row where its result is to lie, so the map must store the same dtype there.
fn finish_norm(writer: &Stage, map: &Stage, read: &View) -> Option<Stage> {
    let shape = &writer.formula.shape;
    (is_row_major(writer) && shape.last() != Some(&Dim::ONE) && map.target.dtype == read.dtype).then_some(())?;
    let (mut writer, map) = align(writer, shape.len(), map, read)?;
    let Kind::LayerNorm { finish, .. } = &mut writer.kind else { return None };
    (finish.is_leaf() && map.target.at.strides.last() == Some(&Dim::ONE)).then_some(())?;
    *finish = map.formula;
    Some(Stage { target: map.target, ..writer })
}

fn finish_reduction(writer: &Stage, map: &Stage, read: &View) -> Option<Stage> {
    let Kind::Reduce { axes, finish, .. } = &writer.kind else { return None };
    (finish.terms().len() <= MAX_TERMS).then_some(())?;
    let (mut writer, map) = align(writer, writer.formula.shape.len() - axes, map, read)?;
    if let Kind::Reduce { finish, .. } = &mut writer.kind {
        *finish = map.formula.substitute(&Op::Given, finish);
    }
    Some(Stage { target: map.target, ..writer })
}

/// The product, and `map` as its epilogue.
pub(super) fn attach(product: &Product, map: &Stage, sums: &View) -> Option<(Product, Stage)> {
    (map.formula.count() == product.count()).then_some(())?;
    let map = Stage { formula: map.formula.replace(sums, &Op::Given), ..map.clone() };
    let mut batch = map.merged_axes(0..map.formula.shape.len());
    let columns = split_off(&mut batch, &product.columns)?;
    let rows = split_off(&mut batch, &product.row_count())?;
    // A vector of columns must not run over the end of the innermost axis.
    if let [_, .., innermost] = &columns[..] {
        innermost.size.exact_div(&MAX_LANES.into())?;
    }
    let product = Product { row_axes: batch.len()..batch.len() + rows.len(), ..product.clone() };
    let space = [batch, rows, columns].into_iter().flatten().collect();
    Some((product, map.remap(&space)))
}

/// Takes inner axes with `count` elements in all, and at least one axis. Cuts one in two if it must.
fn split_off(axes: &mut Vec<Axis>, count: &Dim) -> Option<Vec<Axis>> {
    let (mut taken, mut wanted) = (vec![], count.clone());
    while wanted != Dim::ONE {
        let mut axis = axes.pop()?;
        if wanted.exact_div(&axis.size).is_none() {
            axes.push(Axis::new(&axis.size.exact_div(&wanted)?, axis.source, &axis.step * &wanted));
            axis.size = wanted.clone();
        }
        wanted = wanted.exact_div(&axis.size)?;
        taken.insert(0, axis);
    }
    Some(if taken.is_empty() { vec![Axis::repeat(&Dim::ONE)] } else { taken })
}
