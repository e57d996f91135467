//! The formula for each node's result, and the stages that it needs.

use rulec_ir::{Binary, Compare, Core, DType, Dim, Fold, Fused, Node, Tensor, TensorType, Unary, refuse};

use super::long_rows::along_rows;
use super::{Affine, Axis, Formula, Fusion, Kind, Op, Remap, Suppression, moved_last};
use crate::CodegenError;
use crate::plan::Buffer;

/// The elements from which a reduction is worth sharing among threads.
const LONG_REDUCTION: i64 = 1 << 14;

/// The type of a node that [`supports`](crate::supports) accepts.
pub fn type_of(node: &Node) -> &TensorType {
    node.results[0].ty.as_tensor().expect("a supported node gives a tensor")
}

impl Fusion {
    pub(super) fn node(&mut self, node: &Node, operands: &[&Formula]) -> Result<Formula, CodegenError> {
        let TensorType { dtype, ref shape } = *type_of(node);
        if shape.contains(&Dim::ZERO) && !matches!(node.op.as_str(), "core.gather" | "core.scatter") {
            return Ok(Formula::leaf(Op::Literal(0), dtype, shape));
        }
        if let Some(fused) = Fused::decode(node.op, &node.attrs) {
            return Ok(match fused {
                Fused::Softmax if self.splits_rows(operands[0]) => self.split_softmax(operands[0]),
                Fused::Softmax => self.normalise(Kind::Softmax, operands[0]),
                Fused::LogSoftmax => self.log_softmax(operands[0]),
                Fused::LayerNorm { epsilon } => self.layer_norm(epsilon, operands),
                Fused::Depthwise(window) => self.depthwise(operands[0], operands[1], &window, &shape[2..]),
                Fused::Bf16Dot(dot) => self.bf16_dot(&dot, [operands[0], operands[1]], shape),
                Fused::NarrowDot { dot, small } => self.narrow_dot(&dot, small, [operands[0], operands[1]], shape),
                Fused::Windows { sizes, window } => self.channel_windows(operands[0], &sizes, &window, shape),
                Fused::Attention { rows, zero_nan } => {
                    let mut present = operands.iter().copied();
                    let all = Vec::from_iter(node.operands.iter().map(|operand| operand.and_then(|_| present.next())));
                    self.attention(&all, &rows, zero_nan, shape)
                }
                Fused::BlockDot { bits } => self.block_dot(operands, bits, shape),
                Fused::Store => self.store(operands, shape),
                Fused::Places => self.select(Kind::Places { count: shape[0].clone() }, operands[0], shape),
                Fused::Suppress => self.suppress(operands, shape),
            }
            .cast(dtype));
        }
        let op = Core::decode(node.op, &node.attrs)?.ok_or_else(|| CodegenError::NoKernel(node.describe()))?;
        let formula = match (op, operands) {
            (Core::Constant(tensor), []) => self.constant(tensor, shape),
            (Core::Dims { values, .. }, []) => self.dims(&values, shape),
            (Core::Iota { axis, .. }, []) => {
                let mut at = Affine::uniform(Dim::ZERO, shape.len());
                at.strides[axis] = Dim::ONE;
                Formula::leaf(Op::Position(at), dtype, shape)
            }
            (Core::Unary(op), [_]) => Formula::apply(Op::Unary(op), dtype, operands),
            (Core::Binary(op), [_, _]) => Formula::apply(Op::Binary(op), dtype, operands),
            (Core::Compare(op), [_, _]) => Formula::apply(Op::Compare(op), dtype, operands),
            (Core::Select, [_, _, _]) => Formula::apply(Op::Select, dtype, operands),
            (Core::Cast { .. }, [x]) => x.cast(dtype),
            (Core::Bitcast { .. }, [_]) => Formula::apply(Op::Bitcast, dtype, operands),
            (Core::Index { size }, [i]) => self.index(i, &size, node),
            (Core::Divisor, [x]) => self.divisor(x, node),
            (Core::Broadcast { .. }, [x]) => self.broadcast(x, shape),
            (Core::Reshape { .. }, [x]) => self.reshape(x, shape),
            (Core::Transpose { perm }, [x]) => x.pick(perm),
            (Core::Slice { starts, steps, .. }, [x]) => {
                let axes = shape.iter().zip(steps).enumerate().map(|(axis, (size, step))| Axis::new(size, axis, step));
                x.remap(&Remap { axes: axes.collect(), origin: starts })
            }
            (Core::Concat { axis }, [_, ..]) => self.concat(operands, axis, shape),
            (Core::Pad { low, interior, .. }, [x, filler]) => {
                let result = Formula::load(self.allocate_in(dtype, shape, &x.storage_order(shape.len())), shape);
                self.pad(x, filler, low, &interior, &result);
                result
            }
            (Core::Gather { axis }, [x, i]) => self.gather(x, i, axis, node),
            (Core::Scatter { combine }, [x, i, updates]) => self.scatter(x, i, updates, combine, node),
            (Core::Reduce { fold, axes }, [x]) => {
                let kept = (0..x.shape.len()).filter(|axis| !axes.contains(axis));
                self.reduce(&x.pick(kept.chain(axes.iter().copied())), fold, axes.len())
            }
            (Core::Scan { fold, axis }, [x]) => {
                let x = x.widened();
                self.along(Kind::Scan(fold), &x, axis, x.dtype()).cast(dtype)
            }
            (Core::Argsort { axis, descending }, [x]) => {
                let (keys, spare) = (self.settle(&x.widened()), self.allocate(dtype, shape).buffer);
                self.along(Kind::Argsort { descending, spare }, &keys, axis, dtype)
            }
            (Core::Pool { fold, sizes, window }, [x]) => self.pool(x, fold, &sizes, &window, shape),
            (Core::Dot(dot), [a, b]) => self.dot(&dot, a, b, shape).cast(dtype),
            (Core::Conv { groups, window }, [x, w]) => self.conv(x, w, groups, window, shape).cast(dtype),
            _ => refuse!("{} cannot be compiled with {} operands", node.describe(), operands.len()),
        };
        Ok(formula)
    }

