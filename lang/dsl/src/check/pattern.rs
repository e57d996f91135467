//! Checks patterns while lowering them for the matcher.

use rulec_ir::{Attr, Name};

use super::call::positional;
use super::{Checker, Ty};
use crate::ast::{Argument, Expr, ExprKind, FnItem, Ident, Item, Numerics, OpChoice, OpItem, Operator, RuleItem, Span};
use crate::diagnostic::Code;
use crate::interp::{Scope, Var};
use crate::kind::Kind;
use crate::library::ItemKey;
use crate::pattern::{Each, Meta, Number, OpPattern, Operand, Ops, Pattern, Results, Root, Site};
use crate::traits::Trait;

/// Named patterns may use each other, but expanding them must end.
const MAX_EXPANSIONS: u32 = 2000;

impl<'l> Checker<'l> {
    pub(super) fn site(&self, span: Span) -> Site {
        Site { item: self.scope.item, span }
    }

    /// Each root, with the type of what it matches.
    pub(super) fn roots(&mut self, rule: &RuleItem) -> Vec<(Root, Ty)> {
        self.patterns.regroups =
            rule.numerics != Numerics::Exact && rule.traits.iter().all(|found| found.name != Trait::AsWritten.word());
        for (variable, choice) in &rule.op_variables {
            let ops = match choice {
                // A word that is no trait has been reported.
                OpChoice::Trait(name) => Trait::named(&name.name).map_or(Ops::Listed(vec![]), Ops::WithTrait),
                OpChoice::List(names) => Ops::Listed(names.iter().filter_map(|name| self.listed_op(name)).collect()),
            };
            self.patterns.op_variables.push((variable.name, ops));
            self.declare(*variable, Ty::Any);
        }
        let roots = rule.roots.iter().map(|root| match &root.kind {
            ExprKind::Each(pattern, own) => (Root::Siblings(self.each(pattern, own)), Ty::Any),
            _ => {
                let (pattern, ty) = self.pattern(root);
                (Root::One(pattern), ty)
            }
        });
        let roots = roots.collect();
        self.finish_patterns();
        roots
    }

    pub(super) fn finish_patterns(&mut self) {
        let outer = self.scope;
        for (scope, expr, wanted) in std::mem::take(&mut self.patterns.computed) {
            self.scope = scope;
            self.expect(&expr, &wanted);
        }
        self.scope = outer;
    }

    fn listed_op(&mut self, name: &Ident) -> Option<Name> {
        let key = self.callee(name.name, name.span, &[]).filter(|key| key.kind == crate::ItemKind::Op);
        if key.is_none() {
            self.unknown_op(name.name, name.span);
        }
        key.map(|key| key.op_name())
    }

    /// Defines a name of a pattern, or checks that it means the same kind of thing again.
    pub(super) fn bind(&mut self, name: Name, ty: Ty, span: Span) -> (Var, Ty) {
        let ty = match self.lookup(name).cloned() {
            Some(earlier) if !earlier.fits(&ty) && !ty.fits(&earlier) => self.error(
                Code::Mismatch,
                span,
                format!("`{name}` is {ty} here, but {earlier} elsewhere in the pattern"),
            ),
            Some(earlier) if matches!(ty, Ty::Any | Ty::Tensor(None)) && earlier != Ty::Any => earlier,
            _ => ty,
        };
        self.declare_in_pattern(Ident { name, span }, ty.clone());
        (self.scope.var(name), ty)
    }

    /// Lowers, in the scope where it is written, what was given for a named pattern's parameter.
    pub(super) fn argument<T>(&mut self, var: Var, lower: impl FnOnce(&mut Self, &Expr) -> T) -> Option<T> {
        let (_, scope, expr) = self.patterns.arguments.iter().find(|(parameter, ..)| *parameter == var)?.clone();
        let inner = std::mem::replace(&mut self.scope, scope);
        // An argument may use the very pattern that it is given to.
        let callee = self.patterns.expanding.pop();
        let lowered = lower(self, &expr);
        self.patterns.expanding.extend(callee);
        self.scope = inner;
        Some(lowered)
    }

