//! The matcher: a backtracking search, in which each step calls a continuation for every way that it matches.
//!
//! A step returns true to end the whole search. Before it returns, it undoes what it recorded. This is an exact rule's
//! pattern `Add(Neg(a), b)` at `y`, where `n = Neg(v)`, `y = Add(u, n)` and `u` is an input:
//!
//! ```text
//! op(Add, y)             the node's settings fit, and it is recorded as matched
//!   operands [u, n]
//!     op(Neg, u)         a miss, which is kept if no other got as far
//!   operands [n, u]      `Add` is commutative
//!     op(Neg, n)         binds a = v, and its continuation binds b = u
//!       offer            runs the conditions, builds the replacement, and hands it to the caller
//! ```

mod bounds;
mod meta;
mod operands;
mod replacement;
mod roots;
mod terms;

use rulec_dsl::ast::{Expr, Numerics, Span};
use rulec_dsl::pattern::{Meta, Number, OpPattern, Operand, Ops, Pattern, Results, Site, TypePattern};
use rulec_dsl::{Library, Rule, Scope, Trait, Var};
use rulec_ir::{Attr, Attrs, Bindings, DType, Facts, Graph, Name, Node, Region, Tensor};

use crate::miss::{Miss, Reason};
use crate::patch::Patch;
use crate::referee::{Referee, review};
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
    /// The sizes that a rule's `typical` gives to symbols.
    pub typical: Option<&'a Bindings>,
    pub referee: Option<&'a dyn Referee>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Bound<Id> {
    /// Hides an outer binding while one item of a run is matched.
    Free,
    Absent,
    Tensor(Id),
    /// A sum or product that no node computes as such.
    Terms(Name, Vec<Id>),
    Attr(Attr),
    /// With what it captures.
    Region(Region, Vec<Id>),
    Attrs(Attrs),
    Op(Name),
    List(Vec<Bound<Id>>),
}

/// A value that the replacement must stand for.
#[derive(Clone, Debug, Hash)]
struct Target<Id> {
    id: Id,
    /// The op and the other terms, if the pattern matched only part of a sum or product.
    others: Option<(Name, Vec<Id>)>,
}

/// An attribute to compare with an expression once all names are bound.
struct Deferred<'a> {
    scope: Scope,
    expr: &'a Expr,
    found: Option<Attr>,
    rank: Option<i64>,
}