    fn constant(&mut self, tensor: Tensor, shape: &[Dim]) -> Formula {
        let dtype = tensor.dtype();
        // Typing writes out a small broadcast. As a literal again, it can bound positions.
        if tensor.len() == 1 || (dtype == DType::I64 && tensor.splat().is_some()) {
            let bits = tensor.bytes()[..dtype.size()].iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            return Formula::leaf(Op::Literal(bits), dtype, shape);
        }
        self.constants.push(tensor);
        Formula::load(self.allocate_at(Buffer::Constant(self.constants.len() - 1), dtype, shape), shape)
    }

    fn dims(&mut self, values: &[Dim], shape: &[Dim]) -> Formula {
        let position = Formula::leaf(Op::Position(Affine::dense(shape)), DType::I64, shape);
        let mut formula = Formula::uniform(values.first().unwrap_or(&Dim::ZERO), shape);
        for (number, value) in values.iter().enumerate().skip(1) {
            let operands = [&position.compare(Compare::Eq, &number.into()), &Formula::uniform(value, shape), &formula];
            formula = self.bound(Formula::apply(Op::Select, DType::I64, &operands));
        }
        formula
    }

    /// Reduces the last `axes` axes.
    pub(super) fn reduce(&mut self, x: &Formula, fold: Fold, axes: usize) -> Formula {
        let (mut wide, rank) = (x.widened(), x.shape.len() - axes);
        let (kept, reduced) = x.shape.split_at(rank);
        // An extreme is the same however it is split, so threads can share one.
        let alone = Dim::product(kept) == Dim::ONE && self.expected(&x.count()) > LONG_REDUCTION;
        if alone
            && !self.abilities.splits_reductions
            && matches!(fold, Fold::Min | Fold::Max)
            && reduced.iter().filter(|size| **size != Dim::ONE).count() > 1
        {
            let rows = self.reduce(x, fold, 1);
            return self.reduce(&rows, fold, axes - 1);
        }
        let result = self.allocate_in(wide.dtype(), kept, &wide.storage_order(rank));
        if let Some(order) = wide.main_view(0..x.shape.len()).map(|view| view.at.order(rank..x.shape.len())) {
            wide = wide.pick((0..rank).chain(order));
        }
        let mut target = result.clone();
        target.at.strides.resize(x.shape.len(), Dim::ZERO);
        let finish = Formula::leaf(Op::Given, wide.dtype(), &wide.shape);
        self.push(Kind::Reduce { fold, axes, finish }, wide, target);
        Formula::load(result, kept).cast(x.dtype())
    }

