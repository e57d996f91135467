//! Matching a node's operands, which may be optional or come in runs.

use rulec_dsl::pattern::{Each, Operand, Pattern, Site};

use super::{Bound, Matcher, Next};
use crate::miss::Reason;
use crate::subject::Subject;

/// What one tensor bound a run's own variables to.
pub(super) type Row<Id> = Vec<Bound<Id>>;

impl<'a, S: Subject> Matcher<'a, S> {
    pub(super) fn operands(
        &mut self,
        patterns: &'a [Operand],
        ids: &[Option<S::Id>],
        site: Site,
        next: Next<'_, 'a, S>,
    ) -> bool {
        let Some((pattern, later)) = patterns.split_first() else {
            return if ids.iter().all(Option::is_none) { next(self) } else { self.miss(site, || Reason::Operands) };
        };
        let (first, rest) = ids.split_first().map_or((None, ids), |(first, rest)| (*first, rest));
        match (pattern, first) {
            (Operand::One(pattern) | Operand::Optional(pattern), Some(id)) => {
                self.pattern(pattern, id, &mut |this| this.operands(later, rest, site, next))
            }
            (Operand::Optional(pattern), None) => {
                self.undoing(|this| this.absent(pattern) && this.operands(later, rest, site, next))
            }
            (Operand::One(Pattern::Any) | Operand::Unmentioned, None) => self.operands(later, rest, site, next),
            (Operand::Results(pattern), Some(id)) => {
                let nodes = self.subject.definitions(id, &|_| true);
                let in_order =
                    |results: &[S::Id]| ids.iter().copied().take(results.len()).eq(results.iter().copied().map(Some));
                match nodes.iter().find(|node| in_order(&node.results)) {
                    Some(node) => self
                        .pattern(pattern, id, &mut |this| this.operands(later, &ids[node.results.len()..], site, next)),
                    None => self.miss(site, || Reason::Operands),
                }
            }
            (Operand::Run { each, least }, _) => self.undoing(|this| {
                let mut rows = vec![];
                loop {
                    let rest = &ids[rows.len()..];
                    let may_end = rows.len() >= *least && (rest.is_empty() || !later.is_empty());
                    if may_end
                        && this.undoing(|this| this.bind_rows(each, &rows) && this.operands(later, rest, site, next))
                    {
                        return true;
                    }
                    match rest.first().copied().flatten().and_then(|id| this.row(each, id)) {
                        Some(row) => rows.push(row),
                        None => return false,
                    }
                }
            }),
            _ => self.miss(site, || Reason::Operands),
        }
    }

    /// Binds the names of an optional operand that is left out.
    fn absent(&mut self, pattern: &Pattern) -> bool {
        match pattern {
            Pattern::Bind(var, inner) => self.bind(*var, Bound::Absent) && self.absent(inner),
            Pattern::Typed(inner, _) => self.absent(inner),
            _ => true,
        }
    }

    /// Matches one item of a run, in the first way that it can. The shared bindings and matched nodes stay.
    pub(super) fn row(&mut self, each: &'a Each, id: S::Id) -> Option<Row<S::Id>> {
        let mut found = None;
        self.undoing(|this| {
            let marks = (this.bindings.len(), this.matched.len());
            this.bindings.extend(each.own.iter().map(|var| (*var, Bound::Free)));
            this.pattern(&each.pattern, id, &mut |this| {
                let row: Row<S::Id> =
                    each.own.iter().map(|var| this.bound(*var).cloned().unwrap_or(Bound::Absent)).collect();
                let shared: Vec<_> =
                    this.bindings[marks.0..].iter().filter(|(var, _)| !each.own.contains(var)).cloned().collect();
                let refereed = this.refereed.get(marks.1..).unwrap_or_default().to_vec();
                found = Some((row, shared, this.matched[marks.1..].to_vec(), refereed));
                true
            })
        });
        let (row, shared, matched, refereed) = found?;
        self.bindings.extend(shared);
        self.matched.extend(matched);
        self.refereed.extend(refereed);
        Some(row)
    }

    pub(super) fn bind_rows(&mut self, each: &Each, rows: &[Row<S::Id>]) -> bool {
        let mut columns = each.own.iter().enumerate();
        columns.all(|(column, var)| self.bind(*var, Bound::List(rows.iter().map(|row| row[column].clone()).collect())))
    }
}