    pub(super) fn pattern(&mut self, expr: &Expr) -> (Pattern, Ty) {
        let site = self.site(expr.span);
        let number = |number| (Pattern::Number(number, site), Ty::TENSOR);
        match &expr.kind {
            ExprKind::Wildcard => (Pattern::Any, Ty::TENSOR),
            ExprKind::Bool(value) => number(Number::Exactly(Attr::Bool(*value))),
            ExprKind::Int(value) => number(Number::Exactly(Attr::int(*value))),
            ExprKind::Float(value) => number(Number::Exactly(Attr::float(*value))),
            ExprKind::Approximate { value, unit } => number(Number::Near { value: *value, unit: *unit }),
            ExprKind::List(_) => (Pattern::Elements(self.meta(expr, &Ty::Any.list()), site), Ty::TENSOR),
            ExprKind::Path(path) if path.parts.len() == 1 => {
                let (var, ty) = self.bind(path.joined, Ty::TENSOR, expr.span);
                let given = self.argument(var, |this, given| this.pattern(given).0);
                (Pattern::Bind(var, given.unwrap_or(Pattern::Any).into()), ty)
            }
            ExprKind::Bind(name, inner) => {
                let (inner, ty) = self.pattern(inner);
                let (var, ty) =
                    self.bind(name.name, if inner.is_all_results() { Ty::TENSOR.list() } else { ty }, name.span);
                (Pattern::Bind(var, inner.into()), ty)
            }
            ExprKind::Typed(inner, annotation) => {
                let (pattern, found) = self.pattern(inner);
                let (annotation, ty) = self.type_pattern(annotation);
                let ty = if ty == Ty::TENSOR { found } else { ty };
                if let Some(name) = inner.as_name() {
                    self.declare_in_pattern(Ident { name, span: inner.span }, ty.clone());
                }
                (Pattern::Typed(pattern.into(), annotation), ty)
            }
            ExprKind::Alternatives(choices) => {
                let (choices, types): (Vec<_>, Vec<_>) = choices.iter().map(|choice| self.pattern(choice)).unzip();
                (Pattern::Alternatives(choices), types.into_iter().reduce(Ty::join).unwrap_or(Ty::TENSOR))
            }
            ExprKind::Negate(operand) => self.operator("onnx.Neg", &[operand], expr.span),
            ExprKind::Not(operand) => self.operator("onnx.Not", &[operand], expr.span),
            ExprKind::Binary(operator, a, b) if operator.tensor_op().is_some() => {
                self.operator(Operator::tensor_op(*operator).unwrap_or_default(), &[a, b], expr.span)
            }
            ExprKind::Call(callee, arguments) => self.call_pattern(callee, arguments, None, expr.span),
            ExprKind::Index(call, index) if let ExprKind::Call(callee, arguments) = &call.kind => {
                (self.call_pattern(callee, arguments, Some(index), call.span).0, Ty::TENSOR)
            }
            ExprKind::Optional(_) | ExprKind::Spread(_) | ExprKind::Each(..) => {
                self.no_pattern(Code::Misplaced, expr.span, "this form belongs among an op's operands")
            }
            _ => self.no_pattern(
                Code::Misplaced,
                expr.span,
                "this is not a pattern; match a name here, and test it with `if`",
            ),
        }
    }

    /// Reports a mistake, and gives a pattern that leads to no more.
    fn no_pattern(&mut self, code: Code, span: Span, message: impl Into<String>) -> (Pattern, Ty) {
        (Pattern::Any, self.error(code, span, message))
    }

    fn operator(&mut self, op: &str, operands: &[&Expr], span: Span) -> (Pattern, Ty) {
        let arguments: Vec<Argument> = operands.iter().map(|&operand| Argument::Positional(operand.clone())).collect();
        let declared = self.library.op(op.into()).map(|(_, item)| &**item);
        self.op_pattern(Ops::Listed(vec![op.into()]), declared, op.into(), &arguments, None, span)
    }

