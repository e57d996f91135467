//! The matcher: a backtracking search, in which each step calls a continuation for every way that it matches.
//!
//! A step returns true to end the whole search. Before it returns, it undoes what it recorded.

pub(crate) mod meta;
mod operands;
mod roots;
mod terms;

use rulec_dsl::ast::{Expr, Numerics};
use rulec_dsl::pattern::{Number, OpPattern, Ops, Pattern, Results, Site, TypePattern};
use rulec_dsl::{Library, Rule, Scope, Var};
use rulec_ir::{Attr, Attrs, DType, Facts, Graph, Name, Node, Tensor};

use crate::miss::{Miss, Reason};
use crate::patch::Patch;
use crate::subject::{Definition, Subject};

/// Steps for one rule at one value. Only long sums and products come near it.
const MAX_STEPS: usize = 50_000;

/// Says why a node cannot be written to the output, if it cannot.
pub type Expressible<'a> = &'a dyn Fn(&Graph, &Node) -> Result<(), String>;

/// What a replacement is judged by.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub library: &'a Library,
    pub facts: &'a Facts,
    pub expressible: Option<Expressible<'a>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Bound<Id> {
    /// Hides an outer binding while one item of a run is matched.
    Free,
    Absent,
    Tensor(Id),
    /// A sum or product that no node computes as such.
    Terms(Name, Vec<Id>),
    Attr(Attr),
    Attrs(Attrs),
    Op(Name),
    List(Vec<Bound<Id>>),
}

/// A value that the replacement must stand for.
#[derive(Clone, Debug, Hash)]
pub(crate) struct Target<Id> {
    pub id: Id,
    /// The op and the other terms, if the pattern matched only part of a sum or product.
    pub others: Option<(Name, Vec<Id>)>,
}

/// An attribute to compare with an expression once all names are bound.
pub(crate) struct Deferred<'a> {
    pub scope: Scope,
    pub expr: &'a Expr,
    pub found: Option<Attr>,
    pub rank: Option<i64>,
}

pub(crate) struct Matcher<'a, S: Subject> {
    pub context: Context<'a>,
    pub subject: &'a S,
    pub rule: &'a Rule,
    pub bindings: Vec<(Var, Bound<S::Id>)>,
    pub deferred: Vec<Deferred<'a>>,
    /// The first result of each matched node.
    pub matched: Vec<S::Id>,
    pub targets: Vec<Target<S::Id>>,
    pub best_miss: Option<Miss>,
    steps: usize,
    pub purpose: Purpose,
    /// The mismatch that this path has let pass.
    pardoned: Option<(Site, Reason)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Rewrite,
    /// Reasons are worth some work.
    Explain,
    /// One wrong number, setting or type may pass, to see whether all else matches.
    Pardon,
}

type Next<'n, 'a, S> = &'n mut dyn FnMut(&mut Matcher<'a, S>) -> bool;

/// Matches `rule` with its first root at `start`, and hands each valid replacement to `accept`.
///
/// `is_new` sees a hash of each match first, and may skip it. `accept` gives `Ok(true)` to end the search.
/// The result is the failed match that got furthest.
pub fn find_patches<S: Subject>(
    context: Context,
    subject: &S,
    rule: &Rule,
    start: S::Id,
    is_new: &mut dyn FnMut(u64) -> bool,
    accept: &mut dyn FnMut(Patch<S::Id>) -> Result<bool, Reason>,
) -> Option<Miss> {
    let mut matcher = Matcher::new(context, subject, rule, Purpose::Rewrite);
    matcher.roots(&rule.roots, Some(start), &mut |matcher| {
        is_new(std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, (&matcher.bindings, &matcher.targets)))
            && matcher.offer(accept)
    });
    matcher.best_miss
}

/// `None` if `rule` has a replacement at `start` that `admit` allows. If not, this tries harder than [`find_patches`]
/// to say why: where one number, setting or type is all that stands in the way, that is the miss.
pub fn probe<S: Subject>(
    context: Context,
    subject: &S,
    rule: &Rule,
    start: S::Id,
    admit: impl Fn(&Patch<S::Id>) -> Result<(), Reason>,
) -> Option<Miss> {
    let (mut matcher, mut matches) = (Matcher::new(context, subject, rule, Purpose::Explain), false);
    matcher.roots(&rule.roots, Some(start), &mut |matcher| {
        matches = matcher.offer(&mut |patch| admit(&patch).map(|()| true));
        matches
    });
    if matches {
        return None;
    }
    let site = Site { item: rule.key, span: rule.item.roots[0].span };
    let reason = Reason::Declined("no other node or term completes the pattern");
    let mut miss = matcher.best_miss.unwrap_or(Miss { progress: 1, site, reason });
    if miss.progress < usize::MAX {
        Matcher::new(context, subject, rule, Purpose::Pardon).roots(&rule.roots, Some(start), &mut |matcher| {
            let Some((site, reason)) = matcher.pardoned.clone() else { return false };
            miss = Miss { progress: usize::MAX - 1, site, reason };
            true
        });
    }
    Some(miss)
}

