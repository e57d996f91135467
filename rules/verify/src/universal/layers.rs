//! Models of the ops that a rounding rule may take for formulas over the reals: softmax, the normalisations and `Conv`.
//! They are trusted, as those of `ops.rs` are.
//!
//! This, `ops.rs`, `expression.rs`, `builtins.rs` and `call.rs` are one recursion.

use rulec_dsl::ast::Operator;

use super::call::Call;
use super::path::{Bodies, Path, Source};
use super::term::{Head, Id, Step};

impl Path<'_> {
    fn apply_op(&mut self, name: &str, operands: &[Id]) -> Step<Id> {
        self.call_op(name.into(), operands.to_vec(), vec![])
    }

    pub fn softmax(&mut self, x: Id) -> Step<Id> {
        let axis = self.param("axis")?;
        let axes = self.terms.list(&[axis]);
        let peak = self.apply_op("onnx.ReduceMax", &[x, axes])?;
        let lowered = self.binary(Operator::Sub, x, peak)?;
        let grown = self.apply_op("onnx.Exp", &[lowered])?;
        let total = self.apply_op("onnx.ReduceSum", &[grown, axes])?;
        self.binary(Operator::Div, grown, total)
    }

    /// `x` over its spread, times the gain, plus the shift. At a coarse depth the first is just some function of `x`.
    pub fn normalisation(&mut self, call: &Call) -> Step<Id> {
        let mut normal = self.opaque(call, format!("{} alone", call.key.name).as_str().into(), &call.operands[..1])?;
        let declared = self.tensor(normal)?;
        if self.depth.bodies != Bodies::None {
            let formula = self.over_spread(call.operands[0], call.key.name == "onnx.LayerNormalization")?;
            normal = self.add(declared.dtype, declared.shape, Source::Broadcast(formula));
        }
        let mut result = self.binary(Operator::Mul, normal, call.operands[1])?;
        if let Some(&shift) = call.operands.get(2).filter(|&&shift| self.is_tensor(shift)) {
            result = self.binary(Operator::Add, result, shift)?;
        }
        Ok(self.add(declared.dtype, declared.shape, Source::Broadcast(result)))
    }

    fn over_spread(&mut self, mut x: Id, is_centred: bool) -> Step<Id> {
        let (axis, rank, epsilon) = (self.param("axis")?, self.rank(x)?, self.param("epsilon")?);
        let count = self.terms.subtract(rank, axis);
        self.terms.assume_at_least(count, 1)?;
        let axes = self.terms.make(Head::Range, &[axis, rank]);
        if is_centred {
            let mean = self.apply_op("onnx.ReduceMean", &[x, axes])?;
            x = self.binary(Operator::Sub, x, mean)?;
        }
        let squares = self.binary(Operator::Mul, x, x)?;
        let variance = self.apply_op("onnx.ReduceMean", &[squares, axes])?;
        let epsilon = self.scalar(epsilon);
        let padded = self.binary(Operator::Add, variance, epsilon)?;
        let spread = self.apply_op("onnx.Sqrt", &[padded])?;
        self.binary(Operator::Div, x, spread)
    }

    /// The sizes of the image that it gives are some function of its settings and the sizes that it is given.
    pub fn convolution(&mut self, call: &Call) -> Step<Id> {
        let (x, w, bias) = (call.operands[0], call.operands[1], Some(call.operands[2]).filter(|&b| self.is_tensor(b)));
        let (space, window, filters) = (self.param("space")?, self.param("window")?, self.param("filters")?);
        let [axes, window_axes] = [space, window].map(|sizes| self.terms.len(sizes));
        self.terms.equate(axes, window_axes)?;
        self.unstretch(filters)?;
        let image = self.terms.make(Head::ShapeOf("windows".into()), &[call.settings, space, window]);
        let image_axes = self.terms.len(image);
        self.terms.equate(image_axes, axes)?;
        let (tensor, zero, groups) = (self.tensor(x)?, self.terms.int(0), self.param("group")?);
        let entries = [self.terms.at(tensor.shape, zero), filters, self.terms.spread(image)];
        let shape = self.terms.list(&entries);
        self.divisors.push((groups, filters));
        Ok(self.add(tensor.dtype, shape, Source::Convolution { x, w, bias, groups, settings: call.settings }))
    }

    /// Chooses among the ways in which two sizes can have broadcast to this one.
    fn unstretch(&mut self, size: Id) -> Step {
        let Some(parts) = self.terms.stretched_from(size) else { return Ok(()) };
        self.spend()?;
        parts.into_iter().try_for_each(|part| self.unstretch(part))?;
        let ([a, b], one) = (parts, self.terms.int(1));
        let (first, second) = [(a, b), (a, one), (b, one)][self.choose(3)?];
        self.terms.equate(first, second)
    }
}
