//! One node: its op, operands and settings.

use std::rc::Rc;
use std::sync::Arc;

use rulec_dsl::ast::{Arity, OpItem, Param};
use rulec_dsl::pattern::{Each, Meta, Number, OpPattern, Operand, Ops, Pattern, Results};
use rulec_dsl::{Form, Instance, Kind, Setting};
use rulec_ir::{Attr, Attrs, DType, Name, Node, NodeId, Tensor, Type, Value};

use super::call::Call;
use super::family::{Declared, Family};
use super::want::Want;
use super::{Aim, BOUND, Bound, Generator, LimitKind};
use crate::general::is_pointwise;

/// How many times more elements a result may have than an operand. Larger ones would only slow the search down.
const MAX_GROWTH: usize = 4;

/// What stands at one position among the operands.
#[derive(Clone, Copy)]
enum Slot<'a> {
    Empty,
    One(&'a Pattern),
    Item(&'a Each, usize),
    Results(&'a Pattern),
}

fn tensor_of(attr: &Attr) -> Option<Tensor> {
    let (items, shape) =
        attr.as_list().map_or((std::slice::from_ref(attr), vec![]), |items| (items, vec![items.len()]));
    if let Some(whole) = items.iter().map(Attr::as_int).collect::<Option<Vec<_>>>() {
        return Some(Tensor::new(shape, whole));
    }
    if let Attr::Bool(flag) = attr {
        return Tensor::scalar(u8::from(*flag)).cast(DType::Bool).ok();
    }
    let float = |item: &Attr| item.as_number().map(|value| value as f32);
    Some(Tensor::new(shape, items.iter().map(float).collect::<Option<Vec<_>>>()?))
}

impl<'a> Generator<'a> {
    pub(super) fn add(&mut self, node: Node) -> Option<(NodeId, Arc<Instance>)> {
        let (id, instance) = self.builder.add(node).ok()?;
        let most = MAX_GROWTH * self.walk.aim.most_elements();
        let size = |ty: &Type| Tensor::count(&ty.as_tensor()?.fixed_shape()?);
        if instance.is_blocked() || instance.results.iter().any(|info| size(&info.ty).is_none_or(|n| n > most)) {
            self.is_too_large |= !instance.is_blocked();
            // Nothing is known of such a node, so a full walk may not pass over it.
            self.unbounded().filter(|()| !instance.is_blocked())?;
            instance.results.iter().all(|info| size(&info.ty).is_none_or(|n| n <= most)).then_some(())?;
        }
        let too_deep = instance.results.iter().any(|info| info.ty.dims().len() > self.walk.rank);
        (!(too_deep && self.choices.exhausts())).then_some((id, instance))
    }

    fn choose_op(&mut self, pattern: &OpPattern) -> Option<Name> {
        if let Some(Bound::Op(op)) = pattern.op_variable.and_then(|var| self.names.get(&var)) {
            return Some(*op);
        }
        let ops = match &pattern.ops {
            Ops::Listed(ops) => ops,
            Ops::WithTrait(_) if self.walk.op.is_some() => self.walk.op.as_slice(),
            Ops::WithTrait(name) => self.problem.library.ops_with(*name),
        };
        let op = ops[self.choices.below("op", ops.len())?];
        self.names.extend(pattern.op_variable.map(|var| (var, Bound::Op(op))));
        Some(op)
    }

    fn slots(&mut self, pattern: &'a OpPattern, op: &OpItem) -> Option<Vec<Slot<'a>>> {
        let variadic = op.operands.last().is_some_and(|param| param.arity == Arity::Variadic);
        let required = op.operands.iter().filter(|param| param.is_required()).count();
        let is_run = |operand: &&Operand| matches!(operand, Operand::Run { .. });
        let mut slots = vec![];
        for (at, operand) in pattern.operands.iter().enumerate() {
            match operand {
                Operand::One(inner) => {
                    let optional = op.operand_at(slots.len()).is_some_and(|param| param.arity == Arity::Optional);
                    let absent = *inner == Pattern::Any && optional && self.choices.flag("absent", 30);
                    slots.push(if absent { Slot::Empty } else { Slot::One(inner) });
                }
                Operand::Optional(inner) if self.choices.flag("present", 55) => slots.push(Slot::One(inner)),
                Operand::Optional(_) | Operand::Unmentioned => slots.push(Slot::Empty),
                Operand::Results(inner) => slots.push(Slot::Results(inner)),
                Operand::Run { each, least } => {
                    let later = &pattern.operands[at + 1..];
                    let runs = later.iter().filter(is_run).count();
                    let others = slots.len() + later.len() - runs;
                    let count = if variadic {
                        let most = self.walk.run;
                        self.note_limit(LimitKind::Runs, || format!("runs of up to {most} operands in all"));
                        let room = if self.choices.exhausts() { most.saturating_sub(self.run_items) } else { most };
                        let usual = (0..=room).zip([4, 5, 4].into_iter().chain(std::iter::repeat(1))).skip(*least);
                        // Where there are several runs, one long one is enough.
                        let is_long = self.run_items < 4 && (runs == 0 || self.choices.sometimes("long run", 50));
                        let aimed = if is_long { self.aimed_count("run", *least) } else { None };
                        let count = aimed.or_else(|| self.choices.weighted("run", usual))?;
                        self.run_items += count;
                        count
                    } else {
                        let needed = if runs == 0 { required.saturating_sub(others) } else { 0 };
                        self.choices.any("run", needed.max(*least)..=op.operands.len().checked_sub(others)?)?
                    };
                    slots.extend((0..count).map(|row| Slot::Item(each, row)));
                }
            }
        }
        Some(slots)
    }

    pub(super) fn node(&mut self, pattern: &'a OpPattern, want: &Want) -> Option<Value> {
        let name = self.choose_op(pattern)?;
        let (key, op) = self.problem.library.op(name)?;
        let names_sizes = |(name, _): &(Name, Meta)| op.operand(*name).is_some();
        if self.walk.pointwise
            && (!is_pointwise(self.problem.library, name) || pattern.settings.iter().any(names_sizes))
        {
            self.unbounded()?;
        }
        let slots = self.slots(pattern, op)?;
        let read = || Rc::new(Declared::of(self.problem.library, key, op));
        let declared = self.problem.declared.borrow_mut().entry(key).or_insert_with(read).clone();
        let mut call = Call {
            key,
            op,
            declared,
            pattern,
            operands: vec![],
            captures: vec![],
            settings: Attrs::default(),
            given: vec![],
        };
        let rest = match pattern.rest.flatten().and_then(|var| self.names.get(&var)) {
            Some(Bound::Attrs(rest)) => Some(rest.clone()),
            _ => None,
        };
        call.settings = rest.clone().unwrap_or_default();
        for (name, meta) in &pattern.settings {
            self.settled(meta).into_iter().for_each(|value| call.settings.set(*name, value));
        }
        let open = pattern.rest.is_some() && rest.is_none();
        // The shapes of later operands depend on settings such as `axis`, and those on the first operand.
        let early = |param: &&Param| !param.by_value && matches!(Kind::of(param), Kind::Axis | Kind::Int);
        let mut valued = vec![];
        for (at, slot) in slots.iter().enumerate() {
            let position = call.operands.len();
            let param = op.operand_at(position)?;
            if param.by_value {
                valued.push((position, param, *slot));
                call.operands.push(None);
            } else {
                let wanted = self.at(("hint", at), |this| this.operand_want(&call, position, want))?;
                call.operands.extend(self.at(at, |this| this.operands(*slot, &wanted))?);
            }
            if at == 0
                && self.choices.exhausts()
                && op.operands[1..].iter().all(|param| param.by_value)
                && let Some(id) = self.twin(&call).filter(|_| self.choices.flag("same node", 80))
            {
                return self.result(id, pattern);
            }
            for param in op.valued_params().filter(early).filter(|_| at == 0) {
                self.named_setting(&mut call, pattern, param, open, want)?;
            }
        }
        for (position, param, slot) in valued {
            call.operands[position] =
                self.at(param.name.name, |this| this.listed_setting(&mut call, param, slot, want))?;
        }
        for param in op.valued_params().filter(|param| slots.is_empty() || !early(param)) {
            if op
                .operand(param.name.name)
                .is_none_or(|(position, _)| position >= slots.len() || !pattern.lists(position))
            {
                self.named_setting(&mut call, pattern, param, open, want)?;
            }
        }
        let id = self.finish(call, pattern)?;
        self.result(id, pattern)
    }

    /// An earlier node of which `call` could take another result, as siblings are meant to.
    fn twin(&self, call: &Call) -> Option<NodeId> {
        let (name, mut nodes) =
            (call.key.op_name(), self.builder.graph.iter().filter(|_| call.op.has_variadic_results()));
        nodes.find(|(_, node)| node.op == name && node.operands.first() == call.operands.first()).map(|(id, _)| id)
    }

    fn result(&mut self, id: NodeId, pattern: &OpPattern) -> Option<Value> {
        let count = self.builder.graph[id].results.len();
        let Results::One(index) = &pattern.results else { return Some(id.result(0)) };
        let position = match self.settled(index) {
            Some(index) => index.as_int()?.checked_rem_euclid(count as i64)? as usize,
            None => {
                (self.row + self.choices.weighted("result", (0..count).zip([6].into_iter().chain([1; 16])))?) % count
            }
        };
        self.unify(index, &Attr::int(position as i64));
        Some(id.result(position))
    }

    fn operands(&mut self, slot: Slot<'a>, want: &Want) -> Option<Vec<Option<Value>>> {
        Some(match slot {
            Slot::Empty => vec![None],
            Slot::One(pattern) => vec![Some(self.pattern(pattern, want)?)],
            Slot::Item(each, row) => vec![Some(self.item(each, row, want)?)],
            Slot::Results(pattern) => {
                let first = self.pattern(pattern, want)?;
                self.builder.graph.results(first.node).into_iter().map(Some).collect()
            }
        })
    }

    /// Draws a setting that the pattern names, or that its `..` leaves `open`.
    fn named_setting(
        &mut self,
        call: &mut Call,
        pattern: &OpPattern,
        param: &Param,
        open: bool,
        want: &Want,
    ) -> Option<()> {
        let name = param.name.name;
        let meta = pattern.settings.iter().find(|(own, _)| *own == name).map(|(_, meta)| meta);
        if call.settings.get(&name).is_some() || meta == Some(&Meta::Absent) || (meta.is_none() && !open) {
            return Some(());
        }
        // An operand may have given the name its value, which a draw would seldom meet again.
        if let Some(value) = meta.filter(|meta| matches!(meta, Meta::Name(_))).and_then(|meta| self.settled(meta)) {
            call.settings.set(name, value);
            return Some(());
        }
        // The sizes of its parts say how many there are.
        let splits = call.is(Family::Splitting);
        if splits && Kind::of(param) == Kind::Int && meta.is_none() {
            return Some(());
        }
        if self.choices.exhausts() && !param.is_required() && self.is_left_at_default(call, param, meta) {
            return Some(());
        }
        self.at(name, |this| {
            if Kind::of(param) == Kind::Graph {
                let (region, captured) = this.region(call)?;
                call.settings.set(name, region);
                call.captures.push((name, captured));
                return Some(());
            }
            // A default among the options that follow needs no turn of its own.
            let covered = this.choices.exhausts() && param.default.is_some() && this.covers_default(call, param);
            let needed = param.is_required()
                || covered
                || splits && param.by_value
                || call.is(Family::Contracting) && Kind::of(param) == Kind::Ints
                || matches!(meta, Some(Meta::List(..)));
            let is_aimed_at = this.walk.aim == Aim::Modes && Kind::of(param) == Kind::Str;
            if needed || is_aimed_at || this.choices.flag("given", if meta.is_some() { 85 } else { 30 }) {
                let value = this.setting(call, param, meta.unwrap_or(&Meta::Any), want)?;
                call.settings.set(name, value);
                call.given.extend((!needed).then_some(name));
            }
            Some(())
        })
    }

    /// An operand that the op takes by value, and that the pattern gives by position.
    fn listed_setting(&mut self, call: &mut Call, param: &Param, slot: Slot<'a>, want: &Want) -> Option<Option<Value>> {
        let pattern = match slot {
            Slot::Empty => return Some(None),
            Slot::One(pattern) | Slot::Results(pattern) => pattern,
            Slot::Item(each, _) => &each.pattern,
        };
        let mut names = vec![];
        let mut inner = pattern;
        while let Pattern::Bind(_, next) | Pattern::Typed(next, _) = inner {
            names.extend(if let Pattern::Bind(var, _) = inner { Some(*var) } else { None });
            inner = next;
        }
        if self.walk.pointwise {
            self.unbounded()?;
        }
        let is_bound = names.iter().any(|var| matches!(self.names.get(var), Some(Bound::Tensor(_))));
        let value = match inner {
            Pattern::Any if !is_bound => self.setting(call, param, &Meta::Any, want)?,
            Pattern::Elements(meta, _) => {
                let value = self.settled(meta).or_else(|| self.setting(call, param, meta, want))?;
                self.unify(meta, &value);
                value
            }
            Pattern::Number(Number::Exactly(number), _)
                if self.choices.exhausts() && call.is(Family::Padding) && param.name.name == "pads" =>
            {
                Attr::List(vec![number.clone(); 2 * self.choices.any("count", 1..=self.walk.rank)?].into())
            }
            Pattern::Number(Number::Exactly(number), _) => {
                self.unbounded()?;
                match self.setting(call, param, &Meta::Any, want)? {
                    Attr::List(items) => Attr::List(vec![number.clone(); items.len()].into()),
                    _ => number.clone(),
                }
            }
            _ => {
                self.unbounded()?;
                let mut sizes = Want::any();
                sizes.keep(|dtype| dtype == DType::I64);
                return self.pattern(pattern, &sizes).map(Some);
            }
        };
        call.settings.set(param.name.name, value.clone());
        let sizes: Option<Vec<usize>> =
            value.as_list().and_then(|items| items.iter().map(|item| item.as_dim()?.as_usize()).collect());
        let operand = match sizes.filter(|_| self.theme.symbols != 0 && Kind::of(param) == Kind::Dims) {
            Some(sizes) if self.choices.flag("computed", 75) => self.computed_sizes(&sizes)?,
            _ => self.builder.graph.add_constant(tensor_of(&value)?),
        };
        if !matches!(slot, Slot::Item(..)) {
            self.names.extend(names.into_iter().map(|var| (var, Bound::Tensor(operand))));
        }
        Some(Some(operand))
    }

    /// Whether another path of a full walk gives a node that means the same, and that the rule cannot tell from this.
    fn is_repeat(&self, id: NodeId, instance: &Instance, call: &Call, twin: Option<NodeId>) -> bool {
        let (graph, Call { pattern, given, .. }) = (&self.builder.graph, call);
        let typed = |node: &Node| self.problem.library.instance_of(graph, node).ok();
        let is_spelled_default = |setting: &Setting| setting.is_default && given.contains(&setting.name);
        let is_idle_flag = |setting: &Setting| {
            let is_unseen = pattern.settings.iter().any(|(name, meta)| *name == setting.name && *meta == Meta::Any);
            !setting.is_default && is_unseen && call.is_flag(setting.name) && {
                let mut plain = graph[id].clone();
                plain.attrs.remove(&setting.name);
                typed(&plain).is_some_and(|plain| matches!(plain.form, Form::Body(_)) && plain.form == instance.form)
            }
        };
        instance.settings.iter().any(|setting| is_spelled_default(setting) || is_idle_flag(setting))
            || twin.and_then(|twin| typed(&graph[twin])).is_some_and(|twin| twin.settings == instance.settings)
    }

    /// Adds the node, and binds the names of its settings as the matcher will see them.
    fn finish(&mut self, mut call: Call, pattern: &OpPattern) -> Option<NodeId> {
        let name = call.key.op_name();
        let even = call.is(Family::Splitting)
            && call
                .op
                .valued_params()
                .all(|own| Kind::of(own) == Kind::Axis || call.settings.get(&own.name.name).is_none());
        let twin = self.twin(&call);
        if let Some(id) = twin.filter(|_| self.choices.sometimes("same node", 80)) {
            return Some(id);
        }
        if twin.is_some() && call.op.operands[1..].iter().any(|param| !param.by_value) && self.choices.exhausts() {
            self.unbounded()?;
        }
        for (position, param) in call.op.operands.iter().enumerate().filter(|(_, param)| param.by_value) {
            let Some(value) = call.settings.remove(&param.name.name) else { continue };
            call.operands.resize(call.operands.len().max(position + 1), None);
            if call.operands[position].is_none() {
                call.operands[position] = Some(self.builder.graph.add_constant(tensor_of(&value)?));
            }
        }
        let index = if let Results::One(index) = &pattern.results { self.settled(index) } else { None };
        let count = match index.and_then(|index| index.as_int()) {
            _ if even => self
                .unbounded()
                .and_then(|()| self.aimed_count("parts", 1).or_else(|| self.choices.any("parts", 1..=BOUND)))?,
            _ if call.op.has_variadic_results() => 0,
            Some(0) => 0,
            _ => call.op.results.len(),
        };
        let (settings, operands) = (std::mem::take(&mut call.settings), std::mem::take(&mut call.operands));
        call.captures.sort();
        let node = Node::new(name, settings, operands, vec![Type::Unknown.into(); count]);
        let (id, instance) =
            self.add(Node { captures: call.captures.iter().map(|(_, value)| *value).collect(), ..node })?;
        self.check_idle(id, &instance)?;
        if self.choices.exhausts() && self.is_repeat(id, &instance, &call, twin) {
            return None;
        }
        let mut rest = Attrs::default();
        for setting in &instance.settings {
            let Some(value) = &setting.value else { continue };
            match pattern.settings.iter().find(|(name, _)| *name == setting.name) {
                Some((_, meta)) => _ = self.unify(meta, value),
                None if setting.is_default
                    || call.op.operand(setting.name).is_some_and(|(at, _)| pattern.lists(at)) => {}
                None => rest.set(setting.name, value.clone()),
            }
        }
        self.names.extend(pattern.rest.flatten().map(|var| (var, Bound::Attrs(rest))));
        Some(id)
    }
}
