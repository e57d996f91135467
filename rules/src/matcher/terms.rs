//! Matching a sum or product in any order and grouping.
//!
//! A pool starts as the operands of the top node. Each term takes one value from it, opening nested nodes of the
//! same op on the way down and returning their other operands to the pool.

use rulec_dsl::pattern::{Pattern, Site};
use rulec_ir::Name;

use super::{Bound, Matcher};
use crate::miss::Reason;
use crate::subject::Subject;

/// The most terms that one sum or product is opened into.
const MAX_TERMS: usize = 10;

/// Takes the values that no term matched.
type Finish<'n, 'a, S> = &'n mut dyn FnMut(&mut Matcher<'a, S>, &[<S as Subject>::Id]) -> bool;

#[derive(Clone, Copy)]
struct Chain<'a> {
    op: Name,
    terms: &'a [Pattern],
    /// Whether values may be left over.
    partial: bool,
    opened: usize,
}

impl<'a, S: Subject> Matcher<'a, S> {
    pub(super) fn terms(
        &mut self,
        op: Name,
        terms: &'a [Pattern],
        site: Site,
        id: S::Id,
        partial: bool,
        finish: Finish<'_, 'a, S>,
    ) -> bool {
        let nodes = self.subject.definitions(id, &|found| found == op);
        if nodes.is_empty() {
            let subject = self.subject;
            return self.miss(site, || Reason::Op(subject.op(id)));
        }
        nodes.iter().any(|node| {
            self.undoing(|this| {
                this.record(node);
                let pool: Vec<S::Id> = node.operands.iter().flatten().copied().collect();
                this.assign(Chain { op, terms, partial, opened: 2 }, &pool, finish)
            })
        })
    }

    fn assign(&mut self, chain: Chain<'a>, pool: &[S::Id], finish: Finish<'_, 'a, S>) -> bool {
        match chain.terms {
            [] => (pool.is_empty() || chain.partial) && finish(self, pool),
            [last] if pool.len() > 1 && !chain.partial => {
                let mut rest = pool.to_vec();
                rest.sort();
                self.undoing(|this| this.absorb(last, &Bound::Terms(chain.op, rest)) && finish(this, &[]))
            }
            _ => (0..pool.len()).any(|at| self.take(chain, pool[at], &[&pool[..at], &pool[at + 1..]].concat(), finish)),
        }
    }

    /// Gives the next term `id`, or something inside it.
    fn take(&mut self, chain: Chain<'a>, id: S::Id, others: &[S::Id], finish: Finish<'_, 'a, S>) -> bool {
        let later = Chain { terms: &chain.terms[1..], ..chain };
        if self.pattern(&chain.terms[0], id, &mut |this| this.assign(later, others, finish)) {
            return true;
        }
        if chain.opened == MAX_TERMS {
            return false;
        }
        let deeper = Chain { opened: chain.opened + 1, ..chain };
        self.subject.definitions(id, &|found| found == chain.op).iter().any(|node| {
            let [Some(a), Some(b)] = node.operands[..] else { return false };
            self.undoing(|this| {
                this.record(node);
                this.take(deeper, a, &[others, &[b]].concat(), finish)
                    || this.take(deeper, b, &[others, &[a]].concat(), finish)
            })
        })
    }

    /// Lets a plain name stand for several terms.
    fn absorb(&mut self, pattern: &Pattern, terms: &Bound<S::Id>) -> bool {
        match pattern {
            Pattern::Any => true,
            Pattern::Bind(var, inner) => self.bind(*var, terms.clone()) && self.absorb(inner, terms),
            _ => false,
        }
    }
}
