//! A stage is one fused group of nodes: what a kernel computes, with nothing said of how.

use std::ops::Range;

use indexmap::IndexSet;
use rulec_ir::{DType, Dim, Fold, Window};

use super::{Affine, Axis, Coding, Formula, Remap, View, merged};
use crate::plan::{BufferId, Guard};

#[derive(Clone, Debug)]
pub struct Stage {
    pub kind: Kind,
    /// What the stage consumes, or the epilogue of a product or of attention. Its shape is the iteration space.
    pub formula: Formula,
    /// Where results go, in the same space.
    pub target: View,
    pub guard: Option<Guard>,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Map,
    /// Over the last `axes` axes. `finish` is given each total, and is constant along them.
    Reduce {
        fold: Fold,
        axes: usize,
        finish: Formula,
    },
    /// Along the last axis, like the next four.
    Scan(Fold),
    /// Step `n` of the last axis updates the target `rows[n] * stride` elements further on.
    Scatter {
        rows: View,
        stride: Dim,
        combine: Option<Fold>,
    },
    /// `spare` is as large as the target.
    Argsort {
        descending: bool,
        spare: BufferId,
    },
    Softmax,
    /// Only on a CPU.
    LogSoftmax,
    LayerNorm {
        epsilon: f64,
        scale: Formula,
        shift: Formula,
        /// It is given each result. On a GPU it is nothing more.
        finish: Formula,
    },
    /// The formula is the new rows, over `[samples, heads, tokens, features]`.
    Store(Box<Store>),
    /// The target has `count` elements, whatever the length of the formula.
    Places {
        count: Dim,
    },
    /// The formula gives the ranks, and the target has `most` positions for each line of them.
    Suppress(Box<Suppression>),
    /// Of `[rows, blocks, size]`, into a record for each block.
    Encode(Coding),
    Product(Box<Product>),
    Attention(Box<Attention>),
}

/// The rest of a `core.store`.
#[derive(Clone, Debug)]
pub struct Store {
    pub past: Formula,
    /// Over the samples.
    pub kept: Formula,
    pub dropped: Formula,
    pub length: Dim,
    /// 0 if the target is the memory of `past`, and otherwise 1.
    pub is_apart: Dim,
}

/// A batch of matrix products, of half floats only on a device that multiplies those.
#[derive(Clone, Debug)]
pub struct Product {
    pub batch: Vec<Dim>,
    /// At least one axis, like the depth. A convolution has several of each.
    pub rows: Vec<Dim>,
    pub depth: Vec<Dim>,
    pub columns: Dim,
    /// Over `[batch.., rows.., depth..]`.
    pub left: View,
    pub right: Right,
    pub words: Words,
    /// The epilogue's axes that make up the rows. Those before make up the batch, and those after the columns.
    pub row_axes: Range<usize>,
}

/// What each element of a product's operands holds. Parts lie along the sum, the first in the lowest bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Words {
    Whole,
    /// Two `i16`.
    Halves,
    /// Four `u8` on the left, and four `i8` within ±64 on the right.
    SmallBytes,
    /// Four `u8` on the left, and four `i8` on the right.
    Bytes,
    /// Two bf16. The word travels as an f32, which its sums are.
    Bf16Pairs,
}

#[derive(Clone, Debug)]
pub enum Right {
    /// Over `[batch.., depth.., columns]`.
    Matrix(Formula),
    Patches(Patches),
    Blocks(Blocks),
}

/// Weights as codes, in panels of [`PANEL`](super::PANEL) columns. The left operand is the records of a [`Kind::Encode`].
#[derive(Clone, Debug)]
pub struct Blocks {
    pub coding: Coding,
    /// Dense words, over `[panels, words, columns]`.
    pub codes: View,
    /// Over `[panels, blocks, columns]`, like the next.
    pub scales: Formula,
    /// How far each block's code for 0 lies above the middle one, in units of that.
    pub shifts: Option<Formula>,
}

/// Two products of f32 or of half floats, with a softmax between them.
/// Both right operands are matrices with one axis of depth.
#[derive(Clone, Debug)]
pub struct Attention {
    /// Queries times keys. Its depth is fixed.
    pub scores: Product,
    /// The epilogue of `scores`, such as a scale and a mask.
    pub logits: Formula,
    /// The first key that each query sees, and the one after its last. Their elements are in the order of the queries.
    pub range: Option<[Formula; 2]>,
    /// Whether weights that are NaN count as 0.
    pub zeroes_nan: bool,
    /// Weights times values. Its columns are fixed, and its left operand is never stored.
    pub mix: Product,
}

/// A convolution's input as a matrix, with a row for each channel and tap and a column for each result pixel.
#[derive(Clone, Debug)]
pub struct Patches {
    /// Over `[batch.., channels, space..]`.
    pub image: View,
    pub space: Vec<Dim>,
    pub pixels: Vec<Dim>,
    pub taps: Vec<Dim>,
    pub window: Window,
}

