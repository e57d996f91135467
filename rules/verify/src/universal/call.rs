//! Binds an op's parameters, as typing does, and learns what its signature says of dtypes and shapes. A node of either
//! side is well typed wherever the rule fires, so all of that is true.
//!
//! This, `expression.rs`, `builtins.rs` and `ops.rs` are one recursion.

use rulec_dsl::ast::{Arity, Expr, ExprKind, OpItem, Param, TypeExpr};
use rulec_dsl::{DTypeClass, ItemKey, Kind, Trait};
use rulec_ir::{DType, Name};

use super::expression::Named;
use super::path::{Path, Source};
use super::term::{Halt, Head, Id, Sort, Step};

/// The label under which `..rest` holds the settings of an op that may be any elementwise one.
pub const ALL_SETTINGS: &str = "..";

/// A call whose parameters are the names in scope.
pub struct Call<'a> {
    pub key: ItemKey,
    pub op: &'a OpItem,
    /// The entries of the operands that are not taken by value. One that is left out is `None`.
    pub operands: Vec<Id>,
    /// The value of every setting.
    pub settings: Id,
    /// Whether it is in the body of a standard op.
    pub is_nested: bool,
}

/// The sort of a setting as rules see it.
pub fn sort_of(param: &Param) -> Sort {
    let is_counted = param.ty.as_ref().and_then(TypeExpr::argument).is_some();
    match Kind::of(param) {
        Kind::Axis if is_counted => Sort::Natural,
        Kind::Axes if is_counted => Sort::Naturals,
        Kind::Int | Kind::Dim | Kind::Axis => Sort::Int,
        Kind::Ints | Kind::Dims | Kind::Axes => Sort::Ints,
        Kind::Float if !param.by_value => Sort::Float,
        Kind::Bool | Kind::Str | Kind::DType => Sort::Word,
        _ => Sort::Other,
    }
}

/// Whether the proof can go on without knowing if this setting is given. Types follow from the others.
pub fn may_stay_undecided(param: &Param) -> bool {
    !param.is_required() && !param.by_value && !matches!(Kind::of(param), Kind::Axis | Kind::Axes | Kind::DType)
}

impl<'a> Path<'a> {
    /// A value as an operand. A number becomes a scalar of whatever dtype the op's signature calls for.
    pub fn operand(&mut self, value: Id) -> Step<Id> {
        let value = self.terms.simplify(value);
        let is_scalar = matches!(self.terms.sort(value), Sort::Int | Sort::Float);
        Ok(match self.terms.head(value) {
            Head::Tensor(_) => value,
            head if is_scalar || matches!(head, Head::Bool(_)) => self.scalar(value),
            _ if let Some(&[only]) = self.terms.items(value).as_deref()
                && self.is_tensor(only) =>
            {
                only
            }
            _ => self.any_tensor(Source::Leaf),
        })
    }

    /// The entries as tensors, with `None` for what is left out.
    fn operands(&mut self, entries: &[Id]) -> Step<Vec<Id>> {
        let operand = |this: &mut Self, value: Id| match this.is_none(value)? {
            true => Ok(this.terms.atom(Head::None)),
            false => this.operand(value),
        };
        entries.iter().map(|&entry| self.map_entry(entry, operand)).collect()
    }

    pub fn call_op(&mut self, name: Name, mut positional: Vec<Id>, named: Named) -> Step<Id> {
        let (key, op) = self.library.op(name).ok_or(Halt::Stuck)?;
        let is_variadic = |position: usize| op.operand_at(position).is_some_and(|own| own.arity == Arity::Variadic);
        if self.terms.frozen
            || op.required_results() > 1
            || positional.iter().enumerate().any(|(at, &entry)| !self.terms.is_item(entry) && !is_variadic(at))
        {
            return Err(Halt::Stuck);
        }
        let (none, mut attrs) = (self.terms.atom(Head::None), Named::new());
        for (label, value) in named {
            match op.operand(label) {
                Some((position, _)) if !is_variadic(position) => {
                    positional.resize(positional.len().max(position + 1), none);
                    positional[position] = value;
                }
                None if op.attr(label).is_some() => attrs.push((label, value)),
                _ => return Err(Halt::Stuck),
            }
        }
        if positional.iter().enumerate().any(|(at, &value)| op.operand_at(at).is_none() && value != none) {
            return Err(Halt::Stuck);
        }
        let outer = std::mem::replace(&mut self.in_standard_op, self.library.is_standard(key.file));
        let result = self.inside(key, |this| {
            let outputs = this.anything();
            this.names.push(("outputs".into(), outputs));
            let mut operands = vec![];
            for (position, param) in op.operands.iter().enumerate() {
                let sole = positional.get(position).copied().unwrap_or(none);
                match param.arity {
                    _ if param.by_value => attrs.push((param.name.name, sole)),
                    Arity::Variadic => {
                        operands.extend(this.bind_operand(
                            op,
                            param,
                            positional.get(position..).unwrap_or_default(),
                        )?);
                    }
                    _ => operands.extend(this.bind_operand(op, param, &[sole])?),
                }
            }
            let settings = this.bind_settings(op, &attrs)?;
            this.result(&Call { key, op, operands, settings, is_nested: outer })
        });
        self.in_standard_op = outer;
        result
    }

