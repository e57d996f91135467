//! The most general tensors that a rule's patterns can match. Whatever a pattern asks and is not modelled here, such as
//! `const`, is left out, which makes the rule that is proved more general than the one that was written.

use rulec_dsl::ast::{Arity, Expr, ExprKind, OpItem, Param};
use rulec_dsl::pattern::{Each, Meta, Number, OpPattern, Operand, Ops, Pattern, Results, Root, TypePattern};
use rulec_dsl::{Trait, Var};
use rulec_ir::{Attr, Name};

use super::call::{ALL_SETTINGS, may_stay_undecided, sort_of};
use super::expression::Named;
use super::path::{Path, Source};
use super::term::{Halt, Head, Id, Sort, Step};

/// What a replacement stands for.
pub struct Targets {
    pub entries: Vec<Id>,
    /// Whether a root may be only some terms of a sum or product. The matcher then checks the shape of the whole.
    pub may_be_partial: bool,
}

fn may_be_partial(pattern: &Pattern) -> bool {
    match pattern {
        Pattern::Alternatives(choices) => choices.iter().any(may_be_partial),
        _ => matches!(pattern, Pattern::Terms(..)),
    }
}

/// The `x` of `(x: [] | x: [1])`.
fn one_name_in_types(choices: &[Pattern]) -> Option<&Pattern> {
    let Some(Pattern::Typed(name, _)) = choices.first() else { return None };
    let is_same = |choice: &Pattern| matches!(choice, Pattern::Typed(own, _) if own == name);
    (matches!(&**name, Pattern::Bind(_, inner) if **inner == Pattern::Any) && choices.iter().all(is_same))
        .then_some(name)
}

impl<'a> Path<'a> {
    /// Builds the left side, and puts the names of the patterns in scope.
    pub fn roots(&mut self) -> Step<Targets> {
        let (rule, mut entries) = (self.rule, vec![]);
        for root in &rule.roots {
            let value = match root {
                Root::One(pattern) => self.root(pattern)?,
                Root::Siblings(each) => self.run(each, Self::root).map(|entry| self.terms.list(&[entry]))?,
            };
            entries.extend(if self.is_tensor(value) { vec![value] } else { self.entries_of(value)? });
        }
        for var in rule.variables.iter().filter(|var| var.frame == 0) {
            let value = self.bindings.get(var).copied().unwrap_or_else(|| self.unbound());
            self.names.push((var.name, value));
        }
        Ok(Targets { entries, may_be_partial: rule.roots.iter().any(|root| may_be_partial(root.pattern())) })
    }

    /// The value of a name that the match has not bound.
    fn unbound(&mut self) -> Id {
        if self.has_skipped { self.anything() } else { self.terms.atom(Head::None) }
    }

    fn root(&mut self, pattern: &'a Pattern) -> Step<Id> {
        let Pattern::Bind(var, inner) = pattern else { return self.pattern(pattern) };
        let value = self.pattern(inner)?;
        self.bindings.entry(*var).or_insert(value);
        Ok(value)
    }

    fn pattern(&mut self, pattern: &'a Pattern) -> Step<Id> {
        self.spend()?;
        Ok(match pattern {
            Pattern::Any => self.any_tensor(Source::Leaf),
            Pattern::Bind(var, inner) => self.named(*var, inner)?,
            Pattern::Number(number, _) => {
                let value = match number {
                    Number::Exactly(attr) => self.literal(attr)?,
                    Number::Near { .. } => self.terms.fresh(Sort::Other),
                };
                self.any_tensor(Source::Filled(value))
            }
            Pattern::Elements(meta, _) => {
                let (tensor, elements) = (self.any_tensor(Source::Leaf), self.meta(meta, Sort::Ints)?);
                self.contents
                    .extend((self.terms.sort(elements) == Sort::Ints).then_some(((tensor, Sort::Ints), elements)));
                tensor
            }
            Pattern::Typed(inner, ty) => {
                let value = self.pattern(inner)?;
                self.annotate(value, ty).map(|()| value)?
            }
            Pattern::Op(op) => self.node(op)?,
            // Over the reals, and for integers, one grouping stands for all.
            Pattern::Terms(op, terms, _) if matches!(op.as_str(), "onnx.Add" | "onnx.Mul") => {
                let first = self.pattern(&terms[0])?;
                terms[1..].iter().try_fold(first, |so_far, term| {
                    let next = self.pattern(term)?;
                    self.call_op(*op, vec![so_far, next], vec![])
                })?
            }
            Pattern::Terms(..) => return Err(Halt::Stuck),
            Pattern::Alternatives(choices)
                if self.depth.named_patterns == 0
                    && let Some(name) = one_name_in_types(choices) =>
            {
                self.has_skipped = true;
                self.pattern(name)?
            }
            Pattern::Alternatives(choices) => self.choose(choices.len()).and_then(|at| self.pattern(&choices[at]))?,
        })
    }