    /// A stage that gives some positions along the last axis of `x`.
    fn select(&mut self, kind: Kind, x: &Formula, shape: &[Dim]) -> Formula {
        let result = self.allocate(DType::I64, shape);
        self.push(kind, x.clone(), result.clone());
        Formula::load(result, shape)
    }

    fn suppress(&mut self, operands: &[&Formula], shape: &[Dim]) -> Formula {
        let spread = |at: usize| operands[at].remap(&Remap::broadcast(&operands[at].shape, &operands[0].shape));
        let boxes = Suppression { sides: [1, 2, 3, 4].map(spread), threshold: spread(5), most: shape[2].clone() };
        self.select(Kind::Suppress(Box::new(boxes)), operands[0], shape)
    }

    /// A stage that turns each line along `axis` into one of equal length.
    fn along(&mut self, kind: Kind, x: &Formula, axis: usize, dtype: DType) -> Formula {
        let lines = Remap::pick(&x.shape, moved_last(x.shape.len(), axis));
        let result = self.allocate(dtype, &x.shape);
        self.push(kind, x.remap(&lines), result.remap(&lines));
        Formula::load(result, &x.shape)
    }

    /// A device that shares a reduction among its threads does better with those of the op's body.
    fn log_softmax(&mut self, x: &Formula) -> Formula {
        if !self.abilities.splits_reductions {
            return self.normalise(Kind::LogSoftmax, x);
        }
        let x = self.settle(x).widened();
        let along_rows = along_rows(&x.shape);
        let apply = |op: Op, operands: &[&Formula]| Formula::apply(op, x.dtype(), operands);
        let lowered = x.binary(Binary::Sub, &self.reduce(&x, Fold::Max, 1).remap(&along_rows));
        let zero = Formula::leaf(Op::Literal(0), x.dtype(), &x.shape);
        let is_greatest = Formula::apply(Op::Compare(Compare::Eq), DType::Bool, &[&lowered, &zero]);
        let others = apply(Op::Select, &[&is_greatest, &zero, &apply(Op::Unary(Unary::Exp), &[&lowered])]);
        let ties = self.reduce(&is_greatest.cast(DType::I64), Fold::Sum, 1);
        let ties = ties.binary(Binary::Sub, &Formula::uniform(&Dim::ONE, &ties.shape)).cast(x.dtype());
        let rest = apply(Op::Unary(Unary::Log1p), &[&ties.binary(Binary::Add, &self.reduce(&others, Fold::Sum, 1))]);
        lowered.binary(Binary::Sub, &self.settle(&rest).remap(&along_rows))
    }

    fn layer_norm(&mut self, epsilon: f64, operands: &[&Formula]) -> Formula {
        let (x, dtype) = (operands[0], operands[0].widened().dtype());
        let row = &x.shape[x.shape.len() - 1..];
        let [scale, shift] = [1, 2].map(|n| operands[n].cast(dtype).remap(&Remap::broadcast(&operands[n].shape, row)));
        if self.splits_rows(x) {
            return self.split_layer_norm(x, epsilon, [&scale, &shift]);
        }
        let finish = Formula::leaf(Op::Given, dtype, &x.shape);
        self.normalise(Kind::LayerNorm { epsilon, scale, shift, finish }, x)
    }

    pub(super) fn normalise(&mut self, kind: Kind, x: &Formula) -> Formula {
        let mut x = if self.abilities.halves.contains(&x.dtype()) { x.clone() } else { x.widened() };
        let latest = self.stages.iter().rfind(|stage| matches!(stage.kind, Kind::Product(_)));
        if latest.is_some_and(|product| x.views().any(|view| view.buffer == product.target.buffer)) {
            // Stored here, the formula becomes that product's epilogue.
            x = self.settle(&x);
        }
        self.along(kind, &x.widened(), x.shape.len() - 1, x.dtype())
    }
}