    fn bind_operand(&mut self, op: &OpItem, param: &Param, entries: &[Id]) -> Step<Vec<Id>> {
        let mut entries = self.operands(entries)?;
        let none = self.terms.atom(Head::None);
        if param.arity == Arity::Variadic {
            while entries.pop_if(|entry| *entry == none).is_some() {}
        }
        for &entry in &entries {
            match (entry == none, &param.ty) {
                (true, _) if param.arity != Arity::Optional => return Err(Halt::Stuck),
                (false, Some(ty)) => {
                    let tensor = self.tensor_in(entry)?;
                    self.bind_dtype(op, ty, tensor.dtype)?;
                    // Sizes that a signature names are the same for all operands of a run, which is not worth a model.
                    match &ty.shape {
                        Some(extents) if self.terms.is_item(entry) => self.bind_shape(extents, tensor.shape)?,
                        Some(_) => return Err(Halt::Stuck),
                        None => {}
                    }
                }
                _ => {}
            }
        }
        let value = if param.arity == Arity::Variadic { self.terms.list(&entries) } else { entries[0] };
        self.names.push((param.name.name, value));
        Ok(entries)
    }

    fn bind_dtype(&mut self, op: &OpItem, ty: &TypeExpr, dtype: Id) -> Step {
        let Some(head) = ty.head.as_ref().filter(|_| ty.container.is_none()) else { return Ok(()) };
        match head.as_name().filter(|&word| self.lookup(word).is_none()) {
            Some(word) if let Some(class) = DTypeClass::named(&word) => self.learn_class(class, dtype),
            Some(word) => {
                self.names.push((word, dtype));
                self.mark_dtype(dtype)?;
                let admitted: Vec<DType> = DType::ALL.iter().copied().filter(|&own| op.admits(word, own)).collect();
                match admitted[..] {
                    [only] => self.learn_class(DTypeClass::Only(only), dtype),
                    _ if admitted.iter().all(|own| own.is_float()) => self.learn_class(DTypeClass::Float, dtype),
                    _ if admitted.iter().all(|own| own.is_int()) => self.learn_class(DTypeClass::Int, dtype),
                    _ => Ok(()),
                }
            }
            None => self.eval(head).and_then(|wanted| self.terms.equate(dtype, wanted)),
        }
    }

    pub fn learn_class(&mut self, class: DTypeClass, dtype: Id) -> Step {
        let is_float = self.terms.make(Head::Is("is_float"), &[dtype]);
        match class {
            DTypeClass::Only(only) => {
                let only = self.terms.atom(Head::DType(only));
                self.terms.equate(dtype, only)
            }
            DTypeClass::Float => self.terms.assume(is_float, true),
            DTypeClass::Int | DTypeClass::Signed | DTypeClass::Unsigned => {
                let is_int = self.terms.make(Head::Is("is_int"), &[dtype]);
                self.terms.assume(is_int, true).and_then(|()| self.terms.assume(is_float, false))
            }
            DTypeClass::Number | DTypeClass::Any => Ok(()),
        }
    }

    fn bind_shape(&mut self, extents: &[Expr], shape: Id) -> Step {
        let mut entries = vec![];
        for extent in extents {
            let (inner, sort) = match &extent.kind {
                ExprKind::Spread(inner) => (&**inner, Sort::Ints),
                _ => (extent, Sort::Int),
            };
            let new_name = inner.as_name().filter(|&name| self.lookup(name).is_none());
            let known = if new_name.is_none() { Some(self.eval(inner)?) } else { None };
            let value = known.filter(|&value| self.terms.sort(value) == sort);
            let natural = if sort == Sort::Ints { Sort::Naturals } else { Sort::Natural };
            let value = value.unwrap_or_else(|| self.terms.fresh(natural));
            self.names.extend(new_name.map(|name| (name, value)));
            entries.push(if sort == Sort::Ints { self.terms.spread(value) } else { value });
        }
        let declared = self.terms.list(&entries);
        self.terms.equate(shape, declared)
    }