struct Matcher<'a, S: Subject> {
    context: Context<'a>,
    subject: &'a S,
    rule: &'a Rule,
    bindings: Vec<(Var, Bound<S::Id>)>,
    deferred: Vec<Deferred<'a>>,
    /// The first result of each matched node.
    matched: Vec<S::Id>,
    /// Those nodes, if the referee is to see them.
    refereed: Vec<Definition<S::Id>>,
    targets: Vec<Target<S::Id>>,
    best_miss: Option<Miss>,
    steps: usize,
    purpose: Purpose,
    /// The mismatch that this path has let pass.
    pardoned: Option<(Site, Reason)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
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
    let site = matcher.site(rule.item.roots[0].span);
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
        let referee = context.referee.filter(|referee| referee.watches(context.library, rule));
        Matcher {
            context: Context { referee, ..context },
            subject,
            rule,
            bindings: vec![],
            deferred: vec![],
            matched: vec![],
            refereed: vec![],
            targets: vec![],
            best_miss: None,
            steps: 0,
            purpose,
            pardoned: None,
        }
    }

    fn site(&self, span: Span) -> Site {
        Site { item: self.rule.key, span }
    }

    /// Hands the replacement for a whole match to `accept`, or records why there is none.
    fn offer(&mut self, accept: &mut dyn FnMut(Patch<S::Id>) -> Result<bool, Reason>) -> bool {
        let replacement = self.site(self.rule.item.replacement.span);
        let accepted = self.patch().and_then(|mut patch| {
            if let Some(referee) = self.context.referee.filter(|_| !patch.roots.is_empty()) {
                review(referee, (self.context.library, self.rule), self.subject, &self.refereed, &mut patch);
            }
            accept(patch).map_err(|reason| (replacement, reason))
        });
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
        let bindings = self.bindings.len();
        let deferred = self.deferred.len();
        let matched = self.matched.len();
        let targets = self.targets.len();
        let had_pardoned = self.pardoned.is_some();
        let done = step(self);
        self.pardoned.take_if(|_| !had_pardoned);
        self.bindings.truncate(bindings);
        self.deferred.truncate(deferred);
        self.matched.truncate(matched);
        self.refereed.truncate(matched);
        self.targets.truncate(targets);
        done
    }

    fn record(&mut self, node: &Definition<S::Id>) {
        self.matched.push(node.results[0]);
        self.refereed.extend(self.context.referee.map(|_| node.clone()));
    }

    fn bound(&self, var: Var) -> Option<&Bound<S::Id>> {
        let (_, bound) = self.bindings.iter().rfind(|(other, _)| *other == var)?;
        (*bound != Bound::Free).then_some(bound)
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
                let results = this.matched_results(id).into_iter().flatten().map(Bound::Tensor).collect();
                this.undoing(|this| this.bind(*var, Bound::List(results)) && next(this))
            }),
            Pattern::Bind(var, inner) => self.undoing(|this| match this.bind(*var, Bound::Tensor(id)) {
                true => this.pattern(inner, id, next),
                false => this.miss(this.site(this.rule.item.name.span), || Reason::Unequal(var.name)),
            }),
            Pattern::Number(number, site) => self.undoing(|this| this.has_number(number, *site, id) && next(this)),
            Pattern::Elements(items, site) => self.undoing(|this| this.has_elements(items, *site, id) && next(this)),
            Pattern::Typed(inner, ty) => self.undoing(|this| this.has_type(ty, id) && this.pattern(inner, id, next)),
            Pattern::Op(op) => self.op(op, id, next),
            Pattern::Terms(op, terms, site) => self.terms(*op, terms, *site, id, false, &mut |this, _| next(this)),
            Pattern::Alternatives(choices) => choices.iter().any(|choice| self.pattern(choice, id, next)),
        }
    }

    /// All the results of the node that this path has matched for `id`.
    fn matched_results(&self, id: S::Id) -> Option<Vec<S::Id>> {
        let nodes = self.subject.definitions(id, &|_| true);
        nodes.into_iter().map(|node| node.results).find(|results| self.matched.contains(&results[0]))
    }

    fn has_number(&mut self, number: &Number, site: Site, id: S::Id) -> bool {
        let info = self.subject.info(id);
        let reason = || Reason::Number(Some(number.clone()), info.clone().into());
        match info.splat() {
            Some(scalar) if is_number(&scalar, number, self.rule.item.numerics == Numerics::Exact) => true,
            _ if info.constant => self.pardon(site, reason),
            _ => self.miss(site, reason),
        }
    }

    fn has_elements(&mut self, elements: &'a Meta, site: Site, id: S::Id) -> bool {
        let info = self.subject.info(id);
        let reason = || Reason::Number(None, info.clone().into());
        match info.dims().map(Attr::ints) {
            Some(found) => self.meta(elements, Some(&found), None) || self.pardon(site, reason),
            None => self.miss(site, reason),
        }
    }

    fn has_type(&mut self, pattern: &'a TypePattern, id: S::Id) -> bool {
        let info = self.subject.info(id);
        if pattern.constant && !info.constant {
            return self.pardon(pattern.site, || Reason::NotConstant);
        }
        let fits = info.ty.as_tensor().is_some_and(|ty| {
            let sizes = || Attr::ints(ty.shape.iter().cloned());
            pattern.class.contains(ty.dtype)
                && self.meta(&pattern.dtype, Some(&Attr::DType(ty.dtype)), None)
                && pattern.shape.as_ref().is_none_or(|shape| self.meta(shape, Some(&sizes()), None))
        });
        fits || self.pardon(pattern.site, || Reason::Type(info.ty.clone()))
    }

    fn op(&mut self, pattern: &'a OpPattern, id: S::Id, next: Next<'_, 'a, S>) -> bool {
        let library = self.context.library;
        let wanted = |op: Name| match &pattern.ops {
            Ops::Listed(ops) => ops.contains(&op),
            Ops::WithTrait(name) => library.op_is(op, *name),
        };
        let mut nodes = self.subject.definitions(id, &wanted);
        if nodes.is_empty() && self.rule.may_retype() && self.subject.may_retype() {
            nodes.extend(self.subject.blocked(id, &wanted));
        }
        if nodes.is_empty() {
            let subject = self.subject;
            return self.miss(pattern.site, || Reason::Op(subject.op(id)));
        }
        // An effect or a region may be touched only by a rule that names its op.
        let is_named = matches!(pattern.ops, Ops::Listed(_));
        let mut nodes = nodes.iter().filter(|node| is_named || !(node.instance.effect || node.has_regions()));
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
        self.record(node);
        let Some((_, declared)) = self.context.library.op(node.op) else { return false };
        if !self.settings(pattern, declared, node) {
            return false;
        }
        // An operand taken by value that the pattern does not list has been judged as a setting, if its value is known.
        let is_setting = |position: usize| declared.operand_at(position).is_some_and(|param| param.by_value);
        let listed = |position: usize| pattern.lists(position) || !is_setting(position) || node.instance.is_blocked();
        let operands: Vec<_> =
            node.operands.iter().enumerate().map(|(position, id)| id.filter(|_| listed(position))).collect();
        if self.operands(&pattern.operands, &operands, pattern.site, next) {
            return true;
        }
        // A lone run takes the operands in any order, so swapping them could find nothing new.
        let may_swap = declared.has_trait(Trait::Commutative) && !matches!(pattern.operands[..], [Operand::Run { .. }]);
        let [a, b] = operands[..] else { return false };
        may_swap && a != b && self.operands(&pattern.operands, &[b, a], pattern.site, next)
    }
}

fn is_number(scalar: &Tensor, number: &Number, exact: bool) -> bool {
    let dtype = scalar.dtype();
    let Some(found) = value_of(scalar) else { return false };
    let wanted = match number {
        Number::Near { value, unit } => return (found - value).abs() <= unit.max(value.abs() * dtype.epsilon()),
        Number::Exactly(Attr::Bool(wanted)) => return dtype == DType::Bool && (found != 0.0) == *wanted,
        Number::Exactly(Attr::Int(wanted)) if dtype.is_int() => {
            let Ok(bits) = scalar.to_i64s() else { return false };
            return Some(bits[0]) == wanted.as_int() && (bits[0] < 0) == (found < 0.0);
        }
        Number::Exactly(wanted) => rounded(wanted.as_number().unwrap_or(f64::NAN), dtype),
    };
    dtype != DType::Bool && found == wanted && (!exact || found.is_sign_negative() == wanted.is_sign_negative())
}

fn value_of(scalar: &Tensor) -> Option<f64> {
    if scalar.dtype() == DType::String { None } else { Some(scalar.to_f64s().ok()?[0]) }
}

/// A literal is rounded as it would be in a replacement, unless that loses it altogether.
fn rounded(literal: f64, dtype: DType) -> f64 {
    let narrow = if dtype.is_float() { Tensor::scalar(literal).cast(dtype).ok() } else { None };
    narrow.as_ref().and_then(value_of).filter(|value| value.is_normal()).unwrap_or(literal)
}
