//! Rules that an earlier rule of the same `rewrite` pass always forestalls.
//!
//! A rule without conditions is still held back where its replacement has another type, which is how
//! `Cast(x, to = _) => x` works. So a rule shadows another only if it is a copy, or plainly applies to every match.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::wording::{Word, wording};
use crate::ast::{Driver, ExprKind, Ident, Item, Span};
use crate::check::Referent;
use crate::diagnostic::{Code, Problem};
use crate::interp::Var;
use crate::kind::DTypeClass;
use crate::library::{Db, File, ItemId, ItemKey, Library};
use crate::pattern::{Meta, Operand, Ops, Pattern, Root};
use crate::rule::Rule;
use crate::scope::Namespace;
use crate::syntax::ItemKind;
use crate::traits::Trait;

/// A rule that makes a newer op than this may have a fallback after it, for older models.
const COMMON_OPSET: u32 = 13;

#[derive(Debug, PartialEq)]
struct Summary {
    rule: Arc<Rule>,
    /// All that follows its name.
    wording: Vec<Word>,
    always_applies: bool,
}

/// `None` for a rule that has errors or replaces nothing.
#[salsa::tracked]
fn summary<'db>(db: &'db dyn Db, id: ItemId<'db>) -> Option<Summary> {
    let (library, key) = (db.library(), id.key(db));
    let rule = library.rule(key).filter(|_| library.problems(key).is_empty())?;
    let wording = wording(library, key, rule.item.name.span.end..usize::MAX);
    let only_speaks =
        wording.iter().any(|word| matches!(word, Word::Plain(name) if *name == "remark" || *name == "error"));
    (!only_speaks).then(|| Summary { always_applies: always_applies(library, &rule), rule, wording })
}

/// Whether the replacement is made of common ops, and of everything that the pattern matched.
fn always_applies(library: &Library, rule: &Rule) -> bool {
    let ([Root::One(pattern)], []) = (&rule.roots[..], &rule.item.statements[..]) else { return false };
    let replacement = &rule.item.replacement;
    let (matched, written): (Vec<_>, Vec<_>) =
        library.mentions(rule.key).iter().partition(|mention| mention.span.start < replacement.span.start);
    let is_common = |key: ItemKey| {
        let since = |item: &Item| matches!(item, Item::Op(op) if op.since.is_none_or(|since| since <= COMMON_OPSET));
        key.name.starts_with("onnx.") && library.parse(key).is_ok_and(since)
    };
    let mut variables = matched.iter().filter(|mention| matches!(mention.referent, Referent::Local(..)));
    let is_bare = replacement.as_name().is_some();
    !matches!(replacement.kind, ExprKind::If(..) | ExprKind::Block(..))
        && variables.all(|variable| written.iter().any(|mention| mention.referent == variable.referent))
        && written.iter().all(|mention| !matches!(mention.referent, Referent::Item(key) if !is_common(key)))
        && names_everything(pattern, &|op| !is_bare || library.op_is(op, Trait::Elementwise))
}

/// Whether it is made of plain names, and of ops that pass `admits`.
fn names_everything(pattern: &Pattern, admits: &impl Fn(rulec_ir::Name) -> bool) -> bool {
    match pattern {
        Pattern::Bind(_, inner) => **inner == Pattern::Any,
        Pattern::Terms(op, terms, _) => admits(*op) && terms.iter().all(|term| names_everything(term, admits)),
        Pattern::Op(op) => {
            matches!(&op.ops, Ops::Listed(ops) if ops.iter().all(|op| admits(*op)))
                && op.rest != Some(None)
                && op.settings.iter().all(|(_, meta)| matches!(meta, Meta::Name(_)))
                && op.operands.iter().all(|operand| matches!(operand, Operand::One(p) if names_everything(p, admits)))
        }
        _ => false,
    }
}

/// Decides whether one pattern, which [`names_everything`], matches all that another does.
struct Covering {
    /// For each variable of the general pattern so far, the name that the special one has in its place.
    bound: FxHashMap<Var, Option<Var>>,
    /// Whether the replacement suits every dtype. If not, a rule for certain dtypes may be there to fill a gap.
    any_dtype: bool,
}

impl Covering {
    fn bind(&mut self, general: Var, special: Option<Var>) -> bool {
        self.bound.insert(general, special).is_none_or(|earlier| earlier.is_some() && earlier == special)
    }