    fn bind_settings(&mut self, op: &OpItem, given: &Named) -> Step<Id> {
        // A default sees a later setting as it was written, and a pattern does not say how that was.
        for param in op.valued_params() {
            let unknown = self.anything();
            self.names.push((param.name.name, unknown));
        }
        let mut settings = vec![];
        for param in op.valued_params() {
            let name = param.name.name;
            let given = given.iter().rfind(|(label, _)| *label == name).map(|&(_, value)| value);
            if let Some(value) = given.and_then(|value| self.undecided(param, value)) {
                self.names.push((name, value));
                settings.push(self.terms.make(Head::Named(name), &[value]));
                continue;
            }
            let mut value = match given {
                Some(value) if !self.is_none(value)? => value,
                _ if let Some(default) = &param.default => self.eval(default)?,
                _ if param.is_required() => return Err(Halt::Dead),
                _ => self.terms.atom(Head::None),
            };
            let may_be_absent = !self.library.is_standard(self.item.file) || self.terms.head(value) == Head::None;
            if !(may_be_absent && self.is_none(value)?) {
                value = self.coerced(param, value)?;
                self.names.push((name, value));
                value = self.counted_from_start(param, value)?;
            } else {
                value = self.terms.atom(Head::None);
            }
            self.names.push((name, value));
            settings.push(self.terms.make(Head::Named(name), &[value]));
        }
        Ok(self.terms.make(Head::Settings, &settings))
    }

    /// The value of a setting that may or may not be given, if it needs no choice between the two.
    fn undecided(&mut self, param: &Param, given: Id) -> Option<Id> {
        let [inner] = self.terms.parts(Head::Maybe, given)?;
        let sort = sort_of(param);
        (may_stay_undecided(param) && self.terms.sort(inner) == sort).then_some(())?;
        let Some(default) = &param.default else { return Some(given) };
        let default = self.frozen(|this| this.eval(default)).ok()?;
        if self.terms.sort(default) == Sort::Any || self.terms.has_run(default) || self.terms.in_member {
            return None;
        }
        let is_same =
            |([own, other], _): &&([Id; 2], Id)| self.terms.same(*own, given) && self.terms.same(*other, default);
        Some(self.defaulted.iter().find(is_same).map(|(_, value)| *value).unwrap_or_else(|| {
            let value = self.terms.fresh(sort);
            self.defaulted.push(([given, default], value));
            value
        }))
    }

    /// The value as the parameter's kind. Whatever is not understood becomes an unknown of that kind.
    fn coerced(&mut self, param: &Param, value: Id) -> Step<Id> {
        let wanted = match sort_of(param) {
            Sort::Natural => Sort::Int,
            Sort::Naturals => Sort::Ints,
            sort => sort,
        };
        let value = self.terms.simplify(value);
        if param.by_value && self.is_tensor(value) {
            return self.contents(value, wanted);
        }
        let (head, sort) = (self.terms.head(value), self.terms.sort(value));
        let is_unknown = matches!(head, Head::Unknown { .. });
        let known = match wanted {
            _ if self.terms.has_run(value) => (self.item.name == "onnx.Split" && sort == wanted).then_some(value),
            Sort::Float if let Some(number) = self.terms.as_number(value) => {
                Some(self.terms.float(f64::from(number as f32)))
            }
            Sort::Float if self.is_real_splat(value) => Some(value),
            Sort::Int if let Head::Bool(flag) = head => Some(self.terms.int(flag.into())),
            Sort::Word if let (Head::Int(number), Kind::Bool) = (head, Kind::of(param)) => {
                Some(self.terms.truth(number != 0))
            }
            Sort::Ints if sort == Sort::Int && param.by_value => Some(self.terms.list(&[value])),
            Sort::Other => (sort == wanted && is_unknown && !param.by_value).then_some(value),
            _ => (sort == wanted).then_some(value),
        };
        let value = known.unwrap_or_else(|| self.terms.fresh(wanted));
        if Kind::of(param) == Kind::DType {
            self.mark_dtype(value)?;
        }
        Ok(value)
    }

    /// Whether it is known to be the one value of all the elements of a float, in a rounding rule.
    pub fn is_real_splat(&mut self, value: Id) -> bool {
        let Some(tensor) = self.terms.parts(Head::Splat, value).and_then(|[own]| self.tensor(own).ok()) else {
            return false;
        };
        let is_none = self.terms.make(Head::IsNone, &[value]);
        self.is_over_reals() && self.is_float(tensor.dtype) && self.terms.decided(is_none) == Some(false)
    }

    /// The elements of a tensor that an op takes by value.
    fn contents(&mut self, tensor: Id, sort: Sort) -> Step<Id> {
        if let Some(&known) = self.contents.get(&(tensor, sort)) {
            return Ok(known);
        }
        let found = self.tensor(tensor)?;
        let value = match found.source {
            Source::Filled(number) if sort == Sort::Ints && self.terms.sort(number) == Sort::Int => {
                let count = self.terms.fresh(Sort::Natural);
                self.terms.make(Head::Repeat, &[number, count])
            }
            _ => self.terms.fresh(sort),
        };
        // One tensor may be two different words, as a string and as a boolean.
        self.contents.extend((sort != Sort::Word).then_some(((tensor, sort), value)));
        Ok(value)
    }

