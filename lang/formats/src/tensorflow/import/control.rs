//! Branches and loops, functional or spelt out in dataflow, as regions.
//!
//! Both kinds come down to `branch` and `repeat`, which are given a closure that adds one side or one trip. The loop
//! that `dataflow` shows, `i = 0; while i < n: i += 1`, becomes:
//!
//! ```text
//! out = onnx.Loop(_, tf.Less(0, n), 0) with the body
//!     (trip, go, i) { next = tf.Add(i, 1); tf.Less(next, n), next }
//! ```
//!
//! `Loop` tests after a trip, so the condition is added twice: before the loop, and at the end of the body. The body is
//! built first for the types that the state starts with. If a trip changes a size, or writes a variable that is not
//! carried yet, the state is widened and the body is built again, until nothing changes.

use std::rc::Rc;

use indexmap::IndexSet;
use itertools::{Itertools, izip};
use rulec_ir::{Attr, Attrs, Core, DType, Dim, Graph, Node, Tensor, TensorType, Type};

use super::body::Port;
use super::dataflow::{Branch, Loop};
use super::frame::{Frame, Local, VariableId};
use super::importer::{Importer, Item, Program, Scope, Site};
use crate::Result;

/// Adds the side of a branch that runs if the condition has the given value.
type Side<'a, 'g> = &'a mut dyn FnMut(&mut Importer<'g>, bool) -> Result<Vec<Item>>;

/// Adds a part of a loop, for the given state.
type Trip<'a, 'g> = &'a mut dyn FnMut(&mut Importer<'g>, Part, &[Item]) -> Result<Vec<Item>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Condition,
    Body,
}

/// A tensor that a loop hands from trip to trip.
struct Carried {
    initial: Local,
    is_blank: bool,
    /// That of a list, unless a trip changes it.
    element_shape: Option<Local>,
    dtype: Option<DType>,
    /// `None` for a rank or a size that changes.
    shape: Option<Vec<Option<Dim>>>,
}

impl Carried {
    fn new(initial: Local, ty: &Type, item: Item) -> Carried {
        let shape = ty.as_tensor().map(|ty| ty.shape.iter().cloned().map(Some).collect());
        let is_blank = matches!(item, Item::List { is_blank: true, .. });
        Carried { initial, is_blank, element_shape: item.element_shape(), dtype: ty.dtype(), shape }
    }

    fn ty(&self, graph: &mut Graph) -> Type {
        let Some(dtype) = self.dtype else { return Type::Unknown };
        let Some(shape) = &self.shape else { return Type::Unranked(dtype) };
        TensorType::new(dtype, shape.iter().map(|dim| dim.clone().unwrap_or_else(|| graph.fresh_dim()))).into()
    }

    /// Gives up what a trip from `before` to `after` does not keep, and says whether there was any such thing.
    fn widen(&mut self, before: &Type, after: &Type) -> bool {
        let Some(shape) = &mut self.shape else { return false };
        if after.as_tensor().is_none_or(|after| after.rank() != shape.len()) {
            return self.shape.take().is_some();
        }
        let changed = izip!(shape, before.dims(), after.dims()).filter(|(_, before, after)| before != after);
        changed.filter_map(|(dim, ..)| dim.take()).count() > 0
    }
}

/// What a loop carries: the operands at `positions`, and then the variables that it writes.
struct Cargo {
    positions: Vec<usize>,
    written: IndexSet<VariableId>,
    carried: Vec<Carried>,
}

/// The type of a carried tensor before a trip, and after it, and a list's `element_shape` after it.
type Change = (Type, Type, Option<Local>);

impl<'g> Importer<'g> {
    /// Adds the branch or loop that `node` ends, and defines every node that ends it.
    pub fn raise(&mut self, scope: &mut Scope<'g>, site: &Site<'g>, node: usize) -> Result<()> {
        let program = scope.program.clone();
        match (program.flow.branch(node), program.flow.frame(node)) {
            (Some(branch), _) => self.raise_branch(scope, site, branch),
            (_, Some(frame)) => self.raise_loop(scope, site, frame),
            _ => Err(site.fault(program.flow.fault(node))),
        }
    }