    fn call_pattern(
        &mut self,
        callee: &Expr,
        arguments: &[Argument],
        index: Option<&Expr>,
        span: Span,
    ) -> (Pattern, Ty) {
        if let ExprKind::Optional(wrapper) = &callee.kind {
            let (with, _) = self.call_pattern(wrapper, arguments, index, span);
            let Some(Argument::Positional(inner)) = arguments.first() else {
                return (with, self.error(Code::Arguments, span, "an optional wrapper needs an operand to wrap"));
            };
            return (Pattern::Alternatives(vec![with, self.pattern(inner).0]), Ty::TENSOR);
        }
        let ExprKind::Path(path) = &callee.kind else {
            return self.no_pattern(Code::Misplaced, callee.span, "expected an op");
        };
        let name = path.joined;
        let variable =
            self.patterns.op_variables.iter().find(|(variable, _)| *variable == name && self.scope.frame == 0);
        if let Some((_, ops)) = variable.cloned() {
            self.mention_variable(name, callee.span);
            let first =
                if let Ops::Listed(listed) = &ops { listed.first().and_then(|op| self.library.op(*op)) } else { None };
            let (mut pattern, _) = self.op_pattern(ops, first.map(|(_, op)| &**op), name, arguments, index, span);
            if let Pattern::Op(op) = &mut pattern {
                op.op_variable = Some(self.scope.var(name));
            }
            return (pattern, Ty::TENSOR);
        }
        let key = self.callee(name, callee.span, arguments);
        match key.map(|key| (key, self.library.parse(key))) {
            Some((key, Ok(Item::Op(op)))) => {
                return self.op_pattern(Ops::Listed(vec![key.op_name()]), Some(op), name, arguments, index, span);
            }
            Some((key, Ok(Item::Pattern(named)))) => return self.expand(key, named, arguments, span),
            Some((_, Ok(_))) => {
                drop(self.error(Code::Misplaced, callee.span, format!("`{name}` is a function, and cannot be matched")))
            }
            Some((_, Err(_))) => self.broken = true,
            None => self.unknown_op(name, callee.span),
        }
        // Its names are still bound, so that one mistake gives one message.
        for argument in arguments {
            match argument {
                Argument::Positional(operand) => drop(self.operand_pattern(operand)),
                Argument::Named(_, value) => drop(self.meta(value, &Ty::Any)),
                Argument::Rest(name, _) => name.iter().for_each(|name| self.define(name.name, Ty::Attrs)),
            }
        }
        (Pattern::Any, Ty::TENSOR)
    }

    fn expand(&mut self, key: ItemKey, named: &FnItem, arguments: &[Argument], span: Span) -> (Pattern, Ty) {
        let given: Vec<&Expr> = positional(arguments).collect();
        if given.len() != named.params.len() || given.len() != arguments.len() {
            let message = format!("the pattern `{}` takes {} arguments, by position", key.name, named.params.len());
            given.iter().filter_map(|value| value.as_name()).for_each(|name| self.define(name, Ty::Any));
            return self.no_pattern(Code::Arguments, span, message);
        }
        if key == self.item || self.patterns.expanding.contains(&key) || self.patterns.frames == MAX_EXPANSIONS {
            return self.no_pattern(Code::Cycle, span, format!("expanding the pattern `{}` never ends", key.name));
        }
        self.patterns.frames += 1;
        let (outer, inner) = (self.scope, Scope { item: key, frame: self.patterns.frames });
        self.patterns.arguments.extend(
            named.params.iter().zip(given).map(|(param, value)| (inner.var(param.name.name), outer, value.clone())),
        );
        self.patterns.expanding.push(key);
        self.scope = inner;
        let lowered = self.pattern(&named.body);
        self.scope = outer;
        self.patterns.expanding.pop();
        lowered
    }

    fn each(&mut self, pattern: &Expr, own: &[Ident]) -> Each {
        let (first_frame, outer) = (self.patterns.frames + 1, std::mem::replace(&mut self.patterns.in_each, true));
        let lists: Vec<_> = own.iter().map(|name| self.variables.shift_remove(&self.scope.var(name.name))).collect();
        let (pattern, _) = self.pattern(pattern);
        self.patterns.in_each = outer;
        for (name, earlier) in own.iter().zip(lists) {
            let item = self.variables.shift_remove(&self.scope.var(name.name));
            let item = item.unwrap_or_else(|| {
                self.error(Code::UnknownName, name.span, format!("this pattern does not bind `{}`", name.name))
            });
            earlier.into_iter().for_each(|earlier| self.define(name.name, earlier));
            self.bind(name.name, item.list(), name.span);
        }
        let hidden = self.variables.keys().copied().filter(|var| var.frame >= first_frame);
        Each { pattern, own: own.iter().map(|name| self.scope.var(name.name)).chain(hidden).collect() }
    }

