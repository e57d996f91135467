//! Expressions and statements.

use rulec_ir::{DType, Name, refuse};

use super::budget::{self, Level};
use super::{BUILTINS, CONSTANTS, Interpreter, Val};
use crate::ast::{Clause, Expr, ExprKind, Ident, Path, Span, Statement};
use crate::failure::{Need, Stop};
use crate::scope::Namespace;
use crate::syntax::ItemKind;

impl Interpreter<'_> {
    pub fn eval(&mut self, expr: &Expr) -> Result<Val, Stop> {
        self.eval_for(expr, None)
    }

    /// `results` is how many results a call here is asked for.
    fn eval_for(&mut self, expr: &Expr, results: Option<usize>) -> Result<Val, Stop> {
        let value = Level::enter().and_then(|_level| self.eval_kind(expr, results));
        value.map_err(|stop| self.place(stop, expr.span))
    }

    fn place(&self, mut stop: Stop, span: Span) -> Stop {
        if let Stop::Failed(failure) = &mut stop
            && failure.place.is_none()
            && !self.library.is_standard(self.scope.item.file)
        {
            failure.place = Some((self.scope.item, span));
        }
        stop
    }

    fn eval_kind(&mut self, expr: &Expr, results: Option<usize>) -> Result<Val, Stop> {
        Ok(match &expr.kind {
            ExprKind::None => Val::None,
            ExprKind::Bool(value) => Val::Bool(*value),
            ExprKind::Int(value) => (*value).into(),
            ExprKind::Float(value) => Val::Float(*value),
            ExprKind::Str(text) => Val::Str(text.clone()),
            ExprKind::Fresh => Val::Int(self.graph_mut().fresh_dim()),
            ExprKind::Path(path) => self.path(path)?,
            ExprKind::Field(value, field) => self.eval(value).and_then(|value| self.field(&value, field.name))?,
            ExprKind::List(items) => Val::list(self.spread(items)?),
            ExprKind::Comprehension(item, clauses) => {
                let mut items = vec![];
                self.comprehend(item, clauses, &mut items)?;
                Val::list(items)
            }
            ExprKind::Call(callee, arguments) => self.call_expr(callee, arguments, results)?,
            ExprKind::Index(list, index) => self.index(list, index)?,
            ExprKind::Slice(list, from, upto) => self.slice(list, [from, upto].map(Option::as_deref))?,
            ExprKind::Negate(value) => self.eval(value).and_then(|value| self.negate(value))?,
            ExprKind::Not(value) => self.eval(value).and_then(|value| self.not(value))?,
            ExprKind::Binary(operator, a, b) => self.binary_expr(*operator, a, b)?,
            ExprKind::If(cases, otherwise) => {
                for (condition, value) in cases {
                    if self.eval(condition)?.bool()? {
                        return self.eval(value);
                    }
                }
                self.eval(otherwise)?
            }
            ExprKind::Block(statements, result) => self.scoped(|this| {
                statements.iter().try_for_each(|statement| this.execute(statement))?;
                this.eval(result)
            })?,
            ExprKind::Fold { targets, list, state, start, next } => {
                let (list, start) = (self.eval(list)?, self.eval(start)?);
                list.items()?.iter().try_fold(start, |so_far, item| {
                    self.scoped(|this| {
                        this.assign(targets, item.clone())?;
                        this.define(state.name, so_far);
                        this.eval(next)
                    })
                })?
            }
            ExprKind::Graph(graph) => self.region(graph)?,
            ExprKind::Type(ty) => Val::Type(self.eval_type(ty)?),
            _ => refuse!("this form belongs in a pattern"),
        })
    }

    pub(super) fn path(&mut self, path: &Path) -> Result<Val, Stop> {
        match self.lookup(path.parts[0]).cloned() {
            Some(value) => path.parts[1..].iter().try_fold(value, |value, field| self.field(&value, *field)),
            None => self.global(path.joined),
        }
    }

    pub(super) fn global(&self, name: Name) -> Result<Val, Stop> {
        if let Some(dtype) = DType::from_name(&name) {
            return Ok(Val::DType(dtype));
        }
        match self.library.resolve(self.scope.item.file, Namespace::Callable, name) {
            Some(key) if key.kind == ItemKind::Op => return Ok(Val::Op(key.op_name())),
            Some(key) if key.kind == ItemKind::Fn => return Ok(Val::Fn(key)),
            _ => {}
        }
        let builtin = BUILTINS.iter().find(|builtin| name == builtin.name).map(|builtin| Val::Builtin(builtin.name));
        match builtin.or_else(|| CONSTANTS.iter().find(|(word, _)| name == *word).map(|(_, value)| Val::Float(*value)))
        {
            Some(value) => Ok(value),
            None => refuse!("`{name}` is not defined"),
        }
    }

    /// The values of a list's or a call's items, with each `items..` opened.
    pub(super) fn spread<'e>(&mut self, items: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Val>, Stop> {
        let mut values = vec![];
        for item in items {
            match &item.kind {
                ExprKind::Spread(list) => {
                    let list = self.eval(list)?;
                    budget::spend(list.items()?.len())?;
                    values.extend_from_slice(list.items()?);
                }
                _ => values.push(self.eval(item)?),
            }
        }
        Ok(values)
    }

    fn comprehend(&mut self, item: &Expr, clauses: &[Clause], items: &mut Vec<Val>) -> Result<(), Stop> {
        match clauses.split_first() {
            None => items.extend(self.spread([item])?),
            Some((Clause::If(condition), rest)) => {
                if self.eval(condition)?.bool()? {
                    self.comprehend(item, rest, items)?;
                }
            }
            Some((Clause::For(targets, list), rest)) => {
                for element in self.eval(list)?.items()? {
                    self.scoped(|this| {
                        this.assign(targets, element.clone())?;
                        this.comprehend(item, rest, items)
                    })?;
                }
            }
        }
        Ok(())
    }

    fn index(&mut self, list: &Expr, index: &Expr) -> Result<Val, Stop> {
        let index = self.eval(index)?.int()?;
        let list = match &list.kind {
            ExprKind::Call(callee, arguments) => self.call_for_result(callee, arguments, index)?,
            _ => self.eval(list)?,
        };
        let items = list.items()?;
        let position = if index < 0 { index.saturating_add(items.len() as i64) } else { index };
        match usize::try_from(position).ok().and_then(|position| items.get(position)) {
            Some(item) => Ok(item.clone()),
            None => refuse!("the index {index} is outside {list}"),
        }
    }

    fn slice(&mut self, list: &Expr, bounds: [Option<&Expr>; 2]) -> Result<Val, Stop> {
        let list = self.eval(list)?;
        let items = list.items()?;
        let length = items.len() as i64;
        let mut range = [0, length];
        for (end, bound) in range.iter_mut().zip(bounds) {
            if let Some(bound) = bound {
                let bound = self.eval(bound)?.int()?;
                *end = if bound < 0 { bound.saturating_add(length) } else { bound }.clamp(0, length);
            }
        }
        budget::spend(items.len())?;
        Ok(Val::list(items[range[0] as usize..range[0].max(range[1]) as usize].iter().cloned()))
    }

    fn assign(&mut self, targets: &[Ident], value: Val) -> Result<(), Stop> {
        if let [target] = targets {
            self.define(target.name, value);
        } else if value.items()?.len() == targets.len() {
            targets.iter().zip(value.items()?).for_each(|(target, item)| self.define(target.name, item.clone()));
        } else {
            refuse!("cannot give {} names to {value}", targets.len());
        }
        Ok(())
    }

    /// Runs a statement other than a rule's `if`, whose condition the caller evaluates.
    pub fn execute(&mut self, statement: &Statement) -> Result<(), Stop> {
        self.execute_unplaced(statement).map_err(|stop| self.place(stop, statement.expr().span))
    }

    fn execute_unplaced(&mut self, statement: &Statement) -> Result<(), Stop> {
        let expr = statement.expr();
        if let Statement::Let(targets, _) = statement {
            let value = self.eval_for(expr, Some(targets.len()).filter(|&count| count > 1))?;
            return self.assign(targets, value);
        }
        let holds = match self.eval(expr)? {
            Val::Open(facts) if facts.is_empty() => return Err(Stop::Blocked(Need::Sizes)),
            Val::Open(facts) => {
                let builder = &mut self.level().builder;
                if matches!(statement, Statement::Assume(_)) {
                    builder.assumed.extend(facts.iter().cloned());
                }
                facts.iter().all(|fact| builder.graph.facts.assume(fact).is_ok())
            }
            other => other.bool()?,
        };
        match statement {
            _ if holds => Ok(()),
            Statement::Require(_, Some(message)) => refuse!("{}", self.interpolate(message)?),
            _ => refuse!("`{}` does not hold", self.library.source(self.scope.item, expr.span)),
        }
    }
}