    fn raise_branch(&mut self, scope: &mut Scope<'g>, site: &Site<'g>, branch: &Branch) -> Result<()> {
        let (program, condition) = (scope.program.clone(), scope.get(branch.predicate)?);
        let steps = &program.body.steps;
        // A merge's second result is the position of the input that was live.
        let tells_side = |merge: usize| steps[merge].used.contains(&1);
        let results = self.branch(site, condition, &mut |this, holds| {
            let live = branch.merges.iter().map(|&(merge, live)| (merge, if holds { live } else { 1 - live }));
            let ports = live.clone().map(|(merge, at)| steps[merge].inputs[at]).collect_vec();
            let mut items = scope.briefly(|scope| this.run(scope, &ports, &[]))?;
            let positions = live.filter(|(merge, _)| tells_side(*merge)).map(|(_, at)| Tensor::scalar(at as i32));
            items.extend(positions.map(|position| Item::Tensor(this.frames.constant(position))));
            Ok(items)
        })?;
        let mut positions = results[branch.merges.len()..].iter().copied();
        for (&(merge, _), &item) in branch.merges.iter().zip(&results) {
            scope.define(merge, [item].into_iter().chain(tells_side(merge).then(|| positions.next()).flatten()));
        }
        Ok(())
    }

    fn raise_loop(&mut self, scope: &mut Scope<'g>, site: &Site<'g>, frame: &Loop) -> Result<()> {
        let condition = [frame.condition.expect("an exit comes from a switch on the condition")];
        let initial: Vec<Item> = frame.states.iter().map(|state| scope.get(state.enter)).try_collect()?;
        let (next, varies) = (frame.states.iter().map(|state| state.next).collect_vec(), vec![true; initial.len()]);
        let last = self.repeat(site, initial, &varies, &mut |this, part, items| {
            scope.briefly(|scope| {
                for (state, &item) in frame.states.iter().zip(items) {
                    scope.define(state.merge, [item]);
                    state.switches.iter().for_each(|&switch| scope.define(switch, [item, item]));
                }
                this.run(scope, if part == Part::Condition { &condition } else { &next }, &[])
            })
        })?;
        for (state, item) in frame.states.iter().zip(last) {
            state.exits.iter().for_each(|&exit| scope.define(exit, [item]));
        }
        Ok(())
    }

    pub fn functional_loop(
        &mut self,
        site: &Site<'g>,
        condition: &Rc<Program<'g>>,
        trip: &Rc<Program<'g>>,
        initial: Vec<Item>,
    ) -> Result<Vec<Item>> {
        let body = &trip.body;
        if body.results.len() != initial.len() || condition.body.results.len() != 1 {
            return Err(site.fault("its functions do not give one condition and a value for each operand"));
        }
        // What the body only hands on is captured instead, so that a weight is still known to be constant.
        let varies = body.results.iter().enumerate().map(|(at, &port)| body.behind_identities(port) != Port::first(at));
        self.repeat(site, initial, &varies.collect_vec(), &mut |this, part, items| {
            this.call(site, if part == Part::Condition { condition } else { trip }, items)
        })
    }