impl<'a, S: Subject> Matcher<'a, S> {
    fn new(context: Context<'a>, subject: &'a S, rule: &'a Rule, purpose: Purpose) -> Self {
        let (bindings, deferred, matched, targets) = (vec![], vec![], vec![], vec![]);
        let (best_miss, steps, pardoned) = (None, 0, None);
        Matcher { context, subject, rule, bindings, deferred, matched, targets, best_miss, steps, purpose, pardoned }
    }

    /// Hands the replacement for a whole match to `accept`, or records why there is none.
    fn offer(&mut self, accept: &mut dyn FnMut(Patch<S::Id>) -> Result<bool, Reason>) -> bool {
        let replacement = Site { item: self.rule.key, span: self.rule.item.replacement.span };
        let accepted = self.patch().and_then(|patch| accept(patch).map_err(|reason| (replacement, reason)));
        accepted.unwrap_or_else(|(site, reason)| {
            self.best_miss = Some(Miss { progress: usize::MAX, site, reason });
            false
        })
    }

    /// Records a small mismatch, and says whether the path may go on. Call it within [`Matcher::undoing`].
    fn pardon(&mut self, site: Site, reason: impl FnOnce() -> Reason) -> bool {
        if self.purpose != Purpose::Pardon || self.pardoned.is_some() {
            return self.miss(site, reason);
        }
        self.pardoned = Some((site, reason()));
        true
    }

    /// Records why this path ends. The search goes on.
    fn miss(&mut self, site: Site, reason: impl FnOnce() -> Reason) -> bool {
        if self.best_miss.as_ref().is_none_or(|best| best.progress < self.matched.len()) {
            self.best_miss = Some(Miss { progress: self.matched.len(), site, reason: reason() });
        }
        false
    }

    /// Runs `step`, then forgets what it bound and matched.
    fn undoing(&mut self, step: impl FnOnce(&mut Self) -> bool) -> bool {
        let marks = (self.bindings.len(), self.deferred.len(), self.matched.len(), self.targets.len());
        let had_pardoned = self.pardoned.is_some();
        let done = step(self);
        self.pardoned.take_if(|_| !had_pardoned);
        self.bindings.truncate(marks.0);
        self.deferred.truncate(marks.1);
        self.matched.truncate(marks.2);
        self.targets.truncate(marks.3);
        done
    }

    pub fn bound(&self, var: Var) -> Option<&Bound<S::Id>> {
        self.bindings
            .iter()
            .rfind(|(other, _)| *other == var)
            .map(|(_, bound)| bound)
            .filter(|bound| **bound != Bound::Free)
    }

    /// Binds `var`, or says whether it is bound to the same thing already.
    fn bind(&mut self, var: Var, value: Bound<S::Id>) -> bool {
        match (self.bound(var), &value) {
            (None, _) => self.bindings.push((var, value)),
            (Some(Bound::Tensor(a)), Bound::Tensor(b)) if a != b => {
                let [a, b] = [*a, *b].map(|id| self.subject.info(id).tensor());
                return a.is_some() && a == b;
            }
            (Some(earlier), _) => return *earlier == value,
        }
        true
    }