/// The rest of a `core.suppress`, over the shape of its ranks.
#[derive(Clone, Debug)]
pub struct Suppression {
    pub sides: [Formula; 4],
    pub threshold: Formula,
    pub most: Dim,
}

type Read<'a> = (&'a View, Vec<Dim>);

fn reads_of(formula: &Formula) -> impl Iterator<Item = Read<'_>> {
    formula.views().map(|view| (view, formula.shape.clone()))
}

impl Words {
    pub fn parts(self) -> usize {
        match self {
            Words::Whole => 1,
            Words::Halves | Words::Bf16Pairs => 2,
            Words::SmallBytes | Words::Bytes => 4,
        }
    }
}

impl Product {
    pub fn row_count(&self) -> Dim {
        Dim::product(&self.rows)
    }

    /// The length of each sum, in words.
    pub fn steps(&self) -> Dim {
        Dim::product(&self.depth)
    }

    pub fn right_matrix(&self) -> Option<&Formula> {
        if let Right::Matrix(matrix) = &self.right { Some(matrix) } else { None }
    }

    pub fn sum_dtype(&self) -> DType {
        let is_scaled = matches!(self.right, Right::Blocks(_));
        if is_scaled || matches!(self.left.dtype, DType::F16 | DType::BF16) { DType::F32 } else { self.left.dtype }
    }

    /// The number of its results.
    pub fn count(&self) -> Dim {
        Dim::product(self.batch.iter().chain(&self.rows).chain([&self.columns]))
    }

    pub fn left_shape(&self) -> Vec<Dim> {
        [&self.batch[..], &self.rows, &self.depth].concat()
    }

    fn flops(&self) -> Dim {
        &(&self.count() * &self.steps()) * &(2 * self.words.parts()).into()
    }

    fn right_reads(&self) -> Vec<Read<'_>> {
        match &self.right {
            Right::Matrix(matrix) => reads_of(matrix).collect(),
            Right::Patches(Patches { image, space, taps, .. }) => {
                vec![(image, [&self.batch, &[self.steps().floor_div(&Dim::product(taps))][..], space].concat())]
            }
            Right::Blocks(Blocks { coding, codes, scales, shifts }) => {
                let mut words = scales.shape.clone();
                words[1] = &words[1] * &(coding.size / coding.word_codes()).into();
                [scales].into_iter().chain(shifts).flat_map(reads_of).chain([(codes, words)]).collect()
            }
        }
    }

    fn reads(&self) -> Vec<Read<'_>> {
        [vec![(&self.left, self.left_shape())], self.right_reads()].concat()
    }

    fn sizes(&self) -> Vec<Dim> {
        let batch = Some(Dim::product(&self.batch)).filter(|size| *size != Dim::ONE);
        let depth = &self.steps() * &self.words.parts().into();
        batch.into_iter().chain([self.row_count(), depth, self.columns.clone()]).collect()
    }
}

impl Stage {
    fn finish(&self) -> Option<&Formula> {
        if let Kind::Reduce { finish, .. } | Kind::LayerNorm { finish, .. } = &self.kind { Some(finish) } else { None }
    }

    pub fn maps(&self) -> Vec<&Affine> {
        let formulas = [&self.formula].into_iter().chain(self.finish());
        formulas.flat_map(Formula::maps).chain([&self.target.at]).collect()
    }

    pub fn remap(&self, remap: &Remap) -> Stage {
        let mut stage = Stage { formula: self.formula.remap(remap), target: self.target.remap(remap), ..self.clone() };
        if let Kind::Reduce { finish, .. } | Kind::LayerNorm { finish, .. } = &mut stage.kind {
            *finish = finish.remap(remap);
        }
        stage
    }

    /// With the first `rank` axes in the order of the target's memory.
    pub fn in_target_order(&self, rank: usize) -> Stage {
        let shape = &self.formula.shape;
        self.remap(&Remap::pick(shape, self.target.at.order(0..rank).into_iter().chain(rank..shape.len())))
    }

    /// As few axes as can stand for the given ones, but at least one.
    pub fn merged_axes(&self, axes: Range<usize>) -> Vec<Axis> {
        merged(&self.formula.shape, axes, &self.maps())
    }

    /// Merges axes on each side of `split`, and says where the split is then.
    pub fn merged_around(&self, split: usize) -> (Stage, usize) {
        let (outer, inner) = (self.merged_axes(0..split), self.merged_axes(split..self.formula.shape.len()));
        let split = outer.len();
        (self.remap(&outer.into_iter().chain(inner).collect()), split)
    }

    /// For a stage that works along its last axis: itself over `[lines.., length]`, then `lines` and `length`.
    pub fn in_lines(&self) -> (Stage, Vec<Dim>, Dim) {
        let (stage, split) = self.merged_around(self.formula.shape.len() - 1);
        let (lines, length) = (stage.formula.shape[..split].to_vec(), stage.formula.shape[split].clone());
        (stage, lines, length)
    }

