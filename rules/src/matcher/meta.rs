//! Matching attributes, dtypes and shapes.

use rulec_dsl::ast::OpItem;
use rulec_dsl::pattern::{Meta, OpPattern};
use rulec_ir::{Attr, Attrs};

use super::{Bound, Deferred, Matcher};
use crate::miss::Reason;
use crate::subject::{Definition, Subject};

/// Whether a setting equals what a pattern writes. `rank` is given for axes, which a pattern may count from the end.
pub(super) fn same_setting(found: &Attr, written: &Attr, rank: Option<i64>) -> bool {
    match (found, written, rank) {
        (Attr::List(found), Attr::List(written), _) => {
            found.len() == written.len() && found.iter().zip(&written[..]).all(|(a, b)| same_setting(a, b, rank))
        }
        (Attr::Int(_), Attr::Int(_), Some(rank)) if let Some(axis @ ..0) = written.as_int() => {
            found.as_int() == axis.checked_add(rank)
        }
        (Attr::Int(_), Attr::Bool(flag), _) => found.as_int() == Some((*flag).into()),
        (Attr::Float(bits), _, _) => written
            .as_number()
            .is_some_and(|number| [number, f64::from(number as f32)].contains(&f64::from_bits(*bits))),
        _ => found == written,
    }
}

impl<'a, S: Subject> Matcher<'a, S> {
    /// These patterns match in at most one way, so they need no continuation.
    pub(super) fn meta(&mut self, pattern: &'a Meta, found: Option<&Attr>, rank: Option<i64>) -> bool {
        match (pattern, found) {
            (Meta::Any, _) | (Meta::Absent, None) => true,
            (Meta::Name(var), _) => self.bind(*var, found.cloned().map_or(Bound::Absent, Bound::Attr)),
            (Meta::Both(a, b), _) => self.meta(a, found, rank) && self.meta(b, found, rank),
            (Meta::Computed(scope, expr), _) => {
                self.deferred.push(Deferred { scope: *scope, expr, found: found.cloned(), rank });
                true
            }
            (Meta::Literal(written), Some(found)) => same_setting(found, written, rank),
            (Meta::Near { value, unit }, Some(found)) => found
                .as_float()
                .is_some_and(|found| (found - value).abs() <= unit.max(value.abs() * f64::from(f32::EPSILON))),
            (Meta::List(patterns, None), Some(Attr::List(items))) => self.each_meta(patterns, items, rank),
            (Meta::List(patterns, Some(run)), Some(Attr::List(items))) if items.len() + 1 >= patterns.len() => {
                let end = items.len() + run + 1 - patterns.len();
                self.each_meta(&patterns[..*run], &items[..*run], rank)
                    && self.meta(&patterns[*run], Some(&Attr::List(items[*run..end].into())), rank)
                    && self.each_meta(&patterns[run + 1..], &items[end..], rank)
            }
            _ => false,
        }
    }

    fn each_meta(&mut self, patterns: &'a [Meta], items: &[Attr], rank: Option<i64>) -> bool {
        patterns.len() == items.len()
            && patterns.iter().zip(items).all(|(pattern, item)| self.meta(pattern, Some(item), rank))
    }

    /// A setting must match its pattern, go to `..rest`, or have its default.
    pub(super) fn settings(&mut self, pattern: &'a OpPattern, declared: &OpItem, node: &Definition<S::Id>) -> bool {
        if let Some((name, _)) = pattern.settings.iter().find(|(name, _)| node.instance.setting(*name).is_none()) {
            return self.miss(pattern.site, || Reason::Setting(*name, None));
        }
        let mut rest = Attrs::default();
        for setting in &node.instance.settings {
            let by_position = declared.operand(setting.name).is_some_and(|(position, _)| pattern.lists(position));
            let written = pattern.settings.iter().find(|(name, _)| *name == setting.name);
            let fits = match written {
                Some((_, Meta::Name(var))) if let Some(Attr::Region(region)) = &setting.value => {
                    self.bind(*var, Bound::Region(region.clone(), node.captures_of(setting.name)))
                }
                Some((_, meta)) => self.meta(meta, setting.value.as_ref(), setting.rank),
                None if by_position || setting.is_default => true,
                None => {
                    setting.value.iter().for_each(|value| rest.set(setting.name, value.clone()));
                    pattern.rest.is_some()
                }
            };
            let reason = if written.is_some() { Reason::Setting } else { Reason::Unmentioned };
            if !fits && !self.pardon(pattern.site, || reason(setting.name, setting.value.clone())) {
                return false;
            }
        }
        match pattern.rest {
            Some(Some(var)) => {
                self.bind(var, Bound::Attrs(rest)) || self.miss(pattern.site, || Reason::Unequal(var.name))
            }
            _ => true,
        }
    }
}