    fn counted_from_start(&mut self, param: &Param, value: Id) -> Step<Id> {
        let Some(rank) = param.ty.as_ref().and_then(TypeExpr::argument) else { return Ok(value) };
        let head = match Kind::of(param) {
            Kind::Axis => Head::Wrapped,
            Kind::Axes => Head::AllWrapped,
            _ => return Err(Halt::Stuck),
        };
        if self.terms.is_natural(value) {
            if head == Head::Wrapped && matches!(rank.kind, ExprKind::Path(_)) {
                let room = self.eval(rank).map(|rank| self.terms.subtract(rank, value))?;
                self.terms.assume_at_least(room, 1)?;
            }
            return Ok(value);
        }
        let rank = Some(self.eval(rank)?).filter(|&rank| self.terms.sort(rank) == Sort::Int);
        let rank = rank.unwrap_or_else(|| self.terms.fresh(Sort::Natural));
        let counted = self.terms.make(head, &[value, rank]);
        let axes = if head == Head::Wrapped { vec![counted] } else { self.terms.items(counted).unwrap_or_default() };
        axes.into_iter().try_for_each(|axis| self.terms.assume_at_least(axis, 0))?;
        Ok(counted)
    }

    /// The dtype that the signature gives the first result.
    pub fn result_dtype(&mut self, op: &OpItem) -> Step<Id> {
        let head = op.results.first().and_then(|(ty, _)| ty.head.as_ref());
        let declared = head.map(|head| self.eval(head)).transpose()?;
        Ok(declared
            .filter(|&dtype| self.terms.sort(dtype) == Sort::Word)
            .unwrap_or_else(|| self.terms.fresh(Sort::Word)))
    }

    /// The shape that the signature gives the first result. It is an unknown if the signature has one that is unclear.
    pub fn result_shape(&mut self, op: &OpItem) -> Step<Option<Id>> {
        let Some(extents) = op.results.first().and_then(|(ty, _)| ty.shape.clone()) else { return Ok(None) };
        let shape = self.eval(&Expr { kind: ExprKind::List(extents), span: op.name.span })?;
        let is_clear = self.terms.sort(shape) == Sort::Ints && !self.terms.has_run(shape);
        Ok(Some(if is_clear { shape } else { self.terms.fresh(Sort::Naturals) }))
    }

    /// An unknown for the op of `for F is elementwise`, unless one such op could break what a proof takes them for.
    pub fn any_elementwise_op(&mut self) -> Step<Id> {
        let is_plain = |&name: &Name| {
            self.library.op(name).is_some_and(|(key, op)| {
                let is_fixed = |param: &Param| param.default.iter().all(|default| default.names().is_empty());
                self.library.is_standard(key.file)
                    && op.results.len() == 1
                    && !op.has_trait(Trait::Effect)
                    && op.operands.iter().all(|param| !param.by_value)
                    && op.attrs.iter().all(|param| is_fixed(param) || Kind::of(param) == Kind::DType)
                    && op.attrs.iter().all(|param| !matches!(Kind::of(param), Kind::Axis | Kind::Axes))
            })
        };
        self.library.ops_with(Trait::Elementwise).iter().all(is_plain).then_some(()).ok_or(Halt::Stuck)?;
        let op = self.terms.fresh(Sort::Word);
        let condition = self.terms.make(Head::Is("elementwise"), &[op]);
        self.terms.assume(condition, true).map(|()| op)
    }

    pub fn is_any_elementwise_op(&mut self, op: Id) -> bool {
        let condition = self.terms.make(Head::Is("elementwise"), &[op]);
        matches!(self.terms.form(op), Head::Unknown { .. }) && self.terms.holds(condition)
    }

    pub fn call_any_elementwise(&mut self, op: Id, positional: Vec<Id>, named: Named) -> Step<Id> {
        let settings = match named[..] {
            [] => self.terms.atom(Head::Settings),
            [(label, all)] if label == ALL_SETTINGS => all,
            _ => return Err(Halt::Stuck),
        };
        let entries = self.operands(&positional)?;
        let shape = match entries[..] {
            [only] if self.is_tensor(only) => self.tensor(only)?.shape,
            _ => self.terms.fresh(Sort::Naturals),
        };
        let (dtype, operands) = (self.terms.fresh(Sort::Word), self.terms.list(&entries));
        Ok(self.add(dtype, shape, Source::Pointwise { op, settings, operands }))
    }
}