    /// Every view that it reads, with the shape that it is read over.
    pub fn reads(&self) -> Vec<Read<'_>> {
        let mut reads: Vec<_> = reads_of(&self.formula).collect();
        match &self.kind {
            Kind::Reduce { finish, .. } => reads.extend(reads_of(finish)),
            Kind::Scatter { rows, .. } => reads.push((rows, self.formula.shape.last().into_iter().cloned().collect())),
            Kind::LayerNorm { scale, shift, finish, .. } => {
                reads.extend([scale, shift, finish].into_iter().flat_map(reads_of))
            }
            Kind::Product(product) => reads.extend(product.reads()),
            Kind::Attention(attention) => {
                reads.extend(attention.scores.reads().into_iter().chain(reads_of(&attention.logits)));
                reads.extend(attention.mix.right_reads());
                reads.extend(attention.range.iter().flatten().flat_map(reads_of));
            }
            Kind::Store(store) => {
                let mut moved = store.past.shape.clone();
                moved[2] = &moved[2] * &store.is_apart;
                reads.extend(store.past.views().map(|view| (view, moved.clone())));
                reads.extend([&store.kept, &store.dropped].into_iter().flat_map(reads_of));
            }
            Kind::Suppress(boxes) => reads.extend(boxes.sides.iter().chain([&boxes.threshold]).flat_map(reads_of)),
            Kind::Places { .. }
            | Kind::Map
            | Kind::Encode(_)
            | Kind::Scan(_)
            | Kind::Argsort { .. }
            | Kind::Softmax
            | Kind::LogSoftmax => {}
        }
        reads
    }

    fn op_names(&self) -> impl Iterator<Item = &'static str> {
        let formulas = [&self.formula].into_iter().chain(self.finish());
        formulas.flat_map(Formula::terms).filter_map(|term| term.op.name())
    }

    /// Counts an elementwise op as one, whatever it costs.
    pub fn flops(&self) -> Dim {
        let each = |flops: usize| &self.formula.count() * &flops.into();
        let own = match &self.kind {
            Kind::Map | Kind::Store(_) => Dim::ZERO,
            Kind::Reduce { .. } | Kind::Scan(_) | Kind::Scatter { .. } | Kind::Argsort { .. } => each(1),
            Kind::Softmax | Kind::LogSoftmax | Kind::Encode(_) => each(5),
            Kind::Places { .. } => each(1),
            Kind::LayerNorm { .. } | Kind::Suppress(_) => each(8),
            Kind::Product(product) => product.flops(),
            Kind::Attention(attention) => &attention.scores.flops() + &attention.mix.flops(),
        };
        &own + &each(self.formula.terms().iter().filter_map(|term| term.op.name()).count())
    }

    pub fn bytes(&self) -> Dim {
        let touched = self.reads().into_iter().chain([(&self.target, self.formula.shape.clone())]);
        touched.fold(Dim::ZERO, |sum, (view, shape)| &sum + &(&view.at.reach(&shape) * &view.dtype.size().into()))
    }

    /// As [`Stage::bytes`], in elements. Each part of a product's words counts as one.
    pub fn elements(&self) -> Dim {
        let count = |reads: Vec<Read>| reads.iter().fold(Dim::ZERO, |sum, (view, shape)| &sum + &view.at.reach(shape));
        let all = &count(self.reads()) + &self.target.at.reach(&self.formula.shape);
        let Kind::Product(product) = &self.kind else { return all };
        // Words that are put together from narrow loads have been counted in full.
        let words = product.reads().into_iter().filter(|(view, _)| view.dtype == product.left.dtype).collect();
        &all + &(&count(words) * &(product.words.parts() - 1).into())
    }

    pub fn label(&self) -> String {
        let shape = self.formula.shape.clone();
        let (name, shape) = match &self.kind {
            Kind::Product(product) if matches!(product.right, Right::Patches(_)) => ("conv", product.sizes()),
            Kind::Product(product) if matches!(product.right, Right::Blocks(_)) => ("block_dot", product.sizes()),
            Kind::Product(product) => ("dot", product.sizes()),
            Kind::Attention(attention) => ("attention", attention.scores.sizes()),
            _ if self.guard.is_some() => return format!("check indices {shape:?}"),
            Kind::Map => ("map", shape),
            Kind::Reduce { .. } => ("reduce", shape),
            Kind::Scan(_) => ("scan", shape),
            Kind::Scatter { .. } => ("scatter", shape),
            Kind::Argsort { .. } => ("argsort", shape),
            Kind::Store(_) => ("store", shape),
            Kind::Places { .. } => ("places", shape),
            Kind::Suppress(_) => ("suppress", shape),
            Kind::Encode(_) => ("encode", shape),
            Kind::Softmax => ("softmax", shape),
            Kind::LogSoftmax => ("log_softmax", shape),
            Kind::LayerNorm { .. } => ("layer_norm", shape),
        };
        let ops: IndexSet<&str> = self.op_names().collect();
        ops.iter().fold(format!("{name} {shape:?}"), |label, op| format!("{label} {op}"))
    }
}
