//! What the prover takes the standard ops to mean. These models are trusted, and `tests/universal.rules` holds each to
//! the evaluator. Any other op is its body, or else some function of its operands and settings.
//!
//! This, `layers.rs`, `summaries.rs`, `expression.rs`, `builtins.rs` and `call.rs` are one recursion.

use rulec_dsl::Trait;
use rulec_dsl::ast::{Definition, Operator};
use rulec_ir::Name;

use super::call::Call;
use super::path::{Bodies, Path, Source};
use super::term::{Halt, Head, Id, Sort, Step};
use crate::general::is_repeatable;
use crate::vocabulary::dtype_word;

impl Path<'_> {
    /// The first result, or the list of them all for a `Split`.
    pub fn result(&mut self, call: &Call) -> Step<Id> {
        let arguments = self.terms.list(&[&[call.settings], &call.operands[..]].concat());
        let is_one_value = self.library.is_standard(call.key.file) || call.op.results.len() == 1;
        if !is_one_value || call.op.has_variadic_results() || !self.may_remember(arguments) || !self.is_repeatable(call)
        {
            return self.new_result(call);
        }
        if let Some(result) = self.recalled(call.key, arguments) {
            return Ok(result);
        }
        let result = self.new_result(call)?;
        self.results.push((call.key, arguments, result));
        Ok(result)
    }

    fn is_repeatable(&mut self, call: &Call) -> bool {
        *self.repeatable.entry(call.key).or_insert_with(|| is_repeatable(self.library, call.key))
    }

    fn new_result(&mut self, call: &Call) -> Step<Id> {
        let (is_standard, is_onnx) = (self.library.is_standard(call.key.file), call.key.op_name().starts_with("onnx."));
        let opens = !is_standard
            || self.depth.bodies == Bodies::All
            || self.depth.bodies == Bodies::Outermost && !call.is_nested;
        // Where both can be had, the body of another dialect's op tells more than its trait.
        let prefers_body =
            self.depth.bodies == Bodies::Outermost && opens && !is_onnx && call.op.has_trait(Trait::Defined);
        if is_standard
            && !prefers_body
            && let Some(result) = self.modelled(call)?
        {
            return Ok(result);
        }
        if call.op.has_variadic_results() || call.op.has_trait(Trait::Effect) {
            return Err(Halt::Stuck);
        }
        if let (Definition::Body(body), true) = (&call.op.definition, opens) {
            let results = self.eval(body)?;
            let first = if self.terms.is_list(results) { self.terms.entries(results).first().copied() } else { None };
            if let Some(result) = first.or(Some(results)).filter(|&result| self.is_tensor(result)) {
                if is_standard {
                    self.note_narrowing(call, result)?;
                    if let Some(declared) = self.result_shape(call.op)? {
                        self.terms.equate(self.tensor(result)?.shape, declared)?;
                    }
                }
                return Ok(result);
            }
        }
        // The body of a user's op may go by how many results are wanted.
        if !self.is_repeatable(call) || !is_standard && call.op.results.len() > 1 {
            return Err(Halt::Stuck);
        }
        self.opaque(call, call.key.op_name(), &call.operands)
    }

    fn note_narrowing(&mut self, call: &Call, result: Id) -> Step {
        let words = call.op.operands.first().and_then(dtype_word).zip(call.op.results.first());
        let is_declared = words.is_some_and(|(own, (ty, _))| ty.word() == Some(own));
        if let (Source::Pointwise { op, operands, .. }, true) = (self.tensor(result)?.source, is_declared)
            && self.terms.form(op) == Head::Op("onnx.Cast".into())
        {
            self.narrowed_results.extend(self.terms.items(operands).into_iter().flatten());
        }
        Ok(())
    }

    pub fn opaque(&mut self, call: &Call, op: Name, operands: &[Id]) -> Step<Id> {
        let (dtype, operands, settings) = (self.result_dtype(call.op)?, self.terms.list(operands), call.settings);
        let shape = match self.result_shape(call.op)? {
            Some(shape) => shape,
            None if self.terms.has_run(operands) => self.terms.fresh(Sort::Naturals),
            None => self.terms.make(Head::ShapeOf(op), &[settings, operands]),
        };
        Ok(self.add(dtype, shape, Source::Opaque { op, settings, operands }))
    }

    pub fn param(&mut self, name: &str) -> Step<Id> {
        let value = self.lookup(name.into()).ok_or(Halt::Stuck)?;
        Ok(self.terms.simplify(value))
    }

    fn is_one(&mut self, name: &str) -> Step<bool> {
        let (value, one) = (self.param(name)?, self.terms.int(1));
        let equal = self.terms.make(Head::Equal, &[value, one]);
        self.ask(equal)
    }

    fn modelled(&mut self, call: &Call) -> Step<Option<Id>> {
        let op = call.key.op_name();
        if call.op.has_trait(Trait::Elementwise) {
            return self.pointwise(call).map(Some);
        }
        if op == "onnx.ConstantOfShape" {
            let (dtype, shape, value) = (self.terms.fresh(Sort::Word), self.param("shape")?, self.param("value")?);
            let own = self.terms.make(Head::Typed, &[value]);
            return Ok(Some(self.add(dtype, shape, Source::Filled(own))));
        }
        if op == "onnx.Concat" {
            return if call.operands.is_empty() { Err(Halt::Dead) } else { self.concat(&call.operands).map(Some) };
        }
        let Some(&x) = call.operands.first() else { return Ok(None) };
        let Ok(tensor) = self.tensor(x) else { return Ok(None) };
        let (shape, source) = match op.as_str() {
            "onnx.Identity" => return Ok(Some(x)),
            "onnx.Transpose" | "core.transpose" => {
                return self.param("perm").and_then(|p| self.transpose(x, p)).map(Some);
            }
            "onnx.Split" => return self.split(x).map(Some),
            "onnx.MatMul" => return self.product(x, call.operands[1]).map(Some),
            "core.dot" => return self.dot(x, call.operands[1]),
            "onnx.ReduceSum" | "onnx.ReduceMean" | "onnx.ReduceMax" | "onnx.ReduceMin" | "onnx.ReduceProd" => {
                return self.reduce(op, x).map(Some);
            }
            "onnx.Softmax" if self.is_over_reals() => return self.softmax(x).map(Some),
            "onnx.LayerNormalization" | "onnx.RMSNormalization" if self.is_over_reals() => {
                return self.normalisation(call).map(Some);
            }
            "onnx.Conv" if self.is_over_reals() => return self.convolution(call).map(Some),
            "tf.Assert" => {
                let holds = matches!(tensor.source, Source::Filled(flag) if self.terms.form(flag) == Head::Bool(true));
                return Ok(holds.then_some(x));
            }
            "onnx.Gather"
                if self.depth.bodies != Bodies::None
                    && let Some(result) = self.gather(x, call.operands[1])? =>
            {
                return Ok(Some(result));
            }
            "onnx.Pad" => return self.param("pads").map(|pads| self.holds_for_all(pads, Operator::Eq, 0).then_some(x)),
            "onnx.Softmax" | "onnx.LogSoftmax" | "onnx.Hardmax" => {
                (tensor.shape, Source::Lines { op, x, axis: self.param("axis")? })
            }
            "onnx.Expand" => {
                let target = self.param("shape")?;
                (self.terms.make(Head::Broadcast, &[tensor.shape, target]), Source::Broadcast(x))
            }
            "core.broadcast" => (self.param("shape")?, Source::Broadcast(x)),
            "core.reshape" => return self.param("shape").and_then(|shape| self.reshape(x, shape)).map(Some),
            "onnx.Reshape" | "onnx.Flatten" | "onnx.Squeeze" | "onnx.Unsqueeze" => {
                let known = self.reshaped(op, tensor.shape)?;
                let other = self.terms.make(Head::ShapeOf(op), &[call.settings, tensor.shape]);
                return self.reshape(x, known.unwrap_or(other)).map(Some);
            }
            "onnx.Slice"
            | "onnx.Tile"
            | "onnx.Gather"
            | "onnx.GatherElements"
            | "onnx.GatherND"
            | "onnx.DepthToSpace"
            | "onnx.SpaceToDepth" => {
                let shapes = call.operands.iter().map(|&operand| Ok(self.tensor(operand)?.shape));
                let arguments: Vec<Id> = [Ok(call.settings)].into_iter().chain(shapes).collect::<Step<_>>()?;
                let steps = if op == "onnx.Slice" { Some(self.param("steps")?) } else { None };
                let steps = if op == "onnx.Tile" { Some(self.terms.list(&[])) } else { steps };
                let source =
                    Source::Selection { op, x, settings: call.settings, others: call.operands[1..].into(), steps };
                (self.terms.make(Head::ShapeOf(op), &arguments), source)
            }
            _ => return Ok(None),
        };
        Ok(Some(self.add(tensor.dtype, shape, source)))
    }

    fn pointwise(&mut self, call: &Call) -> Step<Id> {
        let (name, dtype) = (call.key.op_name(), self.result_dtype(call.op)?);
        if call.op.results.len() != 1 || call.op.operands.iter().any(|param| param.by_value) {
            return Err(Halt::Stuck);
        }
        let tensors: Vec<Id> =
            call.operands.iter().copied().filter(|&own| self.terms.head(own) != Head::None).collect();
        let shapes: Step<Vec<Id>> = tensors.iter().map(|&tensor| Ok(self.tensor(tensor)?.shape)).collect();
        // Other dialects call `Clip`, whose bounds do not broadcast.
        let broadcasts = name.starts_with("onnx.") || name.starts_with("core.") || tensors.len() == 1;
        let shape = match (self.result_shape(call.op)?, shapes) {
            (Some(declared), _) => declared,
            (None, Ok(shapes)) if broadcasts => {
                let scalar = self.terms.list(&[]);
                shapes.into_iter().fold(scalar, |all, shape| self.terms.make(Head::Broadcast, &[all, shape]))
            }
            _ => self.terms.fresh(Sort::Naturals),
        };
        let is_pair = matches!(call.operands[..], [a, b] if self.is_tensor(a) && self.is_tensor(b));
        let name = if name == "onnx.Sum" && is_pair { "onnx.Add".into() } else { name };
        let (op, operands) = (self.terms.atom(Head::Op(name)), self.terms.list(&call.operands));
        Ok(self.add(dtype, shape, Source::Pointwise { op, settings: call.settings, operands }))
    }

    fn transpose(&mut self, x: Id, order: Id) -> Step<Id> {
        let (tensor, rank, length) = (self.tensor(x)?, self.rank(x)?, self.terms.len(order));
        self.terms.equate(rank, length)?;
        let is_permutation = self.terms.make(Head::Is("permutation"), &[order]);
        self.terms.assume(is_permutation, true)?;
        let shape = self.terms.make(Head::Pick, &[tensor.shape, order]);
        Ok(self.add(tensor.dtype, shape, Source::Transpose { x, order }))
    }

    /// The sizes before an axis and those from there on, if it lies a known way from the end.
    fn around(&mut self, shape: Id, axis: Id) -> Step<Option<(Id, Vec<Id>)>> {
        let rank = self.terms.len(shape);
        let back = self.terms.distance(rank, axis).filter(|back| (0..=8).contains(back));
        back.map(|back| self.terms.split_back(shape, back as usize)).transpose()
    }

    /// The shape without an axis, if it can be spelled out.
    fn without_axis(&mut self, shape: Id, axes: Id) -> Step<Option<Id>> {
        let Some(&[axis]) = self.terms.items(axes).as_deref() else { return Ok(None) };
        let around = self.around(shape, axis)?.filter(|(_, items)| !items.is_empty());
        Ok(around.map(|(front, items)| self.terms.extended(front, &items[1..])))
    }

    /// The shape that a reshaping op gives, if it can be spelled out.
    fn reshaped(&mut self, op: Name, shape: Id) -> Step<Option<Id>> {
        let one = self.terms.int(1);
        match op.as_str() {
            "onnx.Reshape" => {
                let target = self.param("shape")?;
                let mut sizes = self.terms.entries(target);
                let open: Vec<usize> = (0..sizes.len()).filter(|&at| !self.terms.is_ones(sizes[at])).collect();
                if let [at] = open[..]
                    && self.terms.as_int(sizes[at]) == Some(-1)
                {
                    sizes[at] = self.terms.make(Head::Product, &[shape]);
                    return Ok(Some(self.terms.list(&sizes)));
                }
                Ok(self.holds_for_all(target, Operator::Gt, 0).then_some(target))
            }
            "onnx.Squeeze" => {
                let axes = self.param("axes")?;
                let squeezed = self.without_axis(shape, axes)?;
                if let (Some(_), Some(&[axis])) = (squeezed, self.terms.items(axes).as_deref()) {
                    let size = self.terms.at(shape, axis);
                    self.terms.equate(size, one)?;
                }
                Ok(squeezed)
            }
            "onnx.Unsqueeze" => {
                let (axes, zero) = (self.param("axes")?, self.terms.int(0));
                let count = self.terms.len(axes);
                if self.terms.make(Head::Range, &[zero, count]) == axes {
                    let (ones, old) = (self.terms.make(Head::Repeat, &[one, count]), self.terms.entries(shape));
                    return Ok(Some(self.terms.extended(ones, &old)));
                }
                let Some(&[axis]) = self.terms.items(axes).as_deref() else { return Ok(None) };
                Ok(self
                    .around(shape, axis)?
                    .map(|(front, items)| self.terms.extended(front, &[&[one], &items[..]].concat())))
            }
            _ => Ok(None),
        }
    }

    /// `Concat` takes empty parts of any rank, and with any other sizes. So little is learnt of the parts.
    fn concat(&mut self, entries: &[Id]) -> Step<Id> {
        let tensors: Vec<_> = entries.iter().map(|&entry| self.tensor_in(entry)).collect::<Step<_>>()?;
        let (axis, are_items) = (self.param("axis")?, entries.iter().all(|&entry| self.terms.is_item(entry)));
        let ranks: Vec<Id> = tensors.iter().map(|tensor| self.terms.len(tensor.shape)).collect();
        let is_of_one_rank = ranks.iter().all(|&rank| rank == ranks[0])
            && (are_items || !self.members_differ && !self.terms.is_own(ranks[0]));
        let rank = if is_of_one_rank { ranks[0] } else { self.terms.fresh(Sort::Natural) };
        let shape = self.terms.fresh_with(Sort::Naturals, Some(rank));
        if is_of_one_rank && are_items {
            let sizes: Vec<Id> = tensors.iter().map(|tensor| self.terms.at(tensor.shape, axis)).collect();
            let total = sizes.iter().fold(self.terms.int(0), |sum, &size| self.terms.add(sum, size));
            let size = self.terms.at(shape, axis);
            self.terms.equate(size, total)?;
            self.partitions.push(sizes);
        }
        let parts = self.terms.list(entries);
        Ok(self.add(tensors[0].dtype, shape, Source::Concat { parts, axis, is_of_one_rank }))
    }

    fn split(&mut self, x: Id) -> Step<Id> {
        let (tensor, axis, mut sizes) = (self.tensor(x)?, self.param("axis")?, self.param("split")?);
        self.has_split = true;
        self.around(tensor.shape, axis)?;
        let part = |this: &mut Self, size: Id, sizes: Id, which: Id| {
            let shape = this.terms.make(Head::Replaced, &[tensor.shape, axis, size]);
            this.add(tensor.dtype, shape, Source::Part { x, axis, sizes, which })
        };
        if let Some(items) = self.terms.items(sizes) {
            let total = items.iter().fold(self.terms.int(0), |sum, &size| self.terms.add(sum, size));
            let size = self.terms.at(tensor.shape, axis);
            self.terms.equate(size, total)?;
            let places: Vec<Id> = (0..items.len()).map(|at| self.terms.int(at as i64)).collect();
            let parts: Vec<Id> = items.iter().zip(places).map(|(&size, at)| part(self, size, sizes, at)).collect();
            self.partitions.push(items);
            return Ok(self.terms.list(&parts));
        }
        if self.terms.in_member {
            return Err(Halt::Stuck);
        }
        if matches!(self.terms.form(sizes), Head::Unknown { .. }) {
            self.runs += 1;
            let size = self.for_member(|this| this.terms.fresh(Sort::Natural));
            let each = self.terms.make(Head::Many(self.runs), &[size]);
            self.terms.equate(sizes, each)?;
            sizes = each;
        }
        let entry = self.terms.spread(sizes);
        let (run, size) = self.member(entry).ok_or(Halt::Stuck)?;
        let which = self.terms.atom(Head::Member(run));
        let item = part(self, size, sizes, which);
        Ok(self.terms.make(Head::Many(run), &[item]))
    }

    fn is_vector(&mut self, x: Id) -> Step<bool> {
        let rank = self.rank(x)?;
        let is_matrix = self.terms.at_least(rank, 2);
        Ok(!self.ask(is_matrix)?)
    }

    fn product(&mut self, a: Id, b: Id) -> Step<Id> {
        let (left, right, vectors) = (self.tensor(a)?, self.tensor(b)?, [self.is_vector(a)?, self.is_vector(b)?]);
        let (rows, [depth]) = self.terms.split_last(left.shape)?;
        let (inner, shape) = match vectors {
            [_, true] => (self.terms.split_last::<1>(right.shape)?.1[0], rows),
            [true, false] => {
                let (batch, [inner, columns]) = self.terms.split_last(right.shape)?;
                (inner, self.terms.extended(batch, &[columns]))
            }
            [false, false] => {
                let (first, [rows]) = self.terms.split_last(rows)?;
                let (second, [inner, columns]) = self.terms.split_last(right.shape)?;
                let batch = self.terms.make(Head::Broadcast, &[first, second]);
                (inner, self.terms.extended(batch, &[rows, columns]))
            }
        };
        self.terms.equate(depth, inner)?;
        Ok(self.add(left.dtype, shape, Source::Product { a, b, vectors, depth }))
    }

    /// A `core.dot` with a matrix is a `MatMul`, once each operand has the summed axis in its place.
    fn dot(&mut self, a: Id, b: Id) -> Step<Option<Id>> {
        let mut lists = vec![];
        for name in ["sum_a", "sum_b", "batch_a", "batch_b"] {
            lists.extend(self.param(name).map(|list| self.terms.items(list))?);
        }
        let lists: Vec<&[Id]> = lists.iter().map(Vec::as_slice).collect();
        let [&[sum_a], &[sum_b], [], []] = lists[..] else { return Ok(None) };
        let (rank_a, rank_b) = (self.rank(a)?, self.rank(b)?);
        let places = (self.terms.distance(rank_a, sum_a), self.terms.as_int(rank_b), self.terms.as_int(sum_b));
        let (Some(back @ 1..=2), Some(2), Some(axis @ 0..=1)) = places else { return Ok(None) };
        let a = if back == 2 { self.swapped(a)? } else { a };
        let b = if axis == 1 { self.swapped(b)? } else { b };
        self.product(a, b).map(Some)
    }

    /// With its last two axes exchanged.
    fn swapped(&mut self, x: Id) -> Step<Id> {
        let (zero, rank) = (self.terms.int(0), self.rank(x)?);
        self.terms.assume_at_least(rank, 2)?;
        let [last, before] = [-1, -2].map(|back| self.terms.offset(rank, back));
        let batch = self.terms.make(Head::Range, &[zero, before]);
        let order = self.terms.extended(batch, &[last, before]);
        self.transpose(x, order)
    }

    fn reduce(&mut self, op: Name, x: Id) -> Step<Id> {
        let (tensor, mut axes, [zero, one]) = (self.tensor(x)?, self.param("axes")?, [0, 1].map(|n| self.terms.int(n)));
        let is_empty = self.is_none(axes)? || {
            let count = self.terms.len(axes);
            let has_some = self.terms.at_least(count, 1);
            !self.ask(has_some)?
        };
        if is_empty {
            let count = if self.is_one("noop_with_empty_axes")? { zero } else { self.rank(x)? };
            axes = self.terms.make(Head::Range, &[zero, count]);
        }
        let shape = match self.terms.items(axes).as_deref() {
            Some(&[axis]) => {
                self.around(tensor.shape, axis)?;
                self.terms.make(Head::Replaced, &[tensor.shape, axis, one])
            }
            _ => self.terms.make(Head::Reduced, &[tensor.shape, axes]),
        };
        let kept = self.add(tensor.dtype, shape, Source::Reduce { op, x, axes });
        if self.is_one("keepdims")? {
            return Ok(kept);
        }
        let other = self.terms.make(Head::ShapeOf("without".into()), &[tensor.shape, axes]);
        let shape = self.without_axis(tensor.shape, axes)?.unwrap_or(other);
        Ok(self.add(tensor.dtype, shape, Source::Reshape(kept)))
    }

    /// Where the axis lies a known way from the end, and the positions have a known rank.
    fn gather(&mut self, x: Id, positions: Id) -> Step<Option<Id>> {
        let (tensor, axis, places) = (self.tensor(x)?, self.param("axis")?, self.tensor(positions)?);
        let Some(picked) = self.terms.items(places.shape) else { return Ok(None) };
        let Some((front, sizes)) = self.around(tensor.shape, axis)?.filter(|(_, sizes)| !sizes.is_empty()) else {
            return Ok(None);
        };
        let shape = self.terms.extended(front, &[&picked, &sizes[1..]].concat());
        let source = Source::Gather { x, positions, rank: picked.len(), later: sizes.len() - 1 };
        Ok(Some(self.add(tensor.dtype, shape, source)))
    }
}
