//! The element of a tensor at an index, as a term in the elements of the leaves. For `MatMul(a, Transpose(b)) * c`,
//! where the transpose swaps the last two axes, and the index is `[i.., m, n]`:
//!
//! ```text
//! Times[Sum[K, λk. Times[Read[a, [i.., m, k]], Read[b, [i.., n, k]]]], Read[c, [i.., m, n]]]
//! ```
//!
//! Only a rounding rule has `Plus`, `Times`, `Reciprocal` and `Sum`, which obey the laws of the reals. Everything else
//! is a function of which nothing is known, so equal terms have the same bits.

use rulec_dsl::Trait;
use rulec_dsl::ast::Operator;
use rulec_ir::{DType, Name};

use super::path::{Path, Source, Tensor};
use super::term::{Halt, Head, Id, Step};

/// Core ops that have the laws of these.
const AS_IN_ONNX: [(&str, &str); 6] = [
    ("core.add", "onnx.Add"),
    ("core.sub", "onnx.Sub"),
    ("core.mul", "onnx.Mul"),
    ("core.div", "onnx.Div"),
    ("core.neg", "onnx.Neg"),
    ("core.sqrt", "onnx.Sqrt"),
];

impl Path<'_> {
    /// `index` is valid for the tensor's shape.
    pub fn element(&mut self, value: Id, index: Id) -> Step<Id> {
        self.spend()?;
        let tensor = self.tensor(value)?;
        match tensor.source.clone() {
            Source::Leaf => {
                let splat = self.terms.make(Head::Splat, &[value]);
                let is_filled = self.terms.head(splat) != Head::Splat || self.is_real_splat(splat);
                Ok(if is_filled { self.number(splat, tensor.dtype) } else { self.read(value, &tensor, index) })
            }
            Source::Filled(number) => Ok(self.number(number, tensor.dtype)),
            Source::Pointwise { op, settings, operands } => self.pointwise_element(op, settings, operands, index),
            Source::Broadcast(x) => self.element(x, index),
            Source::Reshape(mut x) => {
                while let Source::Reshape(inner) = self.tensor(x)?.source {
                    x = inner;
                }
                let index = self.terms.reshape(self.tensor(x)?.shape, tensor.shape, index);
                self.element(x, index)
            }
            Source::Transpose { x, order } => {
                let index = self.terms.permute(order, index);
                self.element(x, index)
            }
            Source::Selection { op, x, settings, others, steps } => {
                let shape = self.tensor(x)?.shape;
                if self.terms.same(shape, tensor.shape)
                    && steps.is_some_and(|all| self.holds_for_all(all, Operator::Gt, 0))
                {
                    return self.element(x, index);
                }
                let mut arguments = vec![settings, shape, index];
                others.into_iter().try_for_each(|other| self.whole(other).map(|whole| arguments.push(whole)))?;
                let index = self.terms.make(Head::Moved(op), &arguments);
                self.element(x, index)
            }
            Source::Concat { parts, axis, is_of_one_rank } => {
                self.joined_element(&tensor, parts, axis, is_of_one_rank, index)
            }
            Source::Part { x, .. } if self.terms.same(self.tensor(x)?.shape, tensor.shape) => self.element(x, index),
            Source::Part { x, axis, sizes, which } => {
                let rank = self.rank(x)?;
                let position = self.terms.get(rank, axis, index);
                let position = self.terms.make(Head::Within, &[sizes, which, position]);
                self.element_along(x, axis, position, index)
            }
            Source::Product { a, b, vectors, depth } => self.product_element([a, b], vectors, depth, index),
            Source::Convolution { x, w, bias, groups, settings } => {
                let rank = self.rank(x)?;
                let one = self.terms.int(1);
                let filter = self.terms.get(rank, one, index);
                let sum = self.convolved([x, w], groups, settings, filter, index)?;
                let Some(bias) = bias else { return Ok(sum) };
                let origin = self.terms.atom(Head::Origin);
                let index = self.terms.push(origin, &[filter]);
                self.element(bias, index).map(|bias| self.terms.make(Head::Plus, &[sum, bias]))
            }
            Source::Gather { x, positions, rank, later } => {
                let (rest, mut last) = self.terms.pop_many(index, rank + later);
                let (origin, back) = (self.terms.atom(Head::Origin), self.terms.int(-1 - later as i64));
                let own = self.terms.push(origin, &last[..rank]);
                let picked = [
                    self.terms.at(self.tensor(x)?.shape, back),
                    self.tensor(positions)?.dtype,
                    self.element(positions, own)?,
                ];
                last.splice(..rank, [self.terms.make(Head::Moved("position".into()), &picked)]);
                let index = self.terms.push(rest, &last);
                self.element(x, index)
            }
            Source::Reduce { op, x, axes } => self.reduced_element(op, x, axes, index),
            Source::Lines { op, x, axis } => {
                let (rank, size) = (self.rank(x)?, self.terms.at(tensor.shape, axis));
                let line = self.lambda(|this, position| this.element_along(x, axis, position, index))?;
                let position = self.terms.get(rank, axis, index);
                Ok(self.terms.make(Head::Fold(op), &[tensor.dtype, size, line, position]))
            }
            Source::Opaque { op, settings, operands } => {
                let operands = self.map_operands(operands, Self::whole)?;
                let op = self.terms.atom(Head::Op(op));
                let result = self.terms.make(Head::Whole, &[op, settings, operands, tensor.dtype]);
                Ok(self.read(result, &tensor, index))
            }
        }
    }

    fn read(&mut self, source: Id, tensor: &Tensor, index: Id) -> Id {
        let index = self.terms.trim(tensor.shape, index);
        self.terms.make(Head::Read, &[source, index])
    }

    fn number(&mut self, value: Id, dtype: Id) -> Id {
        let value = self.terms.as_number(value).map_or(value, |number| self.terms.float(number));
        match self.terms.form(value) {
            // The value of `ConstantOfShape` has its own dtype.
            Head::Typed => value,
            Head::Int(_) | Head::Float(_) => self.terms.make(Head::Number, &[value, dtype]),
            _ => {
                let dtype = self.real(dtype);
                self.terms.make(Head::Number, &[value, dtype])
            }
        }
    }

    /// What matters of a dtype. In a rounding rule, one float is as good as another for a setting or a size.
    fn real(&mut self, dtype: Id) -> Id {
        if self.is_over_reals() && self.is_float(dtype) { self.terms.atom(Head::Real) } else { dtype }
    }

    /// All of a tensor, as the operand of an op of which nothing is known.
    fn whole(&mut self, value: Id) -> Step<Id> {
        let (tensor, index) = (self.tensor(value)?, self.terms.atom(Head::Index));
        let element = self.element(value, index)?;
        Ok(self.terms.make(Head::Whole, &[tensor.dtype, tensor.shape, element]))
    }

    fn map_operands(&mut self, operands: Id, map: impl Fn(&mut Self, Id) -> Step<Id>) -> Step<Id> {
        let present =
            |this: &mut Self, operand: Id| if this.is_tensor(operand) { map(this, operand) } else { Ok(operand) };
        let entries = self.terms.entries(operands).into_iter().map(|entry| self.map_entry(entry, present));
        let mut entries: Vec<Id> = entries.collect::<Step<_>>()?;
        while entries.pop_if(|entry| self.terms.head(*entry) == Head::None).is_some() {}
        Ok(self.terms.list(&entries))
    }

    fn element_along(&mut self, x: Id, axis: Id, position: Id, index: Id) -> Step<Id> {
        let rank = self.rank(x)?;
        let index = self.terms.set(rank, axis, position, index);
        self.element(x, index)
    }

    fn lambda(&mut self, body: impl FnOnce(&mut Self, Id) -> Step<Id>) -> Step<Id> {
        self.terms.unknowns += 1;
        let variable = self.terms.atom(Head::Bound(self.terms.unknowns));
        let body = body(self, variable)?;
        Ok(self.terms.make(Head::Lambda, &[variable, body]))
    }

    fn pointwise_element(&mut self, op: Id, settings: Id, operands: Id, index: Id) -> Step<Id> {
        let name = if let Head::Op(name) = self.terms.form(op) { name } else { Name::default() };
        if let Some(items) = self.terms.items(operands)
            && let Some(element) = self.arithmetic(name, settings, &items, index)?
        {
            return Ok(element);
        }
        let typed = |this: &mut Self, operand: Id| {
            let (dtype, element) = (this.tensor(operand)?.dtype, this.element(operand, index)?);
            Ok(this.terms.make(Head::Typed, &[dtype, element]))
        };
        let arguments = self.map_operands(operands, typed)?;
        Ok(match self.terms.items(arguments).as_deref() {
            Some(&[only]) if let Some([dtype, element]) = self.terms.parts(Head::Typed, only) => {
                self.apply_to_pieces([op, settings, dtype], element)
            }
            Some(&[a, b]) if self.library.op_is(name, Trait::Commutative) => {
                let either = self.terms.make(Head::Unordered, &[a, b]);
                self.terms.make(Head::Apply, &[op, settings, either])
            }
            _ => self.terms.make(Head::Apply, &[op, settings, arguments]),
        })
    }

    /// A function of one element, taken into each part of a concatenation that the element comes from.
    fn apply_to_pieces(&mut self, function: [Id; 3], element: Id) -> Id {
        let (head, mut arguments) = (self.terms.head(element), self.terms.arguments(element).to_vec());
        let inner = match head {
            Head::List => 0..arguments.len(),
            Head::Pieces | Head::Spread | Head::Many(_) | Head::Piece | Head::Lambda => {
                arguments.len() - 1..arguments.len()
            }
            _ => return self.terms.make(Head::Apply, &[&function[..], &[element]].concat()),
        };
        inner.for_each(|at| arguments[at] = self.apply_to_pieces(function, arguments[at]));
        self.terms.make(head, &arguments)
    }

    /// The element of an op whose laws are known. Integers wrap, which keeps those of sums and products.
    fn arithmetic(&mut self, op: Name, settings: Id, operands: &[Id], index: Id) -> Step<Option<Id>> {
        let Some(&first) = operands.first().filter(|&&first| self.is_tensor(first)) else { return Ok(None) };
        let dtype = self.tensor(first)?.dtype;
        let is_real = self.is_over_reals() && self.is_float(dtype);
        let op = AS_IN_ONNX.iter().find(|(core, _)| op == *core).map_or(op, |(_, onnx)| (*onnx).into());
        match (op.as_str(), operands) {
            ("onnx.Cast" | "core.cast", _) => return self.cast_element(op, first, settings, index),
            ("onnx.Sqrt", _) if is_real => return self.square_root(first, index).map(Some),
            ("onnx.Pow", &[_, power]) if is_real => return self.power(first, power, index),
            _ => {}
        }
        let is_known = matches!(op.as_str(), "onnx.Add" | "onnx.Sub" | "onnx.Mul" | "onnx.Neg")
            || matches!(op.as_str(), "onnx.Div" | "onnx.Reciprocal") && self.is_float(dtype);
        if !is_known || !self.is_over_reals() {
            return Ok(None);
        }
        let mut elements: Vec<Id> =
            operands.iter().map(|&operand| self.element(operand, index)).collect::<Step<_>>()?;
        let (last, minus_one) = (elements.len() - 1, self.terms.int(-1));
        let minus_one = self.number(minus_one, dtype);
        match op.as_str() {
            "onnx.Sub" | "onnx.Neg" => elements[last] = self.terms.make(Head::Times, &[minus_one, elements[last]]),
            "onnx.Div" | "onnx.Reciprocal" => elements[last] = self.terms.make(Head::Reciprocal, &[elements[last]]),
            _ => {}
        }
        let adds = matches!(op.as_str(), "onnx.Add" | "onnx.Sub");
        Ok(Some(self.terms.make(if adds { Head::Plus } else { Head::Times }, &elements)))
    }

    fn square_root(&mut self, x: Id, index: Id) -> Step<Id> {
        let function = [Head::Op("onnx.Sqrt".into()), Head::Settings, Head::Real].map(|head| self.terms.atom(head));
        self.element(x, index).map(|element| self.apply_to_pieces(function, element))
    }

    fn power(&mut self, x: Id, power: Id, index: Id) -> Step<Option<Id>> {
        let Source::Filled(power) = self.tensor(power)?.source else { return Ok(None) };
        Ok(match self.terms.as_number(power) {
            Some(2.0) => {
                // Each has sums with variables of its own.
                let factors = [self.element(x, index)?, self.element(x, index)?];
                Some(self.terms.make(Head::Times, &factors))
            }
            Some(-0.5) => {
                let root = self.square_root(x, index)?;
                Some(self.terms.make(Head::Reciprocal, &[root]))
            }
            _ => None,
        })
    }

    fn cast_target(&mut self, settings: Id) -> Step<Id> {
        let to = self.settings_in(settings)?.into_iter().find(|(name, _)| *name == "to");
        to.map(|(_, to)| to).ok_or(Halt::Stuck)
    }

    /// For a cast that keeps every value, or that only rounds as the result's own dtype does.
    fn cast_element(&mut self, cast: Name, x: Id, settings: Id, index: Id) -> Step<Option<Id>> {
        let (tensor, to) = (self.tensor(x)?, self.cast_target(settings)?);
        if self.terms.same(to, tensor.dtype) || self.only_rounds(x, to)? {
            return self.element(x, index).map(Some);
        }
        // A cast goes by the value alone, so one before it that only widens an integer makes no difference.
        if let Source::Pointwise { op, operands, .. } = tensor.source
            && self.terms.form(op) == Head::Op(cast)
            && let Some(&[inner]) = self.terms.items(operands).as_deref()
            && let [Head::DType(narrow), Head::DType(wide)] =
                [self.tensor(inner)?.dtype, tensor.dtype].map(|own| self.terms.form(own))
            && matches!((narrow, wide), (DType::I8 | DType::U8, DType::I32))
        {
            let operands = self.terms.list(&[inner]);
            return self.pointwise_element(op, settings, operands, index).map(Some);
        }
        Ok(None)
    }

    fn only_rounds(&mut self, x: Id, to: Id) -> Step<bool> {
        let from = self.tensor(x)?.dtype;
        if !self.is_over_reals() || !self.is_float(from) || !self.is_float(to) {
            return Ok(false);
        }
        let bits = self.terms.make(Head::Bits, &[from]);
        let is_wide = self.terms.at_least(bits, 33);
        let is_own = self.compared_dtype.is_some_and(|own| self.terms.same(own, to));
        Ok(match self.terms.form(to) {
            Head::DType(DType::F64) => true,
            Head::DType(DType::F32) if self.terms.decided(is_wide) == Some(false) => true,
            // A cast to a narrower format also clips, or drops the sign.
            Head::DType(to) => is_own && to.bits() >= 16,
            _ => is_own && self.narrowed_results.contains(&x),
        })
    }

    /// One sum of a `Conv`. Each term is a weight of the filter, times an element of `x` or the padding's 0.
    fn convolved(&mut self, [x, w]: [Id; 2], groups: Id, settings: Id, filter: Id, index: Id) -> Step<Id> {
        let (image, weights, rank) = (self.tensor(x)?.shape, self.tensor(w)?.shape, self.rank(x)?);
        let [zero, one] = [0, 1].map(|number| self.terms.int(number));
        let (filters, taps) = (self.terms.at(weights, zero), self.terms.make(Head::Skip, &[weights, one]));
        let is_whole = |&(own, multiple): &(Id, Id)| self.terms.same(own, groups) && self.terms.same(multiple, one);
        let is_one_group = self.divisors.iter().any(is_whole) || self.terms.same(groups, one);
        let group =
            if is_one_group { zero } else { self.terms.make(Head::Moved("group".into()), &[groups, filters, filter]) };
        let pixel = self.terms.set(rank, one, zero, index);
        self.sum(taps, &|this, tap| {
            let place = [settings, image, taps, group, pixel, tap];
            let [is_inside, read] = ["inside", "window"].map(|name| this.terms.make(Head::Moved(name.into()), &place));
            let tap = this.terms.make(Head::Tap, &[taps, tap]);
            let weight = this.terms.set(rank, zero, filter, tap);
            let factors = [is_inside, this.element(x, read)?, this.element(w, weight)?];
            Ok(this.terms.make(Head::Times, &factors))
        })
    }

    /// The sum of `term` over the positions below `size`. If some `Concat` or `Split` divides that many positions into
    /// parts, it is the sum of the sums over those.
    fn sum(&mut self, size: Id, term: &dyn Fn(&mut Self, Id) -> Step<Id>) -> Step<Id> {
        let partition = self.partitions.clone().into_iter().find(|sizes| {
            let total = sizes.iter().fold(self.terms.int(0), |sum, &size| self.terms.add(sum, size));
            sizes.len() > 1 && self.terms.same(total, size)
        });
        let Some(parts) = partition else {
            let body = self.lambda(term)?;
            return Ok(self.terms.make(Head::Sum, &[size, body]));
        };
        let (sizes, mut sums) = (self.terms.list(&parts), vec![]);
        for (at, size) in parts.into_iter().enumerate() {
            let which = self.terms.int(at as i64);
            let body = self.lambda(|this, position| {
                let position = this.terms.make(Head::Within, &[sizes, which, position]);
                term(this, position)
            })?;
            sums.push(self.terms.make(Head::Sum, &[size, body]));
        }
        Ok(self.terms.make(Head::Plus, &sums))
    }

    fn product_element(&mut self, [a, b]: [Id; 2], vectors: [bool; 2], depth: Id, index: Id) -> Step<Id> {
        let (mut batch, mut row, mut column) = (index, vec![], vec![]);
        for (is_vector, position) in [(vectors[1], &mut column), (vectors[0], &mut row)] {
            if !is_vector {
                let (rest, last) = self.terms.pop(batch);
                (batch, *position) = (rest, vec![last]);
            }
        }
        let pair = |this: &mut Self, position: Id, head: Head| {
            let left = this.terms.push(batch, &[&row[..], &[position]].concat());
            let right = this.terms.push(batch, &[&[position], &column[..]].concat());
            let factors = [this.element(a, left)?, this.element(b, right)?];
            Ok(this.terms.make(head, &factors))
        };
        if self.is_over_reals() {
            return self.sum(depth, &|this, position| pair(this, position, Head::Times));
        }
        let (dtype, pairs) =
            (self.tensor(a)?.dtype, self.lambda(|this, position| pair(this, position, Head::Unordered))?);
        Ok(self.terms.make(Head::Fold("dot".into()), &[dtype, depth, pairs]))
    }

    fn reduced_element(&mut self, op: Name, x: Id, axes: Id, index: Id) -> Step<Id> {
        let (tensor, rank) = (self.tensor(x)?, self.rank(x)?);
        // The order of the axes makes no difference.
        let axes = Some(self.terms.make(Head::Sorted, &[axes]))
            .filter(|&all| self.terms.head(all) == Head::Range)
            .unwrap_or(axes);
        let axis = self.terms.items(axes).and_then(|items| <[Id; 1]>::try_from(items).ok());
        // Over several axes, a position is one of the whole box that they span.
        let domain = match axis {
            Some([axis]) => self.terms.at(tensor.shape, axis),
            None => self.terms.make(Head::SetAll, &[tensor.shape, axes]),
        };
        let term = |this: &mut Self, position: Id| match axis {
            Some([axis]) => this.element_along(x, axis, position, index),
            None => {
                let overwritten = this
                    .terms
                    .parts::<4>(Head::SetAll, index)
                    .filter(|&[own_rank, own, ..]| [own_rank, own] == [rank, axes]);
                let index = this
                    .terms
                    .make(Head::SetAll, &[rank, axes, position, overwritten.map_or(index, |[.., inner]| inner)]);
                this.element(x, index)
            }
        };
        let is_distinct = self.terms.make(Head::Is("distinct"), &[axes]);
        let is_distinct = axis.is_some() || self.terms.form(axes) == Head::Range || self.terms.holds(is_distinct);
        let is_mean = op == "onnx.ReduceMean" && is_distinct && self.is_float(tensor.dtype);
        if !self.is_over_reals() || !is_mean && op != "onnx.ReduceSum" {
            let elements = self.lambda(term)?;
            return Ok(self.terms.make(Head::Fold(op), &[tensor.dtype, domain, elements]));
        }
        let sum = self.sum(domain, &term)?;
        if !is_mean {
            return Ok(sum);
        }
        let sizes = self.terms.make(Head::Pick, &[tensor.shape, axes]);
        let count = self.terms.make(Head::Product, &[sizes]);
        let count = self.number(count, tensor.dtype);
        let share = self.terms.make(Head::Reciprocal, &[count]);
        Ok(self.terms.make(Head::Times, &[sum, share]))
    }

    fn joined_element(&mut self, tensor: &Tensor, parts: Id, axis: Id, is_of_one_rank: bool, index: Id) -> Step<Id> {
        let rank = self.terms.len(tensor.shape);
        let position = self.terms.get(rank, axis, index);
        let size = |this: &mut Self, part: Id| this.tensor(part).map(|part| this.terms.at(part.shape, axis));
        // A position within one of these very parts picks that part.
        if let Some([sizes, which, inner]) = self.terms.parts(Head::Within, position).filter(|_| is_of_one_rank)
            && self.map_operands(parts, size)? == sizes
        {
            let entry = self.terms.entries(parts)[self.terms.as_int(which).unwrap_or(0) as usize];
            let part = self.member(entry).map_or(entry, |(_, part)| part);
            return self.element_along(part, axis, inner, index);
        }
        let entries = self.flat_parts(parts, axis)?;
        if let [only] = entries[..]
            && self.terms.is_item(only)
        {
            return self.element(only, index);
        }
        let piece = |this: &mut Self, part: Id| {
            let elements = this.lambda(|this, position| {
                let index = this.terms.set(rank, axis, position, index);
                this.element(part, index)
            })?;
            let arguments = [this.rank(part)?, size(this, part)?, elements];
            Ok(this.terms.make(Head::Piece, &arguments))
        };
        let parts = self.terms.list(&entries);
        let pieces = self.map_operands(parts, piece)?;
        Ok(self.terms.make(Head::Pieces, &[position, pieces]))
    }

    /// The same parts, divided no further than they must be: without empty ones, with those of nested concatenations,
    /// and with a tensor in place of all the parts that it was split into.
    fn flat_parts(&mut self, parts: Id, axis: Id) -> Step<Vec<Id>> {
        let mut flat = vec![];
        for entry in self.terms.entries(parts) {
            let (part, is_item) = (self.tensor_in(entry)?, self.terms.is_item(entry));
            let (size, run) = (self.terms.at(part.shape, axis), self.member(entry).map(|(run, _)| Head::Member(run)));
            match part.source {
                _ if is_item && self.terms.as_int(size) == Some(0) => {}
                Source::Concat { parts, axis: own, .. } if is_item && self.terms.same(own, axis) => {
                    flat.extend(self.flat_parts(parts, axis)?);
                }
                Source::Part { x, axis: own, which, .. }
                    if Some(self.terms.head(which)) == run && self.terms.same(own, axis) =>
                {
                    flat.push(x);
                }
                _ => flat.push(entry),
            }
        }
        Ok(flat)
    }
}