    /// Runs `make` for a name's value. Within a run, that is the same for all members unless the name is their own.
    fn for_name(&mut self, var: Var, make: impl FnOnce(&mut Self) -> Id) -> Id {
        let outer = self.terms.in_member;
        self.terms.in_member &= self.own_names.contains(&var);
        let value = make(self);
        self.terms.in_member = outer;
        self.bindings.insert(var, value);
        value
    }

    /// A name that is met again keeps its first tensor, and is not known to have the second form too.
    fn named(&mut self, var: Var, inner: &'a Pattern) -> Step<Id> {
        let is_level = var.frame == 0 && inner.depth() > 0 && !inner.is_all_results();
        let is_skipped = is_level && self.depth.named_patterns == 0;
        self.has_skipped |= is_skipped;
        let earlier = self.bindings.get(&var).copied();
        if is_skipped || *inner == Pattern::Any {
            let value = earlier.unwrap_or_else(|| self.for_name(var, |this| this.any_tensor(Source::Leaf)));
            return self.tensor(value).map(|_| value);
        }
        self.depth.named_patterns -= usize::from(is_level);
        let value = self.pattern(inner)?;
        self.depth.named_patterns += usize::from(is_level);
        let value = *self.bindings.entry(var).or_insert(value);
        if inner.is_all_results() { Ok(value) } else { self.tensor(value).map(|_| value) }
    }

    fn annotate(&mut self, value: Id, ty: &'a TypePattern) -> Step {
        let tensor = self.tensor(value)?;
        self.learn_class(ty.class, tensor.dtype)?;
        let dtype = self.meta(&ty.dtype, Sort::Word)?;
        self.terms.equate(tensor.dtype, dtype)?;
        self.mark_dtype(tensor.dtype)?;
        let Some(shape) = &ty.shape else { return Ok(()) };
        let shape = self.meta(shape, Sort::Naturals)?;
        self.terms.equate(tensor.shape, shape)
    }

    fn literal(&mut self, attr: &Attr) -> Step<Id> {
        Ok(match attr {
            Attr::Bool(value) => self.terms.truth(*value),
            Attr::Int(value) => self.terms.int(value.as_int().ok_or(Halt::Stuck)?),
            Attr::Float(bits) => self.terms.float(f64::from_bits(*bits)),
            Attr::Str(text) => self.terms.atom(Head::Str((**text).into())),
            Attr::DType(dtype) => self.terms.atom(Head::DType(*dtype)),
            Attr::List(items) => {
                let items: Vec<Id> = items.iter().map(|item| self.literal(item)).collect::<Step<_>>()?;
                self.terms.list(&items)
            }
            _ => return Err(Halt::Stuck),
        })
    }

    /// The most general value of this sort that `meta` matches.
    fn meta(&mut self, meta: &'a Meta, sort: Sort) -> Step<Id> {
        Ok(match meta {
            Meta::Any | Meta::Near { .. } | Meta::Computed(..) => self.terms.fresh(sort),
            Meta::Absent => self.terms.atom(Head::None),
            Meta::Name(var) if let Some(&value) = self.bindings.get(var) => value,
            Meta::Name(var) => self.for_name(*var, |this| this.terms.fresh(sort)),
            // The matcher takes 0 for -0.
            Meta::Literal(attr) if sort == Sort::Float && attr.as_number() == Some(0.0) && !self.is_over_reals() => {
                self.terms.fresh(sort)
            }
            Meta::Literal(attr) => self.literal(attr)?,
            Meta::List(items, run) => {
                let item = match sort {
                    Sort::Ints => Sort::Int,
                    Sort::Naturals => Sort::Natural,
                    _ => return Err(Halt::Stuck),
                };
                let mut entries = vec![];
                for (at, inner) in items.iter().enumerate() {
                    let value = self.meta(inner, if *run == Some(at) { sort } else { item })?;
                    entries.extend(if *run == Some(at) { self.entries_of(value)? } else { vec![value] });
                }
                self.terms.list(&entries)
            }
            Meta::Both(a, b) => {
                let (a, b) = (self.meta(a, sort)?, self.meta(b, sort)?);
                // A negative axis in one matches a positive one in the other.
                let is_counted = matches!(sort, Sort::Natural | Sort::Naturals);
                if is_counted && !(self.terms.is_natural(a) && self.terms.is_natural(b)) {
                    return Err(Halt::Stuck);
                }
                self.terms.equate(a, b).map(|()| a)?
            }
        })
    }

