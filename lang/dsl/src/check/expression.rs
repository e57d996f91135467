//! The types of expressions.

use rulec_ir::{DType, Name};

use super::{Checker, Referent, Ty};
use crate::ast::{Arity, Clause, Expr, ExprKind, GraphExpr, Ident, Operator, Path, Span, Statement, TypeExpr};
use crate::diagnostic::{Code, Problem};
use crate::interp::{BUILTINS, CONSTANTS, FIELDS};
use crate::scope::Namespace;
use crate::syntax::{ItemKind, Piece, Token, pieces, tokens};

impl Checker<'_> {
    pub(super) fn expr(&mut self, expr: &Expr) -> Ty {
        match &expr.kind {
            ExprKind::None => Ty::Any,
            ExprKind::Bool(_) => Ty::Bool,
            ExprKind::Int(_) | ExprKind::Fresh => Ty::Int,
            ExprKind::Float(_) => Ty::Float,
            ExprKind::Str(_) => {
                self.possible_message(expr.span.start);
                Ty::Str
            }
            ExprKind::Path(path) => self.path(path, expr.span),
            ExprKind::Field(value, field) => {
                let value = self.expr(value);
                self.field(value, field.name, field.span)
            }
            ExprKind::List(items) => {
                items.iter().map(|item| self.list_item(item)).reduce(Ty::join).unwrap_or(Ty::Any).list()
            }
            ExprKind::Comprehension(item, clauses) => self.scoped(|this| {
                for clause in clauses {
                    match clause {
                        Clause::For(targets, list) => this.iterate(targets, list),
                        Clause::If(condition) => this.condition(condition),
                    }
                }
                this.list_item(item).list()
            }),
            ExprKind::Call(callee, arguments) => self.call(callee, arguments, expr.span),
            ExprKind::Index(list, index) => {
                self.expect(index, &Ty::Int);
                match self.expr(list) {
                    Ty::Tensor(_) if matches!(list.kind, ExprKind::Call(..)) => Ty::TENSOR,
                    found => self.item_of(found, list.span),
                }
            }
            ExprKind::Slice(list, from, upto) => {
                from.iter().chain(upto).for_each(|bound| drop(self.expect(bound, &Ty::Int)));
                self.expect(list, &Ty::Any.list())
            }
            ExprKind::Negate(value) => self.number(value),
            ExprKind::Not(value) => self.logical(value),
            ExprKind::Binary(operator, a, b) => self.binary(*operator, a, b),
            ExprKind::If(cases, otherwise) => {
                cases.iter().for_each(|(condition, _)| self.condition(condition));
                let values = cases.iter().map(|(_, value)| value).chain([&**otherwise]);
                values.map(|value| self.expr(value)).reduce(Ty::join).unwrap_or(Ty::Any)
            }
            ExprKind::Block(statements, result) => self.scoped(|this| {
                statements.iter().for_each(|statement| this.statement(statement));
                this.expr(result)
            }),
            ExprKind::Fold { targets, list, state, start, next } => self.scoped(|this| {
                let start = this.expr(start);
                this.iterate(targets, list);
                this.declare(*state, Ty::Any);
                start.join(this.expr(next))
            }),
            ExprKind::Graph(graph) => self.scoped(|this| {
                this.graph(graph);
                Ty::Graph
            }),
            ExprKind::Type(ty) => {
                self.annotation(ty);
                Ty::Type
            }
            ExprKind::Spread(_) => {
                self.error(Code::Misplaced, expr.span, "`..` belongs in a list or among a call's arguments")
            }
            _ => self.error(Code::Misplaced, expr.span, "this form belongs in a pattern, not in an expression"),
        }
    }

    /// Checks the expressions between braces in the first string from `start` on.
    pub(super) fn message(&mut self, start: usize) {
        let text = self.library.item_text(self.scope.item).get(start..).unwrap_or_default();
        let Some((_, string)) = tokens(text).find(|(token, _)| *token == Token::String) else { return };
        for piece in pieces(&text[string.clone()], start + string.start) {
            if let Piece::Value(value) = piece {
                self.expr(&value);
            }
        }
    }

    /// Any string may become a message, and so mention names. But it need not, and then its braces are no mistake.
    fn possible_message(&mut self, start: usize) {
        let (problems, broken) = (self.problems.len(), self.broken);
        self.message(start);
        self.problems.truncate(problems);
        self.broken = broken;
    }

    pub(super) fn list_item(&mut self, item: &Expr) -> Ty {
        let ExprKind::Spread(list) = &item.kind else { return self.expr(item) };
        let found = self.expr(list);
        self.item_of(found, list.span)
    }

    fn item_of(&mut self, list: Ty, span: Span) -> Ty {
        match list {
            Ty::List(item) => *item,
            Ty::Any => Ty::Any,
            other => self.mismatch(span, "a list", &other),
        }
    }

    fn iterate(&mut self, targets: &[Ident], list: &Expr) {
        let found = self.expr(list);
        let item = self.item_of(found, list.span);
        self.assign(targets, item, list.span);
    }

    fn assign(&mut self, targets: &[Ident], value: Ty, span: Span) {
        let each = if targets.len() == 1 { value } else { self.item_of(value, span) };
        targets.iter().for_each(|target| self.declare_for_use(*target, each.clone()));
    }

    fn condition(&mut self, condition: &Expr) {
        match self.expr(condition) {
            Ty::Bool | Ty::Any => {}
            found @ Ty::Tensor(_) => {
                let problem =
                    Problem::new(Code::Mismatch, condition.span, format!("expected a condition, found {found}"));
                self.report(problem.label("a condition is decided at compile time; `value(...)` reads a constant"));
            }
            found => drop(self.mismatch(condition.span, "a condition", &found)),
        }
    }

    pub(super) fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Let(targets, value) => match self.expr(value) {
                // An op with optional results gives as many as there are names.
                Ty::Tensor(_) if targets.len() > 1 && matches!(value.kind, ExprKind::Call(..)) => {
                    self.assign(targets, Ty::TENSOR.list(), value.span);
                }
                found => self.assign(targets, found, value.span),
            },
            Statement::Require(condition, Some(_)) => {
                self.condition(condition);
                self.message(condition.span.end);
            }
            Statement::Guard(condition) | Statement::Require(condition, None) | Statement::Assume(condition) => {
                self.condition(condition)
            }
        }
    }

    pub(super) fn path(&mut self, path: &Path, span: Span) -> Ty {
        if let Some(head) = self.lookup(path.parts[0]).cloned() {
            self.mention_variable(path.parts[0], self.first_word(span));
            return path.parts[1..].iter().fold(head, |value, field| self.field(value, *field, span));
        }
        let name = path.joined;
        match self.library.resolve(self.scope.item.file, Namespace::Callable, name) {
            _ if DType::from_name(&name).is_some() => Ty::DType(DType::from_name(&name)),
            Some(key) if key.kind == ItemKind::Pattern => {
                self.error(Code::Misplaced, span, format!("`{name}` is a pattern, and has no value"))
            }
            Some(key) => {
                self.mention(span, Referent::Item(key));
                Ty::Any
            }
            None if CONSTANTS.iter().any(|(constant, _)| name == *constant) => Ty::Float,
            None if BUILTINS.iter().any(|builtin| name == builtin.name) => Ty::Any,
            None => {
                let (head, span) = (path.parts[0], self.first_word(span));
                let own =
                    self.variables.keys().filter(|var| var.frame == self.scope.frame).map(|var| var.name.as_str());
                let names: Vec<&str> = own.chain(DType::ALL.iter().map(|dtype| dtype.name())).collect();
                self.report(
                    Problem::new(Code::UnknownName, span, format!("`{head}` is not defined")).suggest(&head, names),
                );
                Ty::Any
            }
        }
    }

    fn field(&mut self, value: Ty, field: Name, span: Span) -> Ty {
        match FIELDS.iter().find(|(name, _)| field == *name) {
            _ if !matches!(value, Ty::Any | Ty::Tensor(_) | Ty::Type | Ty::Graph) => {
                self.error(Code::Mismatch, span, format!("{value} has no `.{field}`"))
            }
            Some(_) if field == "name" && value != Ty::Any => {
                self.error(Code::Mismatch, span, format!("{value} has no `.name`; an op variable has"))
            }
            Some((_, kind)) => Ty::of(*kind),
            None => {
                let problem = Problem::new(Code::UnknownName, span, format!("there is no field `{field}`"));
                self.report(problem.suggest(&field, FIELDS.iter().map(|(name, _)| name)));
                Ty::Any
            }
        }
    }

    fn number(&mut self, value: &Expr) -> Ty {
        match self.expr(value) {
            found @ (Ty::Any | Ty::Int | Ty::Float | Ty::Tensor(_)) => found,
            found => self.mismatch(value.span, "a number or a tensor", &found),
        }
    }

    fn logical(&mut self, value: &Expr) -> Ty {
        match self.expr(value) {
            found @ (Ty::Any | Ty::Bool | Ty::Tensor(_)) => found,
            found => self.mismatch(value.span, "a condition", &found),
        }
    }

    fn binary(&mut self, operator: Operator, a: &Expr, b: &Expr) -> Ty {
        let span = Span { start: a.span.start, end: b.span.end };
        match operator {
            Operator::Fallback => self.expr(a).join(self.expr(b)),
            Operator::And | Operator::Or => self.logical(a).join(self.logical(b)),
            Operator::In => {
                self.expr(a);
                self.expect(b, &Ty::Any.list());
                Ty::Bool
            }
            Operator::Join => match (self.expr(a), self.expr(b)) {
                (a @ (Ty::Any | Ty::List(_)), b @ (Ty::Any | Ty::List(_)))
                | (a @ (Ty::Any | Ty::Str), b @ (Ty::Any | Ty::Str)) => a.join(b),
                (a, b) => {
                    self.error(Code::Mismatch, span, format!("`++` joins two lists or two strings, not {a} and {b}"))
                }
            },
            _ => {
                let against_none = a.kind == ExprKind::None || b.kind == ExprKind::None;
                let (a, b) = (self.expr(a), self.expr(b));
                let arithmetic =
                    matches!(operator, Operator::Add | Operator::Sub | Operator::Mul | Operator::Div | Operator::Mod);
                let equality = matches!(operator, Operator::Eq | Operator::Ne);
                match (&a, &b) {
                    _ if equality && against_none => Ty::Bool,
                    (Ty::Tensor(Some(x)), Ty::Tensor(Some(y))) if x != y => self.error(
                        Code::Mismatch,
                        span,
                        format!("`{}` needs one dtype, but has {x} and {y}", operator.name()),
                    ),
                    (Ty::Tensor(_), other) | (other, Ty::Tensor(_)) if other.is_operand() => {
                        let dtype =
                            [&a, &b].into_iter().find_map(|ty| if let Ty::Tensor(dtype) = ty { *dtype } else { None });
                        Ty::Tensor(if arithmetic { dtype } else { Some(DType::Bool) })
                    }
                    (Ty::Any, _) | (_, Ty::Any) => Ty::Any,
                    (Ty::Int, Ty::Int) if arithmetic => Ty::Int,
                    (Ty::Int | Ty::Float, Ty::Int | Ty::Float) if arithmetic => Ty::Float,
                    (Ty::Int | Ty::Float, Ty::Int | Ty::Float) => Ty::Bool,
                    (Ty::Str, Ty::Str) if operator == Operator::Lt => Ty::Bool,
                    _ if equality && (a.fits(&b) || b.fits(&a)) => Ty::Bool,
                    _ => {
                        let message = format!("`{}` does not apply to {a} and {b}", operator.name());
                        let problem = Problem::new(Code::Mismatch, span, message);
                        let lists = operator == Operator::Add && matches!((a, b), (Ty::List(_), Ty::List(_)));
                        self.report(if lists { problem.label("`++` joins lists") } else { problem });
                        Ty::Any
                    }
                }
            }
        }
    }

    /// A type whose names are all bound already. Gives the type of a value that has it.
    pub(super) fn annotation(&mut self, ty: &TypeExpr) -> Ty {
        if let Some((_, item)) = &ty.container {
            self.annotation(item);
            return Ty::TENSOR;
        }
        for extent in ty.shape.iter().flatten() {
            let found = self.list_item(extent);
            if !found.fits(&Ty::Int) {
                self.mismatch(extent.span, "a size", &found);
            }
        }
        match ty.head.as_ref().map(|head| (self.expr(head), head.span)) {
            None => self.error(Code::Declaration, ty.span, "this type needs a dtype, as in `f32[2, N]`"),
            Some((Ty::DType(dtype), _)) => Ty::Tensor(dtype),
            Some((Ty::Any | Ty::Type | Ty::List(_), _)) => Ty::TENSOR,
            Some((found, span)) => self.mismatch(span, "a dtype", &found),
        }
    }

    /// Leaves the graph's names defined.
    pub(super) fn graph(&mut self, graph: &GraphExpr) {
        self.distinct(graph.params.iter().map(|param| param.name));
        for param in &graph.params {
            let ty = match &param.ty {
                Some(ty) => self.annotation(ty),
                None => self.error(
                    Code::Declaration,
                    param.name.span,
                    format!("the input `{}` needs a type", param.name.name),
                ),
            };
            param.default.iter().for_each(|default| drop(self.expect(default, &Ty::TENSOR)));
            self.declare(param.name, if param.arity == Arity::Variadic { ty.list() } else { ty });
        }
        graph.statements.iter().for_each(|statement| self.statement(statement));
        self.operand(&graph.result);
    }

    /// An expression that must give tensors.
    pub(super) fn operand(&mut self, expr: &Expr) -> Ty {
        let found = self.list_item(expr);
        if found.is_operand() { found } else { self.mismatch(expr.span, "a tensor", &found) }
    }

    pub(super) fn distinct(&mut self, names: impl IntoIterator<Item = Ident>) {
        let mut seen = rustc_hash::FxHashSet::default();
        for name in names {
            if !seen.insert(name.name) {
                self.error(Code::Duplicate, name.span, format!("`{}` is given twice", name.name));
            }
        }
    }
}
