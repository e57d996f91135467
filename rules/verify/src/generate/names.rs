//! What the names of a pattern stand for so far.

use rulec_dsl::ast::Expr;
use rulec_dsl::pattern::{Meta, TypePattern};
use rulec_dsl::{Interpreter, Scope, Val};
use rulec_ir::{Attr, Graph};

use super::want::Want;
use super::{Bound, Generator};

impl Generator<'_> {
    /// The one value that `meta` can match, if that is settled.
    pub(super) fn settled(&self, meta: &Meta) -> Option<Attr> {
        match meta {
            Meta::Any | Meta::Absent => None,
            Meta::Name(var) if let Some(Bound::Attr(attr)) = self.names.get(var) => Some(attr.clone()),
            Meta::Name(_) => None,
            Meta::Literal(attr) => Some(attr.clone()),
            Meta::Near { value, .. } => Some(Attr::float(*value)),
            Meta::Both(a, b) => self.settled(a).or_else(|| self.settled(b)),
            Meta::List(items, run) => {
                let mut all = vec![];
                for (at, item) in items.iter().enumerate() {
                    match self.settled(item)? {
                        Attr::List(inner) if *run == Some(at) => all.extend(inner.iter().cloned()),
                        one => all.push(one),
                    }
                }
                Some(Attr::List(all.into()))
            }
            Meta::Computed(scope, expr) => self.evaluate(*scope, expr)?.attr().ok(),
        }
    }

    /// The value of `expr` with the names that are bound so far.
    pub(super) fn evaluate(&self, scope: Scope, expr: &Expr) -> Option<Val> {
        let mut interpreter = Interpreter::new(self.problem.library, scope, Graph::default());
        for (var, bound) in &self.names {
            let value = match bound {
                Bound::Tensor(value) => interpreter.input(self.builder.graph[*value].clone()),
                Bound::Attr(attr) => Val::from(attr),
                _ => continue,
            };
            interpreter.bind(*var, value);
        }
        interpreter.eval(expr).ok()
    }

    /// Binds the new names of `meta`. False only if it certainly does not match `found` as a type.
    pub(super) fn unify(&mut self, meta: &Meta, found: &Attr) -> bool {
        match (meta, found) {
            (Meta::Name(var), _) => match self.names.entry(*var).or_insert_with(|| Bound::Attr(found.clone())) {
                Bound::Attr(earlier) => earlier == found,
                _ => true,
            },
            (Meta::Literal(written), _) => written == found,
            (Meta::Both(a, b), _) => self.unify(a, found) & self.unify(b, found),
            (Meta::List(metas, None), Attr::List(items)) => {
                metas.len() == items.len()
                    && metas.iter().zip(&items[..]).filter(|(meta, item)| !self.unify(meta, item)).count() == 0
            }
            (Meta::List(metas, Some(run)), Attr::List(items)) => {
                let Some(length) = (items.len() + 1).checked_sub(metas.len()) else { return false };
                let mut grouped = items.to_vec();
                grouped.splice(*run..run + length, [Attr::List(items[*run..run + length].into())]);
                metas.iter().zip(&grouped).all(|(meta, item)| self.unify(meta, item))
            }
            _ => true,
        }
    }

    /// `want`, with what an annotation demands.
    pub(super) fn narrowed(&mut self, want: &Want, ty: &TypePattern) -> Option<Want> {
        if self.walk.pointwise
            && ty.shape.as_ref().is_some_and(|shape| self.settled(shape) != Some(Attr::List([].into())))
        {
            self.unbounded()?;
        }
        let named = self.settled(&ty.dtype);
        let mut want = want.clone();
        want.keep(|dtype| ty.class.contains(dtype) && named.as_ref().is_none_or(|only| *only == Attr::DType(dtype)));
        want.constant |= ty.constant;
        let size = |attr: &Attr| attr.as_dim()?.as_usize();
        let mut demanded: Vec<Option<usize>> = match &ty.shape {
            Some(meta) if let Some(Attr::List(sizes)) = self.settled(meta) => sizes.iter().map(size).collect(),
            Some(Meta::List(items, run)) => {
                let mut sizes: Vec<_> = items.iter().map(|item| size(&self.settled(item)?)).collect();
                if let Some(run) = *run {
                    let length =
                        self.choices.any("run of sizes", 0..=self.walk.rank.max(self.theme.rank.saturating_sub(1)))?;
                    sizes.splice(run..=run, vec![None; length]);
                }
                sizes
            }
            _ => return Some(want),
        };
        if let Some(outer) = want.demanded.as_ref().filter(|_| self.choices.exhausts()) {
            (outer.len() == demanded.len()).then_some(())?;
            demanded.iter_mut().zip(outer).for_each(|(own, outer)| *own = own.or(*outer));
        }
        want.demanded = Some(demanded);
        Some(want)
    }
}