    /// The entry for a run of one member or more.
    fn run(&mut self, each: &'a Each, build: fn(&mut Self, &'a Pattern) -> Step<Id>) -> Step<Id> {
        if self.terms.in_member || each.own.iter().any(|var| self.bindings.contains_key(var)) {
            return Err(Halt::Stuck);
        }
        self.runs += 1;
        let run = self.runs;
        self.own_names = &each.own;
        let item = self.for_member(|this| build(this, &each.pattern))?;
        for var in &each.own {
            let value = self.bindings.get(var).copied().unwrap_or_else(|| self.for_member(Self::unbound));
            let list = self.terms.make(Head::Many(run), &[value]);
            self.bindings.insert(*var, list);
        }
        self.tensor(item).map(|_| self.many(run, item))
    }

    /// The operands of a run of a known length.
    fn counted_run(&mut self, each: &'a Each, count: usize) -> Step<Vec<Id>> {
        if each.own.iter().any(|var| self.bindings.contains_key(var)) || self.terms.in_member && !each.own.is_empty() {
            return Err(Halt::Stuck);
        }
        let (mut items, mut columns) = (vec![], vec![vec![]; each.own.len()]);
        for _ in 0..count {
            items.push(self.pattern(&each.pattern)?);
            for (var, column) in each.own.iter().zip(&mut columns) {
                column.push(self.bindings.remove(var).unwrap_or_else(|| self.unbound()));
            }
        }
        for (var, column) in each.own.iter().zip(columns) {
            let list = self.terms.list(&column);
            self.bindings.insert(*var, list);
        }
        Ok(items)
    }

    /// `op` is `None` for any elementwise op.
    fn operands_of(&mut self, pattern: &'a OpPattern, op: Option<&OpItem>) -> Step<Vec<Id>> {
        let (none, mut entries) = (self.terms.atom(Head::None), vec![]);
        for operand in &pattern.operands {
            let param = op.map(|op| op.operand_at(entries.len()));
            let arity = param.map_or(Some(Arity::Variadic), |param| param.map(|param| param.arity));
            let may_be_absent = op.is_none() || param.flatten().is_none_or(|param| !param.is_required());
            match operand {
                Operand::Unmentioned => entries.push(none),
                Operand::Optional(_) | Operand::One(Pattern::Any)
                    if arity.is_none() || may_be_absent && self.flag()? =>
                {
                    entries.push(none);
                }
                Operand::One(_) if arity.is_none() => return Err(Halt::Dead),
                Operand::One(inner) | Operand::Optional(inner) => entries.push(self.pattern(inner)?),
                Operand::Results(inner) => {
                    let results = self.pattern(inner)?;
                    entries.extend(self.entries_of(results)?);
                }
                Operand::Run { each, least } => match op {
                    Some(op) if op.operands.iter().all(|param| param.arity != Arity::Variadic) => {
                        let room = (op.operands.len() + 1).saturating_sub(entries.len());
                        let count = least + self.choose(room.max(1).saturating_sub(*least))?;
                        entries.extend(self.counted_run(each, count)?);
                    }
                    _ if arity != Some(Arity::Variadic) || *least > 1 => return Err(Halt::Stuck),
                    _ if *least == 0 && self.flag()? => entries.extend(self.counted_run(each, 0)?),
                    _ => entries.push(self.run(each, Self::pattern)?),
                },
            }
        }
        Ok(entries)
    }

    fn op_of(&mut self, pattern: &OpPattern) -> Step<Id> {
        if let Some(&op) = pattern.op_variable.and_then(|var| self.bindings.get(&var)) {
            return Ok(op);
        }
        let listed = match &pattern.ops {
            Ops::WithTrait(Trait::Elementwise) => None,
            Ops::WithTrait(name) => Some(self.library.ops_with(*name)),
            Ops::Listed(ops) => Some(&ops[..]),
        };
        let op = match listed {
            Some(ops) => self.choose(ops.len()).map(|at| self.terms.atom(Head::Op(ops[at])))?,
            None => self.any_elementwise_op()?,
        };
        self.bindings.extend(pattern.op_variable.map(|var| (var, op)));
        Ok(op)
    }

    fn node(&mut self, pattern: &'a OpPattern) -> Step<Id> {
        let chosen = self.op_of(pattern)?;
        let is_first = pattern.results == Results::One(Meta::Literal(Attr::int(0)));
        let Head::Op(name) = self.terms.head(chosen) else {
            (is_first && pattern.settings.is_empty()).then_some(()).ok_or(Halt::Stuck)?;
            let operands = self.operands_of(pattern, None)?;
            let settings = self.any_settings(pattern)?;
            return self.call_any_elementwise(chosen, operands, settings);
        };
        let (key, op) = self.library.op(name).ok_or(Halt::Stuck)?;
        // The matcher swaps the operands of any op that says that it may.
        if op.has_trait(Trait::Commutative) && !self.library.is_standard(key.file) {
            return Err(Halt::Stuck);
        }
        let operands = self.operands_of(pattern, Some(op))?;
        if op.operands.iter().enumerate().any(|(at, param)| {
            let is_absent = operands.get(at).is_none_or(|&operand| self.terms.head(operand) == Head::None);
            param.is_required() && is_absent && (!param.by_value || pattern.lists(at))
        }) {
            return Err(Halt::Dead);
        }
        let settings = self.settings_of(pattern, op, self.library.is_standard(key.file))?;
        let result = self.call_op(name, operands, settings)?;
        match &pattern.results {
            _ if is_first && !op.has_variadic_results() => Ok(result),
            Results::All if op.has_variadic_results() => Ok(result),
            Results::One(Meta::Literal(position)) if op.has_variadic_results() => {
                self.literal(position).and_then(|position| self.index(result, position))
            }
            _ => Err(Halt::Stuck),
        }
    }

    /// The settings of an op that may be any elementwise one, as one unknown.
    fn any_settings(&mut self, pattern: &OpPattern) -> Step<Named> {
        match pattern.rest {
            None => Ok(vec![]),
            Some(Some(var)) if let Some(&rest) = self.bindings.get(&var) => self.settings_in(rest),
            Some(var) => {
                let named = vec![(Name::from(ALL_SETTINGS), self.terms.fresh(Sort::Other))];
                self.bind_rest(var, &named);
                Ok(named)
            }
        }
    }

    fn bind_rest(&mut self, var: Option<Var>, named: &Named) {
        let entries: Vec<Id> =
            named.iter().map(|&(name, value)| self.terms.make(Head::Named(name), &[value])).collect();
        let rest = self.terms.make(Head::Settings, &entries);
        self.bindings.extend(var.map(|var| (var, rest)));
    }

    /// The settings that are given. `..rest` holds none that has its default, so each may be missing.
    fn settings_of(&mut self, pattern: &'a OpPattern, op: &'a OpItem, is_standard: bool) -> Step<Named> {
        let earlier = pattern.rest.flatten().and_then(|var| self.bindings.get(&var).copied());
        let (mut named, mut rest) = (vec![], earlier.map_or(Ok(vec![]), |rest| self.settings_in(rest))?);
        for param in op.valued_params() {
            let name = param.name.name;
            let is_listed = op.operand(name).is_some_and(|(position, _)| pattern.lists(position));
            match pattern.settings.iter().find(|(own, _)| *own == name) {
                Some(_) if is_listed => return Err(Halt::Stuck),
                Some((_, meta)) => named.push((name, self.setting(param, meta, is_standard)?)),
                None if is_listed || pattern.rest.is_none() || earlier.is_some() => {}
                None if is_standard && may_stay_undecided(param) && !self.terms.in_member => {
                    let value = self.terms.fresh(sort_of(param));
                    rest.push((name, self.terms.make(Head::Maybe, &[value])));
                }
                None if param.is_required() || self.flag()? => rest.push((name, self.terms.fresh(sort_of(param)))),
                None => {}
            }
        }
        if named.len() != pattern.settings.len() {
            return Err(Halt::Stuck);
        }
        if earlier.is_none() {
            self.bind_rest(pattern.rest.flatten(), &rest);
        }
        Ok([rest, named].concat())
    }

    fn setting(&mut self, param: &Param, meta: &'a Meta, is_standard: bool) -> Step<Id> {
        // No standard default is ever `none`, but one that a user computes may be.
        let has_value = |default: &Expr| {
            default.kind != ExprKind::None
                && (is_standard || default.names().is_empty() && default.children().is_empty())
        };
        let may_be_absent = !param.is_required() && !param.default.as_ref().is_some_and(has_value);
        let Some(names) = only_names(meta) else {
            return match meta {
                Meta::Both(..) if may_be_absent => Err(Halt::Stuck),
                Meta::Computed(..) if may_be_absent && self.flag()? => Ok(self.terms.atom(Head::None)),
                _ => self.meta(meta, sort_of(param)),
            };
        };
        // Names that have values already keep them, and are not known to agree.
        let value = match names.iter().find_map(|var| self.bindings.get(var).copied()) {
            Some(value) => value,
            None if may_be_absent && self.flag()? => self.terms.atom(Head::None),
            None => return self.meta(meta, sort_of(param)),
        };
        names.into_iter().for_each(|var| _ = self.bindings.entry(var).or_insert(value));
        Ok(value)
    }
}

/// The names, if a setting's pattern asks nothing more. A named pattern's parameter and its argument make two.
fn only_names(meta: &Meta) -> Option<Vec<Var>> {
    match meta {
        Meta::Any => Some(vec![]),
        Meta::Name(var) => Some(vec![*var]),
        Meta::Both(a, b) => Some([only_names(a)?, only_names(b)?].concat()),
        _ => None,
    }
}
