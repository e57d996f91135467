//! Settings that a full walk leaves open: it writes a marker, for which the prover puts a variable.

use rulec_dsl::ast::Param;
use rulec_dsl::pattern::Meta;
use rulec_dsl::{Instance, Var};
use rulec_ir::{Attr, DType, Name, NodeId};

use super::call::Call;
use super::family::Family;
use super::want::Want;
use super::{Generator, Problem};
use crate::flow::{Uses, is_handed_back, uses};
use crate::general::{keeps_fill, op_reads_elements};
use crate::prove::Marker;
use crate::values::filled;

/// Every float holds these exactly, and no standard op has them.
const MARKERS: [f64; 8] = [1096.0, 1112.0, 1144.0, 1160.0, 1192.0, 1208.0, 1240.0, 1256.0];

/// The name under which the rule has a setting, if it has one. The outer `None` is for any other pattern.
fn name_in_rule(call: &Call, setting: Name, meta: &Meta) -> Option<Option<Var>> {
    match meta {
        Meta::Any if call.pattern.settings.iter().any(|(own, _)| *own == setting) => Some(None),
        Meta::Any => Some(call.pattern.rest.flatten()),
        Meta::Name(var) => Some(Some(*var)),
        _ => None,
    }
}

impl Generator<'_> {
    fn marker(&mut self, dtype: DType) -> Option<f64> {
        let is_free = |marker: &&f64| self.problem.vocabulary.numbers.iter().all(|own| (own - **marker).abs() > 8.0);
        let Some(&value) = MARKERS.iter().filter(is_free).nth(self.markers.len()) else {
            return self.unbounded().and(None);
        };
        self.markers.push(Marker { value, dtype });
        Some(value)
    }

    pub(super) fn is_on_floats(&self, call: &Call) -> bool {
        call.operands.first().copied().flatten().and_then(|x| self.dtype(x)).is_some_and(DType::is_float)
    }

    /// What is done with a float setting, if it can be left open.
    fn uses_of(&self, call: &Call, setting: Name, meta: &Meta) -> Option<Uses> {
        let (problem, name) = (self.problem, name_in_rule(call, setting, meta)?);
        let follow = || uses(problem.library, problem.rule, call.key, setting, name.map(|var| var.name));
        let uses = problem.uses.borrow_mut().entry((call.key, setting, name)).or_insert_with(follow).clone();
        uses.filter(|uses| name.is_none_or(|var| var.frame == 0 && !uses.derives))
    }

    /// Whether a standard op computes with a float setting, and the rule does nothing but give it to that op again.
    pub(super) fn is_only_handed_back(&self, call: &Call, param: &Param, meta: Option<&Meta>) -> bool {
        let (Problem { library, rule, .. }, setting, meta) =
            (self.problem, param.name.name, meta.unwrap_or(&Meta::Any));
        let is_handed_back = |var: Var| var.frame == 0 && is_handed_back(library, rule, call.key, setting, var.name);
        library.is_standard(call.key.file)
            && self.uses_of(call, setting, meta).is_none()
            && name_in_rule(call, setting, meta).flatten().is_some_and(is_handed_back)
    }

    pub(super) fn open_float(&mut self, call: &Call, param: &Param, meta: &Meta) -> Option<Attr> {
        let (problem, setting) = (self.problem, param.name.name);
        let Some(Uses { literals: mut special, derives }) = self.uses_of(call, setting, meta) else {
            return self.unbounded().and(None);
        };
        if problem.is_exact() && special.contains(&0.0) {
            special.push(-0.0);
        }
        special.sort_by(f64::total_cmp);
        special.dedup_by_key(|value| value.to_bits());
        if !self.is_on_floats(call) {
            self.limit(|| format!("`{setting}` of integers only at its default"));
            return None;
        }
        let value = match self.choices.any("float", special.into_iter().map(Some).chain([None]))? {
            Some(value) => value,
            None => self.marker(DType::F32)?,
        };
        if derives {
            self.idle.push((call.key.op_name(), setting));
        }
        Some(Attr::float(f64::from(value as f32)))
    }

    /// Ends the walk unless each setting from which this node's op computes constants has no part in its results.
    pub(super) fn check_idle(&mut self, id: NodeId, instance: &Instance) -> Option<()> {
        let graph = &self.builder.graph;
        let is_idle = |&(_, setting): &(Name, Name)| {
            let mut other = graph[id].clone();
            other.attrs.set(setting, Attr::float(-MARKERS[0]));
            self.problem.library.instance_of(graph, &other).is_ok_and(|other| other.form == instance.form)
        };
        if self.idle.iter().filter(|(op, _)| *op == graph[id].op).all(is_idle) { Some(()) } else { self.unbounded() }
    }

    pub(super) fn open_tensor(&mut self, call: &Call, meta: &Meta, result: &Want) -> Option<Attr> {
        let (library, name) = (self.problem.library, if let Meta::Name(var) = meta { Some(var.name) } else { None });
        if !call.is(Family::Broadcasting)
            || !library.is_standard(call.key.file)
            || op_reads_elements(library, call.key)
            || !keeps_fill(library, self.problem.rule, name)
        {
            return self.unbounded().and(None);
        }
        self.limit(|| "fills that are floats".into());
        let mut floats = result.clone();
        floats.keep(DType::is_float);
        let dtype = self.choose_dtype(&floats, 0)?;
        Some(Attr::Tensor(filled(dtype, &[1], self.marker(dtype)?)?))
    }
}
