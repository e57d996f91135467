//! The parts of a pattern that match compile-time values: attributes, dtypes and shapes.

use rulec_ir::{Attr, DType};

use super::{Checker, Ty};
use crate::ast::{Expr, ExprKind, TypeExpr};
use crate::diagnostic::Code;
use crate::interp::CONSTANTS;
use crate::kind::DTypeClass;
use crate::pattern::{Meta, TypePattern};

impl Checker<'_> {
    pub(super) fn meta(&mut self, expr: &Expr, wanted: &Ty) -> Meta {
        let literal = match &expr.kind {
            ExprKind::Wildcard => return Meta::Any,
            ExprKind::None => return Meta::Absent,
            ExprKind::Approximate { value, unit } => return Meta::Near { value: *value, unit: *unit },
            ExprKind::List(items) if Ty::Any.list().fits(wanted) => return self.meta_list(items, wanted),
            ExprKind::Bool(value) => Attr::Bool(*value),
            ExprKind::Int(value) => Attr::int(*value),
            ExprKind::Float(value) => Attr::float(*value),
            ExprKind::Str(text) => Attr::Str(text.clone()),
            ExprKind::Path(path) if let Some(dtype) = DType::from_name(&path.joined) => Attr::DType(dtype),
            ExprKind::Path(path) if path.parts.len() == 1 && CONSTANTS.iter().all(|(name, _)| path.joined != *name) => {
                let (var, _) = self.bind(path.joined, wanted.clone(), expr.span);
                return match self.argument(var, |this, given| this.meta(given, wanted)) {
                    Some(given) => Meta::Both(Meta::Name(var).into(), given.into()),
                    None => Meta::Name(var),
                };
            }
            _ => {
                if self.patterns.in_each {
                    self.error(Code::Misplaced, expr.span, "under `for each`, bind a name here and test it with `if`");
                }
                self.patterns.computed.push((self.scope, expr.clone(), wanted.clone()));
                return Meta::Computed(self.scope, expr.clone().into());
            }
        };
        self.expect(expr, wanted);
        Meta::Literal(literal)
    }

    fn meta_list(&mut self, items: &[Expr], wanted: &Ty) -> Meta {
        let item_ty = if let Ty::List(item) = wanted { (**item).clone() } else { Ty::Any };
        let mut run = None;
        let mut lowered = vec![];
        for (position, item) in items.iter().enumerate() {
            lowered.push(match &item.kind {
                ExprKind::Spread(inner) => {
                    if run.replace(position).is_some() {
                        self.error(Code::Misplaced, item.span, "a list in a pattern has at most one `..`");
                    }
                    self.meta(inner, &item_ty.clone().list())
                }
                _ => self.meta(item, &item_ty),
            });
        }
        Meta::List(lowered, run)
    }

    /// Also gives the type of what it matches.
    pub(super) fn type_pattern(&mut self, ty: &TypeExpr) -> (TypePattern, Ty) {
        if ty.container.is_some() {
            self.error(Code::Misplaced, ty.span, "a pattern's annotation describes a tensor");
        }
        let outer = std::mem::replace(&mut self.patterns.in_annotation, true);
        let class = ty.word().and_then(|word| DTypeClass::named(&word));
        let dtype =
            ty.head.as_ref().filter(|_| class.is_none()).map_or(Meta::Any, |head| self.meta(head, &Ty::DType(None)));
        let shape = ty.shape.as_ref().map(|extents| self.meta_list(extents, &Ty::Int.list()));
        self.patterns.in_annotation = outer;
        let pattern = TypePattern {
            constant: ty.constant,
            class: class.unwrap_or(DTypeClass::Any),
            dtype,
            shape,
            site: self.site(ty.span),
        };
        (pattern, Ty::Tensor(if let Some(DTypeClass::Only(dtype)) = class { Some(dtype) } else { None }))
    }
}