    fn covers(&mut self, general: &Pattern, special: &Pattern) -> bool {
        match (general, special) {
            (_, Pattern::Typed(inner, ty)) => {
                (self.any_dtype || ty.class == DTypeClass::Any) && self.covers(general, inner)
            }
            (Pattern::Bind(var, _), Pattern::Bind(name, _)) => self.bind(*var, Some(*name)),
            (Pattern::Bind(var, _), _) => self.bind(*var, None),
            (_, Pattern::Bind(_, inner)) => self.covers(general, inner),
            (Pattern::Terms(op, ours, _), Pattern::Terms(other, theirs, _)) => {
                op == other && ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| self.covers(a, b))
            }
            (Pattern::Op(ours), Pattern::Op(theirs)) => {
                let (Ops::Listed(accepted), Ops::Listed(ops)) = (&ours.ops, &theirs.ops) else { return false };
                let is_named = |name| ours.settings.iter().any(|(own, _)| own == name);
                let variables = ours.settings.iter().filter_map(|(_, meta)| match meta {
                    Meta::Name(var) => Some(*var),
                    _ => None,
                });
                ops.iter().all(|op| accepted.contains(op))
                    && ours.results == theirs.results
                    && (ours.rest.is_some()
                        || (theirs.rest.is_none() && theirs.settings.iter().all(|(name, _)| is_named(name))))
                    && variables.chain(ours.rest.flatten()).all(|var| self.bind(var, None))
                    && ours.op_variable.is_none_or(|var| ops.len() == 1 && self.bind(var, None))
                    && ours.operands.len() == theirs.operands.len()
                    && ours.operands.iter().zip(&theirs.operands).all(|pair| match pair {
                        (Operand::One(general), Operand::One(special)) => self.covers(general, special),
                        _ => false,
                    })
            }
            _ => false,
        }
    }
}

fn shadows(earlier: &Summary, later: &Summary) -> bool {
    let (first, second) = (&earlier.rule, &later.rule);
    // Under stricter `--numerics` the earlier rule would be left out.
    if first.key == second.key || first.item.numerics > second.item.numerics {
        return false;
    }
    if earlier.wording == later.wording {
        return first.item.numerics == second.item.numerics;
    }
    let mut covering = Covering { bound: FxHashMap::default(), any_dtype: first.item.replacement.as_name().is_some() };
    earlier.always_applies
        && (first.may_duplicate() || !second.may_duplicate())
        && (first.may_retype() || !second.may_retype())
        && matches!(&second.roots[..], [Root::One(special)] if covering.covers(first.roots[0].pattern(), special))
}

/// A warning for each rule that has a span to put it at, and is shadowed by one before it.
fn shadowed(library: &Library, rules: impl Iterator<Item = (ItemKey, Option<Span>)>) -> Vec<(ItemKey, Problem)> {
    let rules = rules.unique_by(|(key, _)| *key);
    let rules: Vec<_> =
        rules.filter_map(|(key, span)| Some((summary(library, ItemId::new(library, key)).as_ref()?, span))).collect();
    let warning = |(at, &(later, span)): (usize, &(&Summary, Option<Span>))| {
        let span = span?;
        let (earlier, _) = rules[..at].iter().find(|(earlier, _)| shadows(earlier, later))?;
        let message = format!("the rule `{}` is shadowed by `{}`", later.rule.name(), earlier.rule.name());
        let label = format!("`{}` is tried first, and rewrites all that this matches", earlier.rule.name());
        Some((later.rule.key, Problem::new(Code::Shadowed, span, message).label(label)))
    };
    rules.iter().enumerate().filter_map(warning).collect()
}

fn listed<'a>(library: &'a Library, file: File, names: &'a [Ident]) -> impl Iterator<Item = (ItemKey, Span)> + 'a {
    names.iter().filter_map(move |name| Some((library.resolve(file, Namespace::Rule, name.name)?, name.span)))
}

pub fn in_pass(library: &Library, key: ItemKey, item: &Item) -> Vec<Problem> {
    let (inherited, own) = match item {
        Item::Pass { driver: Driver::Rewrite, rules, .. } => (vec![], rules),
        Item::Extend { pass, rules }
            if let Some(pass) = library.resolve(key.file, Namespace::Step, pass.name)
                && let Ok(Item::Pass { driver: Driver::Rewrite, rules: inherited, .. }) = library.parse(pass) =>
        {
            // A rule of this file stands in for the library's of that name.
            let is_kept = |rule: &ItemKey| library.resolve(key.file, Namespace::Rule, rule.name) == Some(*rule);
            (listed(library, pass.file, inherited).map(|(rule, _)| rule).filter(is_kept).collect(), rules)
        }
        _ => return vec![],
    };
    let own = listed(library, key.file, own).map(|(rule, span)| (rule, Some(span)));
    let rules = inherited.into_iter().map(|rule| (rule, None)).chain(own);
    shadowed(library, rules).into_iter().map(|(_, problem)| problem).collect()
}

/// The rules of a user's file that no pass lists form a pass of their own.
pub fn among_unlisted(library: &Library, file: File) -> Vec<(ItemKey, Problem)> {
    if library.is_standard(file) {
        return vec![];
    }
    let mut in_passes = FxHashSet::default();
    let items = library.user_files().iter().flat_map(|&file| library.items(file));
    for key in items.filter(|key| matches!(key.kind, ItemKind::Pass | ItemKind::Extend)) {
        match library.parse(key) {
            Ok(Item::Pass { rules, .. } | Item::Extend { rules, .. }) => {
                in_passes.extend(listed(library, key.file, rules).map(|(rule, _)| rule));
            }
            _ => return vec![],
        }
    }
    let unlisted = library.items(file).filter(|key| key.kind == ItemKind::Rule && !in_passes.contains(key));
    shadowed(library, unlisted.map(|key| (key, library.rule(key).map(|rule| rule.item.name.span))))
}
