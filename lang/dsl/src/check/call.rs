//! Calls, checked against what they call.

use std::sync::Arc;

use rulec_ir::{DType, Name};

use super::{Checker, Referent, Ty};
use crate::ast::{Argument, Expr, ExprKind, FnItem, Ident, Item, OpItem, Param, Span};
use crate::diagnostic::{Code, Problem};
use crate::interp::BUILTINS;
use crate::kind::Kind;
use crate::library::ItemKey;
use crate::scope::Namespace;

pub(super) fn positional(arguments: &[Argument]) -> impl Iterator<Item = &Expr> {
    arguments.iter().filter_map(|argument| if let Argument::Positional(value) = argument { Some(value) } else { None })
}

fn labels(arguments: &[Argument]) -> impl Iterator<Item = Ident> {
    arguments.iter().filter_map(|argument| if let Argument::Named(label, _) = argument { Some(*label) } else { None })
}

/// How many positional arguments there are, unless a run makes that open.
fn count(arguments: &[Argument]) -> Option<usize> {
    let open = |value: &Expr| matches!(value.kind, ExprKind::Spread(_) | ExprKind::Each(..));
    (!positional(arguments).any(open)).then(|| positional(arguments).count())
}

impl<'l> Checker<'l> {
    pub(super) fn call(&mut self, callee: &Expr, arguments: &[Argument], span: Span) -> Ty {
        self.distinct(labels(arguments));
        let global = match &callee.kind {
            ExprKind::Path(path)
                if path.parts.len() == 1 && matches!(self.lookup(path.joined), Some(Ty::Tensor(_) | Ty::Int)) =>
            {
                Some(path.joined)
            }
            ExprKind::Path(path) if self.lookup(path.parts[0]).is_none() => Some(path.joined),
            _ => None,
        };
        let Some(name) = global.filter(|name| DType::from_name(name).is_none()) else {
            let callee_ty = self.expr(callee);
            self.any_arguments(arguments);
            return match callee_ty {
                Ty::DType(dtype) => Ty::Tensor(dtype),
                Ty::Graph => Ty::TENSOR.list(),
                Ty::Any => Ty::Any,
                found => self.mismatch(callee.span, "an op or a function", &found),
            };
        };
        let item = self.callee(name, callee.span, arguments).map(|key| self.library.parse(key));
        match (item, BUILTINS.iter().find(|builtin| name == builtin.name)) {
            (Some(Ok(Item::Op(op))), _) => return self.op_call(op, callee, arguments, span),
            (Some(Ok(Item::Fn(function))), _) => return self.fn_call(function, arguments, span),
            (Some(Ok(_)), _) => {
                drop(self.error(Code::Misplaced, callee.span, format!("`{name}` is a pattern, and has no value")))
            }
            (Some(Err(_)), _) => {}
            (None, Some(builtin)) => {
                let (least, most) = builtin.arguments;
                if let Some(count) = count(arguments).filter(|count| !(least..=most).contains(count)) {
                    let wanted = if least == most { least.to_string() } else { format!("{least} to {most}") };
                    self.error(Code::Arguments, span, format!("`{name}` takes {wanted} arguments, not {count}"));
                }
                self.any_arguments(arguments);
                if let ("error" | "remark", [Argument::Positional(text)]) = (builtin.name, arguments)
                    && matches!(text.kind, ExprKind::Str(_))
                {
                    self.message(text.span.start);
                }
                return Ty::of(builtin.result);
            }
            (None, None) => self.unknown_op(name, callee.span),
        }
        self.any_arguments(arguments);
        Ty::Any
    }

    /// Resolves what is called, and notes that it and its parameters are mentioned.
    pub(super) fn callee(&mut self, name: Name, span: Span, arguments: &[Argument]) -> Option<ItemKey> {
        let key = self.library.resolve(self.scope.item.file, Namespace::Callable, name)?;
        self.mention(span, Referent::Item(key));
        labels(arguments).for_each(|label| self.mention(label.span, Referent::Parameter(key, label.name)));
        Some(key)
    }

    pub(super) fn unknown_op(&mut self, name: Name, span: Span) {
        let problem = Problem::new(Code::UnknownOp, span, format!("there is no op, function or pattern `{name}`"));
        let suffix = format!(".{name}");
        let unopened = self.library.all(Namespace::Callable).find(|key| key.name.ends_with(&suffix));
        let visible = self.library.visible_names(self.scope.item.file, Namespace::Callable);
        let candidates = visible.iter().map(Name::as_str).chain(BUILTINS.iter().map(|builtin| builtin.name));
        self.report(match unopened {
            Some(key) => {
                problem.label(format!("add `use {}`, or write `{}`", key.name.trim_end_matches(&suffix), key.name))
            }
            None => problem.suggest(&name, candidates),
        });
    }

    fn any_arguments(&mut self, arguments: &[Argument]) {
        for argument in arguments {
            match argument {
                Argument::Positional(value) => drop(self.list_item(value)),
                Argument::Named(_, value) => drop(self.expr(value)),
                Argument::Rest(name, span) => self.rest(*name, *span),
            }
        }
    }

    fn rest(&mut self, name: Option<Ident>, span: Span) {
        name.iter().for_each(|name| self.mention_variable(name.name, name.span));
        if !matches!(name.and_then(|name| self.lookup(name.name)), Some(Ty::Attrs)) {
            self.error(Code::UnknownName, span, "`..` must be followed by a name that a pattern's `..` bound");
        }
    }

