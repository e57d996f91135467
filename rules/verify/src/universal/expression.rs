//! Evaluates the language's expressions on terms, as the interpreter does on values.
//!
//! An expression that it has no model of gives an unknown, which stands for any value. So it never fails, and can only
//! lose a proof.
//!
//! This, `builtins.rs`, `call.rs` and `ops.rs` are one recursion: expressions call ops, which have expressions.

use rulec_dsl::ast::{Argument, Arity, Clause, Expr, ExprKind, Ident, Item, Operator, Path as Dotted, Statement};
use rulec_dsl::{BUILTINS, ItemKey, ItemKind, Namespace};
use rulec_ir::{DType, Name};

use super::path::Path;
use super::term::{Halt, Head, Id, Sort, Step};

const MAX_CALLS: usize = 40;

pub type Named = Vec<(Name, Id)>;

impl Path<'_> {
    pub fn eval(&mut self, expr: &Expr) -> Step<Id> {
        self.spend()?;
        match self.eval_kind(expr) {
            Err(Halt::Stuck) if !self.terms.frozen => Ok(self.anything()),
            value => value.map(|value| self.terms.simplify(value)),
        }
    }

    fn eval_kind(&mut self, expr: &Expr) -> Step<Id> {
        Ok(match &expr.kind {
            ExprKind::None => self.terms.atom(Head::None),
            ExprKind::Bool(value) => self.terms.truth(*value),
            ExprKind::Int(value) => self.terms.int(*value),
            ExprKind::Float(value) => self.terms.float(*value),
            ExprKind::Str(text) => self.terms.atom(Head::Str((**text).into())),
            ExprKind::Fresh => self.terms.fresh(Sort::Natural),
            ExprKind::Path(path) => self.dotted(path)?,
            ExprKind::Field(value, field) => self.eval(value).and_then(|value| self.field(value, field.name))?,
            ExprKind::List(items) => self.entries(items).map(|entries| self.terms.list(&entries))?,
            ExprKind::Comprehension(item, clauses) => {
                self.comprehend(item, clauses).map(|entries| self.terms.list(&entries))?
            }
            ExprKind::Call(callee, arguments) => {
                let callee = self.callee(callee)?;
                let (positional, named) = self.arguments(arguments)?;
                self.apply(callee, positional, named)?
            }
            ExprKind::Index(list, position) => {
                let position = self.eval(position)?;
                self.eval(list).and_then(|list| self.index(list, position))?
            }
            ExprKind::Slice(list, from, to) => {
                let list = self.eval(list)?;
                let from = from.as_ref().map(|from| self.eval(from)).transpose()?;
                let to = to.as_ref().map(|to| self.eval(to)).transpose()?;
                self.slice(list, from, to)?
            }
            ExprKind::Negate(value) => self.eval(value).and_then(|value| self.negate(value))?,
            ExprKind::Not(value) => self.eval(value).and_then(|value| self.not(value))?,
            ExprKind::Binary(operator, a, b) => self.binary_expr(*operator, a, b)?,
            ExprKind::If(cases, otherwise) => {
                for (condition, value) in cases {
                    if self.test(condition)? {
                        return self.eval(value);
                    }
                }
                self.eval(otherwise)?
            }
            ExprKind::Block(statements, result) => self.scoped(|this| {
                statements.iter().try_for_each(|statement| this.execute(statement))?;
                this.eval(result)
            })?,
            _ => return Err(Halt::Stuck),
        })
    }

    fn test(&mut self, condition: &Expr) -> Step<bool> {
        let value = self.eval(condition)?;
        self.ask(value)
    }

    fn scoped<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let names = self.names.len();
        let done = work(self);
        self.names.truncate(names);
        done
    }

    /// Runs `work` without learning anything, for what a match may never evaluate.
    pub fn frozen<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.terms.frozen, true);
        let done = work(self);
        self.terms.frozen = outer;
        done
    }

    /// Runs `work` in the text of another item, with none of the names here.
    pub fn inside<T>(&mut self, item: ItemKey, work: impl FnOnce(&mut Self) -> Step<T>) -> Step<T> {
        if self.calls == MAX_CALLS {
            return Err(Halt::Stuck);
        }
        let outer = (std::mem::replace(&mut self.item, item), std::mem::take(&mut self.names));
        self.calls += 1;
        let done = work(self);
        self.calls -= 1;
        (self.item, self.names) = outer;
        done
    }

    pub fn lookup(&self, name: Name) -> Option<Id> {
        self.names.iter().rfind(|(own, _)| *own == name).map(|(_, value)| *value)
    }

    fn dotted(&mut self, path: &Dotted) -> Step<Id> {
        match self.lookup(path.parts[0]) {
            Some(value) => path.parts[1..].iter().try_fold(value, |value, field| self.field(value, *field)),
            None => self.global(path.joined),
        }
    }

    fn global(&mut self, name: Name) -> Step<Id> {
        let head = match (DType::from_name(&name), self.library.resolve(self.item.file, Namespace::Callable, name)) {
            (Some(dtype), _) => Head::DType(dtype),
            (_, Some(key)) if key.kind == ItemKind::Op => Head::Op(key.op_name()),
            (_, Some(key)) if key.kind == ItemKind::Fn => Head::Fn(key),
            _ => Head::Builtin(BUILTINS.iter().find(|builtin| name == builtin.name).ok_or(Halt::Stuck)?.name),
        };
        Ok(self.terms.atom(head))
    }

    /// A tensor or a size may bear the name of a function, which a call then means. That is left to the tests.
    fn callee(&mut self, callee: &Expr) -> Step<Id> {
        if let ExprKind::Path(path) = &callee.kind
            && let Some(value) = self.lookup(path.parts[0])
            && matches!(self.terms.sort(value), Sort::Int | Sort::Any)
            && self.global(path.joined).is_ok()
        {
            return Err(Halt::Stuck);
        }
        self.eval(callee)
    }

    fn entries<'e>(&mut self, items: impl IntoIterator<Item = &'e Expr>) -> Step<Vec<Id>> {
        let mut entries = vec![];
        for item in items {
            match &item.kind {
                ExprKind::Spread(list) => {
                    let list = self.eval(list)?;
                    entries.extend(self.entries_of(list)?);
                }
                _ => entries.push(self.eval(item)?),
            }
        }
        Ok(entries)
    }

    pub fn entries_of(&mut self, list: Id) -> Step<Vec<Id>> {
        if self.terms.is_list(list) { Ok(self.terms.entries(list)) } else { Err(Halt::Stuck) }
    }

    fn arguments(&mut self, arguments: &[Argument]) -> Step<(Vec<Id>, Named)> {
        let (mut positional, mut named) = (vec![], vec![]);
        for argument in arguments {
            match argument {
                Argument::Positional(value) => positional.extend(self.entries([value])?),
                Argument::Named(label, value) => named.push((label.name, self.eval(value)?)),
                Argument::Rest(name, _) => {
                    let rest = name.and_then(|name| self.lookup(name.name)).ok_or(Halt::Stuck)?;
                    drop(named.splice(..0, self.settings_in(rest)?));
                }
            }
        }
        Ok((positional, named))
    }

    /// What `..rest` hands on.
    pub fn settings_in(&mut self, rest: Id) -> Step<Named> {
        let rest = self.terms.simplify(rest);
        let setting = |&entry: &Id| match self.terms.head(entry) {
            Head::Named(name) => Ok((name, self.terms.arguments(entry)[0])),
            _ => Err(Halt::Stuck),
        };
        match self.terms.head(rest) {
            Head::None | Head::Settings => self.terms.arguments(rest).iter().map(setting).collect(),
            _ => Err(Halt::Stuck),
        }
    }

    fn apply(&mut self, callee: Id, positional: Vec<Id>, named: Named) -> Step<Id> {
        let are_items = positional.iter().all(|&entry| self.terms.is_item(entry));
        match self.terms.form(callee) {
            Head::Op(op) => self.call_op(op, positional, named),
            _ if self.is_any_elementwise_op(callee) => self.call_any_elementwise(callee, positional, named),
            _ if !are_items => Err(Halt::Stuck),
            Head::Fn(key) => match named.is_empty().then(|| self.summarised(key, &positional)).flatten() {
                Some(value) => value,
                None => self.in_function(key, positional, named, Self::eval),
            },
            _ if !named.is_empty() => Err(Halt::Stuck),
            Head::Builtin(name) => self.builtin(name, &positional),
            Head::DType(_) => self.convert(callee, &positional),
            _ if self.is_dtype(callee) => self.convert(callee, &positional),
            _ => Err(Halt::Stuck),
        }
    }

    fn in_function<T>(
        &mut self,
        key: ItemKey,
        positional: Vec<Id>,
        named: Named,
        run: impl FnOnce(&mut Self, &Expr) -> Step<T>,
    ) -> Step<T> {
        let Ok(Item::Fn(function)) = self.library.parse(key) else { return Err(Halt::Stuck) };
        self.inside(key, |this| {
            let mut positional = positional.into_iter();
            for param in &function.params {
                let by_name = || named.iter().rfind(|(name, _)| *name == param.name.name).map(|(_, value)| *value);
                let value = match (positional.next().or_else(by_name), &param.default) {
                    (Some(value), _) => value,
                    (None, Some(default)) => this.eval(default)?,
                    (None, None) if param.arity == Arity::Optional => this.terms.atom(Head::None),
                    (None, None) => return Err(Halt::Stuck),
                };
                this.names.push((param.name.name, value));
            }
            run(this, &function.body)
        })
    }

    fn assign(&mut self, targets: &[Ident], value: Id) {
        let items = match targets {
            [_] => Some(vec![value]),
            // It is the first result of a call, and nothing is known of the others.
            [_, others @ ..] if self.is_tensor(value) => {
                Some([value].into_iter().chain(others.iter().map(|_| self.anything())).collect())
            }
            _ => self.terms.items(value).filter(|items| items.len() == targets.len()),
        };
        let items = items.unwrap_or_else(|| targets.iter().map(|_| self.anything()).collect());
        self.names.extend(targets.iter().map(|target| target.name).zip(items));
    }

    pub fn execute(&mut self, statement: &Statement) -> Step {
        match statement {
            Statement::Let(targets, value) => self.eval(value).map(|value| self.assign(targets, value)),
            Statement::Guard(condition) | Statement::Require(condition, _) => self.suppose(condition),
            // A run may break it.
            Statement::Assume(_) => Ok(()),
        }
    }

    /// Learns what it can from a true condition. Unlike evaluating it, this makes no choice that teaches nothing.
    fn suppose(&mut self, condition: &Expr) -> Step {
        self.spend()?;
        let learnt = match &condition.kind {
            ExprKind::Binary(Operator::And, a, b) => self.suppose(a).and_then(|()| self.suppose(b)),
            ExprKind::Binary(Operator::Or, a, b) => match self.eval(a)? {
                first if self.terms.sort(first) == Sort::Any || self.ask(first)? => Ok(()),
                _ => self.suppose(b),
            },
            ExprKind::Call(callee, arguments)
                if let Ok(callee) = self.callee(callee)
                    && let Head::Fn(key) = self.terms.form(callee)
                    && !self.has_summary(key) =>
            {
                self.arguments(arguments).and_then(|(positional, named)| {
                    positional.iter().all(|&entry| self.terms.is_item(entry)).then_some(()).ok_or(Halt::Stuck)?;
                    self.in_function(key, positional, named, Self::suppose)
                })
            }
            _ => self.eval(condition).and_then(|value| self.terms.assume(value, true)),
        };
        if learnt == Err(Halt::Stuck) && !self.terms.frozen { Ok(()) } else { learnt }
    }

    fn comprehend(&mut self, item: &Expr, clauses: &[Clause]) -> Step<Vec<Id>> {
        let (targets, list, rest) = match clauses.split_first() {
            None => return self.entries([item]),
            Some((Clause::If(condition), rest)) if self.test(condition)? => return self.comprehend(item, rest),
            Some((Clause::If(_), _)) => return Ok(vec![]),
            Some((Clause::For(targets, list), rest)) => (targets, self.eval(list)?, rest),
        };
        let of_item = |this: &mut Self, value: Id| {
            this.scoped(|this| {
                this.assign(targets, value);
                this.comprehend(item, rest)
            })
        };
        let of_one = |this: &mut Self, value: Id| match of_item(this, value)?[..] {
            [one] if this.terms.is_item(one) => Ok(one),
            _ => Err(Halt::Stuck),
        };
        let mut entries = vec![];
        for entry in self.entries_of(list)? {
            match self.member(entry) {
                _ if self.terms.is_item(entry) => entries.extend(of_item(self, entry)?),
                // Which items there are would depend on those that are not in view.
                _ if !rest.is_empty() || matches!(item.kind, ExprKind::Spread(_)) => return Err(Halt::Stuck),
                Some(_) => entries.push(self.map_entry(entry, of_one)?),
                None => {
                    let stretch = self.mapped(self.terms.arguments(entry)[0], of_one)?;
                    entries.push(self.terms.spread(stretch));
                }
            }
        }
        Ok(entries)
    }

    /// Maps integers that are not in view, if the function is one of a few that have laws. The list may be empty, so
    /// nothing is learnt from the function.
    fn mapped(&mut self, list: Id, map: impl FnOnce(&mut Self, Id) -> Step<Id>) -> Step<Id> {
        if self.is_mapping || self.terms.sort(list) != Sort::Ints {
            return Err(Halt::Stuck);
        }
        let (item, unknowns) = (self.terms.atom(Head::Item), self.terms.unknowns);
        self.is_mapping = true;
        let body = self.frozen(|this| map(this, item));
        self.is_mapping = false;
        let body = body.ok().filter(|_| self.terms.unknowns == unknowns).ok_or(Halt::Stuck)?;
        let (zero, length) = (self.terms.int(0), self.terms.len(list));
        let (head, arguments) = match (self.terms.head(body), &self.terms.arguments(body).to_vec()[..]) {
            (Head::Item, _) => return Ok(list),
            _ if !self.terms.contains(body, item) => (Head::Repeat, vec![body, length]),
            (Head::At, &[other, position]) if position == item && !self.terms.contains(other, item) => {
                (Head::Pick, vec![other, list])
            }
            (Head::Position, &[other, wanted]) if wanted == item && !self.terms.contains(other, item) => {
                let rank = self.terms.len(other);
                let axes = self.terms.make(Head::Range, &[zero, rank]);
                self.terms.same(axes, list).then_some((Head::Inverse, vec![other])).ok_or(Halt::Stuck)?
            }
            (Head::Equal | Head::NotNegative, _) => return Ok(self.each(body, list)),
            _ => return Err(Halt::Stuck),
        };
        Ok(self.terms.make(head, &arguments))
    }

    /// The list of the values of a condition on `Item`.
    pub fn each(&mut self, condition: Id, list: Id) -> Id {
        self.terms.make(Head::Each, &[condition, list])
    }

    fn binary_expr(&mut self, operator: Operator, a: &Expr, b: &Expr) -> Step<Id> {
        let first = self.eval(a)?;
        match operator {
            Operator::Fallback if self.is_none(first)? => self.eval(b),
            Operator::Fallback => Ok(first),
            Operator::And | Operator::Or if !self.is_tensor(first) => {
                (self.terms.sort(first) == Sort::Word).then_some(()).ok_or(Halt::Stuck)?;
                match self.ask(first)? {
                    value if value == (operator == Operator::Or) => Ok(self.terms.truth(value)),
                    _ => Some(self.eval(b)?).filter(|&second| !self.is_tensor(second)).ok_or(Halt::Stuck),
                }
            }
            _ => self.eval(b).and_then(|second| self.binary(operator, first, second)),
        }
    }
}