    fn operand_pattern(&mut self, expr: &Expr) -> (Operand, Ty) {
        match &expr.kind {
            ExprKind::Optional(inner) => (Operand::Optional(self.pattern(inner).0), Ty::TENSOR),
            ExprKind::Each(inner, own) => (Operand::Run { each: self.each(inner, own), least: 1 }, Ty::TENSOR),
            ExprKind::Spread(inner) => {
                let bare = if let ExprKind::Typed(bare, _) = &inner.kind { bare } else { inner };
                if bare.as_name().is_some() || bare.kind == ExprKind::Wildcard {
                    let own: Vec<Ident> =
                        bare.as_name().map(|name| Ident { name, span: bare.span }).into_iter().collect();
                    return (Operand::Run { each: self.each(inner, &own), least: 0 }, Ty::TENSOR);
                }
                let (pattern, _) = self.pattern(inner);
                if !pattern.is_all_results() {
                    let message = "`..` follows a name or an op with several results; try `for each`";
                    self.error(Code::Misplaced, expr.span, message);
                }
                (Operand::Results(pattern), Ty::TENSOR)
            }
            _ => {
                let (pattern, ty) = self.pattern(expr);
                if pattern.is_all_results() {
                    let message = "this op has several results; choose one with `[i]`, or take all with `..`";
                    self.error(Code::Misplaced, expr.span, message);
                }
                (Operand::One(pattern), ty)
            }
        }
    }

    fn op_pattern(
        &mut self,
        ops: Ops,
        op: Option<&OpItem>,
        written: Name,
        arguments: &[Argument],
        index: Option<&Expr>,
        span: Span,
    ) -> (Pattern, Ty) {
        op.iter().for_each(|op| self.op_arguments(op, written, arguments, span));
        let results = match index {
            Some(index) => Results::One(self.meta(index, &Ty::Int)),
            None if op.is_some_and(OpItem::has_variadic_results) => Results::All,
            None => Results::One(Meta::Literal(Attr::int(0))),
        };
        let mut pattern = OpPattern {
            ops,
            op_variable: None,
            operands: vec![],
            settings: vec![],
            rest: None,
            results,
            site: self.site(span),
        };
        let mut given = vec![];
        for argument in arguments {
            match argument {
                Argument::Positional(value) => {
                    let (operand, ty) = self.operand_pattern(value);
                    given.extend(
                        op.and_then(|op| op.operand_at(pattern.operands.len())).map(|param| (param, ty, value.span)),
                    );
                    pattern.operands.push(operand);
                }
                Argument::Named(label, value) => match op.and_then(|op| op.operand(label.name)) {
                    Some((position, param)) if !param.by_value => {
                        pattern.operands.resize(pattern.operands.len().max(position + 1), Operand::Unmentioned);
                        pattern.operands[position] = match &value.kind {
                            ExprKind::Wildcard => Operand::Optional(Pattern::Any),
                            _ => self.operand_pattern(value).0,
                        };
                    }
                    operand => {
                        let param = operand.map(|(_, param)| param).or(op.and_then(|op| op.attr(label.name)));
                        let meta = self.meta(value, &Ty::of(param.map_or(Kind::Any, Kind::of)));
                        if let (Some(param), Meta::Literal(Attr::DType(dtype))) = (param, &meta) {
                            given.push((param, Ty::DType(Some(*dtype)), value.span));
                        }
                        pattern.settings.push((label.name, meta));
                    }
                },
                Argument::Rest(name, _) => {
                    pattern.rest = Some(name.map(|name| self.bind(name.name, Ty::Attrs, name.span).0))
                }
            }
        }
        let ty = op.map(|op| self.op_result(op, written, &given)).filter(|ty| matches!(ty, Ty::Tensor(_)));
        (self.flatten(pattern), ty.unwrap_or(Ty::TENSOR))
    }

    /// Turns a binary op that is `associative` into its terms, where the rule may regroup them.
    fn flatten(&self, pattern: OpPattern) -> Pattern {
        let (Ops::Listed(ops), [Operand::One(a), Operand::One(b)]) = (&pattern.ops, &pattern.operands[..]) else {
            return Pattern::Op(pattern.into());
        };
        let op = match ops[..] {
            [op] if self.patterns.regroups && self.library.op_is(op, Trait::Associative) => op,
            _ => return Pattern::Op(pattern.into()),
        };
        let terms = [a, b].into_iter().flat_map(|term| match term {
            Pattern::Terms(inner, terms, _) if *inner == op => terms.clone(),
            other => vec![other.clone()],
        });
        let mut terms: Vec<Pattern> = terms.collect();
        // A plain name matches anything, so it chooses last.
        terms.sort_by_key(|term| match term {
            Pattern::Number(..) => 1,
            _ if term.depth() > 0 => 0,
            Pattern::Typed(..) => 2,
            _ => 3,
        });
        Pattern::Terms(op, terms, pattern.site)
    }
}