    fn pattern(&mut self, pattern: &'a Pattern, id: S::Id, next: Next<'_, 'a, S>) -> bool {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return true;
        }
        match pattern {
            Pattern::Any => next(self),
            Pattern::Bind(var, inner) if inner.is_all_results() => self.pattern(inner, id, &mut |this| {
                let nodes = this.subject.definitions(id, &|_| true);
                let results =
                    nodes.iter().find(|node| this.matched.contains(&node.results[0])).map(|node| &node.results);
                let results = Bound::List(results.into_iter().flatten().copied().map(Bound::Tensor).collect());
                this.undoing(|this| this.bind(*var, results) && next(this))
            }),
            Pattern::Bind(var, inner) => self.undoing(|this| match this.bind(*var, Bound::Tensor(id)) {
                true => this.pattern(inner, id, next),
                false => this
                    .miss(Site { item: this.rule.key, span: this.rule.item.name.span }, || Reason::Unequal(var.name)),
            }),
            Pattern::Number(number, site) => {
                let exact = self.rule.item.numerics == Numerics::Exact;
                let info = self.subject.info(id);
                let reason = || Reason::Number(Some(number.clone()), info.clone().into());
                match info.splat() {
                    Some(scalar) if is_number(&scalar, number, exact) => next(self),
                    _ if info.constant => self.undoing(|this| this.pardon(*site, reason) && next(this)),
                    _ => self.miss(*site, reason),
                }
            }
            Pattern::Elements(elements, site) => self.undoing(|this| {
                let info = this.subject.info(id);
                let reason = || Reason::Number(None, info.clone().into());
                match info.dims().map(Attr::ints) {
                    Some(found) => {
                        (this.meta(elements, Some(&found), None) || this.pardon(*site, reason)) && next(this)
                    }
                    None => this.miss(*site, reason),
                }
            }),
            Pattern::Typed(inner, ty) => self.undoing(|this| this.has_type(ty, id) && this.pattern(inner, id, next)),
            Pattern::Op(op) => self.op(op, id, next),
            Pattern::Terms(op, terms, site) => self.terms(*op, terms, *site, id, false, &mut |this, _| next(this)),
            Pattern::Alternatives(choices) => choices.iter().any(|choice| self.pattern(choice, id, next)),
        }
    }

    fn has_type(&mut self, pattern: &'a TypePattern, id: S::Id) -> bool {
        let info = self.subject.info(id);
        if pattern.constant && !info.constant {
            return self.pardon(pattern.site, || Reason::NotConstant);
        }
        let fits = info.ty.as_tensor().is_some_and(|ty| {
            pattern.class.contains(ty.dtype)
                && self.meta(&pattern.dtype, Some(&Attr::DType(ty.dtype)), None)
                && pattern
                    .shape
                    .as_ref()
                    .is_none_or(|shape| self.meta(shape, Some(&Attr::ints(ty.shape.iter().cloned())), None))
        });
        fits || self.pardon(pattern.site, || Reason::Type(info.ty.clone()))
    }

    fn op(&mut self, pattern: &'a OpPattern, id: S::Id, next: Next<'_, 'a, S>) -> bool {
        let library = self.context.library;
        let nodes = self.subject.definitions(id, &|op| match &pattern.ops {
            Ops::Listed(ops) => ops.contains(&op),
            Ops::WithTrait(name) => library.op_is(op, name),
        });
        if nodes.is_empty() {
            let subject = self.subject;
            return self.miss(pattern.site, || Reason::Op(subject.op(id)));
        }
        // An effect may be touched only by a rule that names its op.
        let mut nodes = nodes.iter().filter(|node| !node.instance.effect || matches!(pattern.ops, Ops::Listed(_)));
        nodes.any(|node| self.undoing(|this| this.node(pattern, node, next)))
    }

    fn node(&mut self, pattern: &'a OpPattern, node: &Definition<S::Id>, next: Next<'_, 'a, S>) -> bool {
        let result = match &pattern.results {
            Results::All => node.index == 0,
            Results::One(index) => {
                self.meta(index, Some(&Attr::int(node.index as i64)), Some(node.results.len() as i64))
            }
        };
        if !result || !pattern.op_variable.is_none_or(|var| self.bind(var, Bound::Op(node.op))) {
            let reason = || if result { Reason::Op(Some(node.op)) } else { Reason::Result(node.index) };
            return self.miss(pattern.site, reason);
        }
        self.matched.push(node.results[0]);
        let Some((_, declared)) = self.context.library.op(node.op) else { return false };
        if !self.settings(pattern, declared, node) {
            return false;
        }
        // An operand taken by value that the pattern does not list has been judged as a setting.
        let listed =
            |position: usize| pattern.lists(position) || declared.operand_at(position).is_none_or(|p| !p.by_value);
        let operands: Vec<_> =
            node.operands.iter().enumerate().map(|(position, id)| id.filter(|_| listed(position))).collect();
        if self.operands(&pattern.operands, &operands, pattern.site, next) {
            return true;
        }
        match operands[..] {
            [a, b] if a != b && declared.has_trait("commutative") && !operands::is_symmetric(&pattern.operands) => {
                self.operands(&pattern.operands, &[b, a], pattern.site, next)
            }
            _ => false,
        }
    }
}

fn is_number(scalar: &Tensor, number: &Number, exact: bool) -> bool {
    let dtype = scalar.dtype();
    let Some(found) = (dtype != DType::String).then(|| scalar.to_f64s().ok()).flatten().map(|values| values[0]) else {
        return false;
    };
    let wanted = match number {
        Number::Near { value, unit } => return (found - value).abs() <= unit.max(value.abs() * dtype.epsilon()),
        Number::Exactly(Attr::Bool(wanted)) => return dtype == DType::Bool && (found != 0.0) == *wanted,
        Number::Exactly(Attr::Int(wanted)) if dtype.is_int() => {
            return scalar
                .to_i64s()
                .is_ok_and(|bits| Some(bits[0]) == wanted.as_int() && (bits[0] < 0) == (found < 0.0));
        }
        Number::Exactly(wanted) => {
            wanted.as_float().or(wanted.as_int().map(|wanted| wanted as f64)).unwrap_or(f64::NAN)
        }
    };
    // The literal is rounded as it would be in a replacement, unless that loses it altogether.
    let rounded = dtype
        .is_float()
        .then(|| Tensor::scalar(wanted).cast(dtype).and_then(|rounded| rounded.to_f64s()).ok())
        .flatten();
    let wanted = rounded.map(|values| values[0]).filter(|rounded| rounded.is_normal()).unwrap_or(wanted);
    dtype != DType::Bool && found == wanted && (!exact || found.is_sign_negative() == wanted.is_sign_negative())
}