    fn fn_call(&mut self, function: &FnItem, arguments: &[Argument], span: Span) -> Ty {
        let name = function.name.name;
        if let Some(count) = count(arguments) {
            let unmet =
                |param: &&Param| param.is_required() && labels(arguments).all(|label| label.name != param.name.name);
            if count > function.params.len() || function.params.iter().skip(count).any(|param| unmet(&param)) {
                let message = format!("`{name}` takes {} arguments, not {count}", function.params.len());
                self.error(Code::Arguments, span, message);
            }
        }
        for (position, argument) in arguments.iter().enumerate() {
            match argument {
                Argument::Positional(value) if count(arguments).is_some() => {
                    self.expect(value, &Ty::of(function.params.get(position).map_or(Kind::Any, Kind::of)));
                }
                Argument::Named(label, value) => {
                    let Some(param) = function.params.iter().find(|param| param.name.name == label.name) else {
                        let message = format!("`{name}` has no parameter `{}`", label.name);
                        self.error(Code::UnknownAttribute, label.span, message);
                        continue;
                    };
                    self.expect(value, &Ty::of(Kind::of(param)));
                }
                other => self.any_arguments(std::slice::from_ref(other)),
            }
        }
        function.result.as_ref().and_then(Kind::named).map_or(Ty::Any, Ty::of)
    }

    /// What is common to an op in a pattern and in an expression: the arguments must be ones that it has, and needs.
    pub(super) fn op_arguments(&mut self, op: &OpItem, written: Name, arguments: &[Argument], span: Span) {
        let mut misspelt = false;
        for label in labels(arguments) {
            match op.operand(label.name) {
                Some((position, _)) if count(arguments).is_some_and(|count| position < count) => {
                    self.error(Code::Duplicate, label.span, format!("`{}` is given by position already", label.name));
                }
                None if op.attr(label.name).is_none() => {
                    let message = format!("`{written}` has no attribute `{}`", label.name);
                    let problem = Problem::new(Code::UnknownAttribute, label.span, message);
                    self.report(
                        problem.suggest(&label.name, op.operands.iter().chain(&op.attrs).map(|param| param.name.name)),
                    );
                    misspelt = true;
                }
                _ => {}
            }
        }
        if let Some(count) = count(arguments).filter(|&count| count > 0 && op.operand_at(count - 1).is_none()) {
            let message = format!("`{written}` takes at most {} operands, not {count}", op.operands.len());
            self.error(Code::Arguments, span, message);
        }
        let has_rest = arguments.iter().any(|argument| matches!(argument, Argument::Rest(..)));
        let later = op.operands.iter().skip(count(arguments).unwrap_or(usize::MAX));
        let operands = later.map(|param| ("operand", param, param.by_value));
        for (what, param, in_rest) in operands.chain(op.attrs.iter().map(|param| ("attribute", param, true))) {
            let given = (has_rest && in_rest) || labels(arguments).any(|label| label.name == param.name.name);
            if param.is_required() && !given && !misspelt {
                self.error(Code::Arguments, span, format!("`{written}` needs the {what} `{}`", param.name.name));
            }
        }
    }

    fn op_call(&mut self, op: &Arc<OpItem>, callee: &Expr, arguments: &[Argument], span: Span) -> Ty {
        let written = self.library.source(self.scope.item, callee.span).into();
        self.op_arguments(op, written, arguments, span);
        let mut given = vec![];
        for (position, argument) in arguments.iter().enumerate() {
            match argument {
                Argument::Positional(value) => {
                    let ty = self.operand(value);
                    given.extend(op.operand_at(position).map(|param| (param, ty, value.span)));
                }
                Argument::Named(label, value) => match (op.attr(label.name), op.operand(label.name)) {
                    (Some(param), _) => given.push((param, self.expect(value, &Ty::of(Kind::of(param))), value.span)),
                    (_, Some((_, param))) => given.push((param, self.operand(value), value.span)),
                    _ => drop(self.expr(value)),
                },
                Argument::Rest(name, span) => self.rest(*name, *span),
            }
        }
        self.op_result(op, written, &given)
    }

    /// The type of a call, with its dtype if the declaration and the arguments fix it.
    pub(super) fn op_result(&mut self, op: &OpItem, written: Name, given: &[(&Param, Ty, Span)]) -> Ty {
        let mut known: Vec<(Name, DType)> = vec![];
        let dtype_named = |known: &[(Name, DType)], word: Name| {
            DType::from_name(&word).or(known.iter().find(|(name, _)| *name == word).map(|(_, dtype)| *dtype))
        };
        for (param, ty, span) in given {
            match (ty, param.ty.as_ref().and_then(|ty| ty.word())) {
                (Ty::DType(Some(dtype)), _) => known.push((param.name.name, *dtype)),
                (Ty::Tensor(Some(dtype)), Some(word)) if op.operand(param.name.name).is_some() && !param.by_value => {
                    let wanted = dtype_named(&known, word);
                    if wanted.is_some_and(|wanted| wanted != *dtype) || !op.admits(word, *dtype) {
                        self.error(
                            Code::Mismatch,
                            *span,
                            format!("`{}` of `{written}` cannot be {dtype} here", param.name.name),
                        );
                    }
                    if crate::DTypeClass::named(&word).is_none() {
                        known.push((word, *dtype));
                    }
                }
                _ => {}
            }
        }
        let dtype = op.results.first().and_then(|(ty, _)| dtype_named(&known, ty.word()?));
        match op.required_results() {
            _ if op.has_variadic_results() => Ty::Any,
            0 | 1 => Ty::Tensor(dtype),
            _ => Ty::TENSOR.list(),
        }
    }
}