    /// An index that is out of range picks the last case.
    pub fn case(
        &mut self,
        site: &Site<'g>,
        index: Item,
        cases: &[Rc<Program<'g>>],
        arguments: &[Item],
    ) -> Result<Vec<Item>> {
        let Some(last) = cases.len().checked_sub(1) else { return Err(site.fault("it has no branches")) };
        let index = self.tensor(site, index)?;
        self.bisect(site, index, cases, 0..=last, arguments)
    }

    fn bisect(
        &mut self,
        site: &Site<'g>,
        index: Local,
        cases: &[Rc<Program<'g>>],
        range: std::ops::RangeInclusive<usize>,
        arguments: &[Item],
    ) -> Result<Vec<Item>> {
        let (first, last) = range.into_inner();
        if first == last {
            return self.call(site, &cases[first], arguments);
        }
        let middle = first.midpoint(last);
        let [least, most] = [first, middle].map(|bound| self.frames.constant(Tensor::scalar(bound as i32)));
        let above = self.apply(site, "onnx.LessOrEqual", &[least, index])?;
        let below = self.apply(site, "onnx.LessOrEqual", &[index, most])?;
        let inside = Item::Tensor(self.apply(site, "onnx.And", &[above, below])?);
        self.branch(site, inside, &mut |this, holds| {
            this.bisect(site, index, cases, if holds { first..=middle } else { middle + 1..=last }, arguments)
        })
    }

    fn apply(&mut self, site: &Site, op: &str, operands: &[Local]) -> Result<Local> {
        Ok(self.add(site, op.into(), Attrs::default(), operands, 1)?[0])
    }

    fn truth(&mut self, site: &Site, condition: Item) -> Result<Local> {
        let condition = self.tensor(site, condition)?;
        let is_plain = self.frames.info(condition).ty == TensorType::new(DType::Bool, []).into();
        if is_plain { Ok(condition) } else { self.apply(site, "tf.ToBool", &[condition]) }
    }

    /// Makes `locals` the outputs of the innermost region, and leaves it. A node needs a result, so it never has none.
    fn finish(&mut self, mut locals: Vec<Local>) -> Frame<'g> {
        if locals.is_empty() {
            locals.push(self.frames.constant(Tensor::scalar(0i32)));
        }
        for (index, local) in locals.into_iter().enumerate() {
            let value = self.frames.here(local);
            self.frames.graph().add_output(format!("output_{index}"), value);
        }
        self.frames.pop()
    }

    /// `regions` is in the order of the names.
    fn add_control<const N: usize>(
        &mut self,
        site: &Site,
        op: &str,
        operands: &[Option<Local>],
        regions: [(&str, Frame); N],
    ) -> Result<Vec<Local>> {
        let operands = operands.iter().map(|operand| operand.map(|local| self.frames.here(local))).collect();
        let mut node = Node::new(op.into(), Attrs::default(), operands, vec![]);
        for (name, frame) in regions {
            let (region, captures) = frame.close();
            node.results = vec![Type::Unknown.into(); region.graph.outputs.len() - usize::from(name == "body")];
            node.attrs.set(name, Attr::Region(region));
            node.captures.extend(captures);
        }
        self.add_at(site, self.frames.depth(), node)
    }

    pub fn branch(&mut self, site: &Site, condition: Item, side: Side<'_, 'g>) -> Result<Vec<Item>> {
        let condition = self.truth(site, condition)?;
        if let Some(known) = self.frames.info(condition).tensor() {
            return side(self, known.bytes()[0] != 0);
        }
        let mut open = |holds| {
            self.frames.open();
            side(self, holds).map(|items| (items, self.frames.pop()))
        };
        let ((otherwise, else_frame), (then, then_frame)) = (open(false)?, open(true)?);
        if then.len() != otherwise.len() {
            return Err(site.fault(format!("its branches have {} and {} results", then.len(), otherwise.len())));
        }
        let is_handle = |at: &usize| matches!(then[*at], Item::Handle(_)) && then[*at] == otherwise[*at];
        let computed = (0..then.len()).filter(|at| !is_handle(at)).collect_vec();
        let written = &else_frame.written | &then_frame.written;
        let mut close = |frame, items: &[Item]| {
            self.frames.0.push(frame);
            let items = computed.iter().map(|&at| items[at]).chain(written.iter().copied().map(Item::Handle));
            self.tensors(site, &items.collect_vec()).map(|locals| self.finish(locals))
        };
        let regions = [("else_branch", close(else_frame, &otherwise)?), ("then_branch", close(then_frame, &then)?)];
        let results = self.add_control(site, "onnx.If", &[Some(condition)], regions)?;
        let is_outer = |shape: &Local| shape.depth <= self.frames.depth();
        let shared = |at: usize| then[at].element_shape().filter(|&shape| Some(shape) == otherwise[at].element_shape());
        let places = computed.iter().map(|&at| (at, shared(at).filter(is_outer))).collect_vec();
        self.distribute(site, then, &places, &written, results)
    }

    /// Puts the first results of a branch or loop in `items`, and assigns the others. A place is a position, and
    /// the `element_shape` of a list there.
    fn distribute(
        &mut self,
        site: &Site,
        mut items: Vec<Item>,
        places: &[(usize, Option<Local>)],
        written: &IndexSet<VariableId>,
        results: Vec<Local>,
    ) -> Result<Vec<Item>> {
        places.iter().zip(&results).for_each(|(&(at, shape), &local)| items[at] = Item::of(local, false, shape));
        for (&variable, &local) in written.iter().zip(&results[places.len()..]) {
            self.assign(site, variable, local)?;
        }
        Ok(items)
    }

    /// Builds the body again until the types of its state, and the variables that it writes, are settled.
    fn repeat(&mut self, site: &Site, initial: Vec<Item>, varies: &[bool], trip: Trip<'_, 'g>) -> Result<Vec<Item>> {
        let go = trip(self, Part::Condition, &initial)?[0];
        let go = self.truth(site, go)?;
        let is_carried = |at: &usize| varies[*at] && !matches!(initial[*at], Item::Handle(_));
        let positions = (0..initial.len()).filter(is_carried).collect_vec();
        let carried: Vec<Carried> = positions.iter().map(|&at| self.carry(site, initial[at])).try_collect()?;
        if carried.is_empty() {
            return Err(site.fault("the loop has no state that changes"));
        }
        let mut cargo = Cargo { positions, written: IndexSet::new(), carried };
        let body = loop {
            let (body, changes) = self.build_body(site, &initial, &cargo, trip)?;
            if !self.widen_cargo(site, &mut cargo, &body, &changes)? {
                break body;
            }
        };
        let operands = [None, Some(go)].into_iter().chain(cargo.carried.iter().map(|carried| Some(carried.initial)));
        let results = self.add_control(site, "onnx.Loop", &operands.collect_vec(), [("body", body)])?;
        let places = izip!(cargo.positions, &cargo.carried).map(|(at, list)| (at, list.element_shape)).collect_vec();
        self.distribute(site, initial, &places, &cargo.written, results)
    }

    /// One trip, and then the condition for the next.
    fn build_body(
        &mut self,
        site: &Site,
        initial: &[Item],
        cargo: &Cargo,
        trip: Trip<'_, 'g>,
    ) -> Result<(Frame<'g>, Vec<Change>)> {
        let Cargo { positions, written, carried } = cargo;
        self.frames.open();
        let parameters = self.parameters(carried);
        let mut state = initial.to_vec();
        for (&at, &local, carried) in izip!(positions, &parameters, carried) {
            state[at] = Item::of(local, carried.is_blank, carried.element_shape);
        }
        self.frames.top().variables.extend(written.iter().copied().zip(parameters[positions.len()..].to_vec()));
        let next = trip(self, Part::Body, &state)?;
        if izip!(&state, &next).any(|(old, new)| matches!(old, Item::Handle(_)) && old != new) {
            return Err(site.fault("a loop cannot swap one variable for another"));
        }
        let again = trip(self, Part::Condition, &next)?[0];
        let again = self.truth(site, again)?;
        let items = positions.iter().map(|&at| next[at]).chain(written.iter().copied().map(Item::Handle)).collect_vec();
        let handed = self.tensors(site, &items)?;
        let ty = |local: &Local| self.frames.info(*local).ty;
        let change = |(before, after, item): (_, _, Item)| (ty(before), ty(after), item.element_shape());
        let changes = izip!(&parameters, &handed, items).map(change).collect();
        Ok((self.finish([again].into_iter().chain(handed).collect()), changes))
    }

    /// Makes room for what `body` does. Says whether any was needed.
    fn widen_cargo(&mut self, site: &Site, cargo: &mut Cargo, body: &Frame, changes: &[Change]) -> Result<bool> {
        let mut widened = false;
        for (carried, (before, after, element_shape)) in cargo.carried.iter_mut().zip(changes) {
            widened |= carried.element_shape.take_if(|shape| Some(*shape) != *element_shape).is_some();
            widened |= self.fill_blank(site, carried, before, after)? || carried.widen(before, after);
        }
        for &variable in body.written.iter().filter(|&&variable| cargo.written.insert(variable)) {
            cargo.carried.push(self.carry(site, Item::Handle(variable))?);
            widened = true;
        }
        Ok(widened)
    }

    fn carry(&mut self, site: &Site, item: Item) -> Result<Carried> {
        let initial = self.tensor(site, item)?;
        Ok(Carried::new(initial, &self.frames.info(initial).ty, item))
    }

    /// Adds the inputs of a loop's body, and gives those of its state.
    fn parameters(&mut self, carried: &[Carried]) -> Vec<Local> {
        let graph = self.frames.graph();
        graph.add_input("trip", TensorType::new(DType::I64, []).into());
        graph.add_input("go", TensorType::new(DType::Bool, []).into());
        let types = carried.iter().map(|carried| carried.ty(graph)).collect_vec();
        let values = types.into_iter().map(|ty| graph.add_input("state", ty.into())).collect_vec();
        values.into_iter().map(|value| self.frames.local(value)).collect()
    }

    /// Starts a blank list again as zeros, in the shape of the elements that a trip writes. Says whether it did.
    fn fill_blank(&mut self, site: &Site, list: &mut Carried, before: &Type, after: &Type) -> Result<bool> {
        let (true, Some(dtype), [length, old @ ..], [_, new @ ..]) =
            (list.is_blank, after.dtype(), before.dims(), after.dims())
        else {
            return Ok(false);
        };
        let shape = [std::slice::from_ref(length), new].concat();
        if old == new || shape.iter().any(Dim::has_fresh_symbol) || dtype == DType::String {
            return Ok(false);
        }
        let (op, attrs) = Core::Dims { shape: vec![shape.len()], values: shape }.encode();
        let shape = self.add(site, op, attrs, &[], 1)?[0];
        let zero = self.frames.constant(Tensor::scalar(0u8).cast(dtype)?);
        let zeros = self.apply(site, "onnx.Expand", &[zero, shape])?;
        *list = self.carry(site, Item::of(zeros, false, list.element_shape))?;
        Ok(true)
    }
}
