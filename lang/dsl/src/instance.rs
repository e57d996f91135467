//! An op at given attributes and operand types. Typing, folding and lowering all start from this.
//!
//! A [`Call`] is bound to the op's parameters, and the body is interpreted with inputs of the operands' types:
//!
//! ```text
//! op twice(x: T[s..]) -> T[s..] { core.add(x, x) }
//!
//! twice(f32[N, 3])    Form::Body of one `core.add`, and the result is f32[N, 3]
//! twice(f32)          Form::Blocked(Need::Types), as `s` needs a rank; the result is an f32 of any rank
//! ```
//!
//! The `core.add` is typed by its own instance, so this, `interp/` and `builder.rs` are one recursion. It ends at a
//! [`Form::Primitive`], which `rulec_ir` types. salsa remembers each instance.

use std::sync::Arc;

use itertools::Itertools;
use rulec_ir::{Attr, Attrs, Core, Demands, Dim, Fact, Graph, Info, Known, Name, Node, OpError, Tensor, Type, refuse};

use crate::ast::{Definition, Expr, OpItem};
use crate::failure::{Failure, Need, Stop};
use crate::interp::{Interpreter, Scope};
use crate::library::{Db, ItemKey, Library};
use crate::traits::Trait;

/// All that an instance depends on. It holds no weights, so equal layers share their instances.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub op: Name,
    pub attrs: Attrs,
    pub operands: Vec<Option<Info>>,
    pub captures: Vec<Info>,
    /// How many results are wanted; by default, those that are not optional.
    pub results: Option<usize>,
}

impl Call {
    /// The call that `node` makes, given the info of each value that it reads.
    pub fn of(node: &Node, info: impl Fn(rulec_ir::Value) -> Info) -> Call {
        Call {
            op: node.op,
            attrs: node.attrs.clone(),
            operands: node.operands.iter().map(|operand| operand.map(&info)).collect(),
            captures: node.captures.iter().copied().map(&info).collect(),
            results: Some(node.results.len()).filter(|&count| count > 0),
        }
    }
}

/// An attribute, or an operand taken by value, as rules see it: defaults filled in and axes not negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Setting {
    pub name: Name,
    /// `None` if it is optional and left out.
    pub value: Option<Attr>,
    pub is_default: bool,
    /// For an axis, the rank that a negative one counts back from.
    pub rank: Option<i64>,
}

/// What an instance means.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    Primitive(Core),
    /// Its inputs are the operands that are present, then the captures.
    Body(Graph),
    /// The name of a function of the evaluator.
    Native(Name),
    /// It has a type and nothing more.
    Opaque,
    /// Only the declared result types are known, and `settings` may be incomplete.
    Blocked(Need),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub form: Form,
    pub settings: Vec<Setting>,
    pub results: Vec<Info>,
    /// What any valid run satisfies.
    pub facts: Vec<Fact>,
    /// What the results and the body rely on, although a valid run need not satisfy it.
    pub assumptions: Vec<Fact>,
    /// Why it is blocked, if its body failed under those assumptions. That is an error only where they are sure to hold.
    pub failure: Option<Failure>,
    /// The number of the first fresh symbol that is its own, and not its operands'.
    pub first_fresh: u32,
    pub effect: bool,
    /// The value of the `cost` clause.
    pub cost: Option<Dim>,
}

impl Instance {
    pub fn setting(&self, name: Name) -> Option<&Setting> {
        self.settings.iter().find(|setting| setting.name == name)
    }

    /// The settings that have a value.
    pub fn attrs(&self) -> Attrs {
        self.settings.iter().filter_map(|setting| Some((setting.name, setting.value.clone()?))).collect()
    }

    pub fn is_blocked(&self) -> bool {
        matches!(self.form, Form::Blocked(_))
    }
}

#[salsa::interned]
pub(crate) struct CallId<'db> {
    pub call: Call,
}

type Instantiated = Result<Arc<Instance>, Failure>;

#[salsa::tracked(returns(clone), cycle_result = circular)]
fn instantiate<'db>(db: &'db dyn Db, id: CallId<'db>) -> Instantiated {
    let (library, call) = (db.library(), id.call(db));
    let Some((key, op)) = library.op(call.op) else { return Err(OpError::Undefined(call.op).into()) };
    // Typing computes small values, and one that an interrupt had spoilt would be remembered.
    let built = rulec_ir::interrupt::shielded(|| build(library, key, op, call, false));
    library.count_kept(bytes_kept(call, built.as_ref().ok()));
    built.map(Arc::new)
}

/// About how much memory it takes to remember a call and its instance.
fn bytes_kept(call: &Call, instance: Option<&Instance>) -> usize {
    const CALL: usize = 1024;
    const NODE: usize = 512;
    let body = match instance.map(|instance| &instance.form) {
        Some(Form::Body(body)) => &body.nodes[..],
        _ => &[],
    };
    let operands = call.operands.iter().flatten().filter_map(Info::tensor);
    let tensors = operands.chain(body.iter().filter_map(Node::as_constant));
    CALL + NODE * body.len() + tensors.map(|tensor| tensor.bytes().len()).sum::<usize>()
}

fn circular<'db>(db: &'db dyn Db, _: salsa::Id, id: CallId<'db>) -> Instantiated {
    refuse!("the op `{}` is defined in terms of itself", id.call(db).op)
}

impl Library {
    pub fn instantiate(&self, call: Call) -> Instantiated {
        instantiate(self, CallId::new(self, call))
    }

    /// Like [`Library::instantiate`], but if the body needs elements that the infos do not track,
    /// asks `elements` for those of the operand at that position.
    pub fn instantiate_with(&self, mut call: Call, elements: impl Fn(usize) -> Option<Tensor>) -> Instantiated {
        loop {
            let instance = self.instantiate(call.clone())?;
            let Form::Blocked(Need::Values(positions)) = &instance.form else { return Ok(instance) };
            let mut learnt = false;
            for &position in positions {
                if let Some(Some(info)) = call.operands.get_mut(position)
                    && info.tensor().is_none()
                    && let Some(tensor) = elements(position)
                {
                    (info.constant, info.known, learnt) = (true, Known::Tensor(tensor), true);
                }
            }
            if !learnt {
                return Ok(instance);
            }
        }
    }

    /// An instance whose body may hold blocked ops. It suits a file, which says what to compute and not how.
    pub fn loose_instance_of(&self, graph: &Graph, node: &Node) -> Instantiated {
        let Some((key, op)) = self.op(node.op) else { return Err(OpError::Undefined(node.op).into()) };
        build(self, key, op, &Call::of(node, |value| graph[value].clone()), true).map(Arc::new)
    }

    /// The instance of a node of `graph` that is not a leaf.
    pub fn instance_of(&self, graph: &Graph, node: &Node) -> Instantiated {
        let stored = |position: usize| graph[node.operands[position]?.node].as_constant().cloned();
        self.instantiate_with(Call::of(node, |value| graph[value].clone()), stored)
    }
}

/// If it is `tolerant`, a blocked op in the body does not block this one.
fn build(library: &Library, key: ItemKey, op: &OpItem, call: &Call, tolerant: bool) -> Result<Instance, Failure> {
    let mut interpreter = Interpreter::new(library, Scope::of(key), Graph::default());
    if tolerant {
        interpreter.tolerate_blocked_ops();
    }
    let mut instance = Instance {
        form: Form::Opaque,
        settings: vec![],
        results: vec![],
        facts: vec![],
        assumptions: vec![],
        failure: None,
        first_fresh: 0,
        effect: op.has_trait(Trait::Effect)
            || call.attrs.regions().any(|(_, r)| r.graph.nodes.iter().any(|node| node.effect)),
        cost: None,
    };
    let bound = interpreter.bind_call(op, call, &mut instance);
    match bound.and_then(|()| define(&mut interpreter, op, call, &mut instance)) {
        Ok(()) => {}
        Err(Stop::Failed(failure)) if interpreter.assumed().is_empty() => return Err(*failure),
        Err(Stop::Failed(failure)) => {
            let (assumptions, results) = (interpreter.assumed().to_vec(), declared_results(&mut interpreter, op, call));
            let form = Form::Blocked(Need::Sizes);
            return Ok(Instance { form, results, assumptions, failure: Some(*failure), ..instance });
        }
        Err(Stop::Blocked(need)) => {
            interpreter.check_options(op)?;
            instance.results = declared_results(&mut interpreter, op, call);
            instance.form = Form::Blocked(match need {
                Need::Values(inputs) => Need::Values(operand_positions(call, &inputs)),
                other => other,
            });
            return Ok(instance);
        }
    }
    let builder = interpreter.finish();
    let mut graph = builder.graph;
    instance.facts = graph.facts.iter().filter(|fact| !builder.assumed.contains(fact)).cloned().collect();
    instance.assumptions = builder.assumed;
    if matches!(op.definition, Definition::Body(_)) {
        graph.prune();
        instance.effect |= graph.nodes.iter().any(|node| node.effect);
        instance.results =
            graph.output_values().map(|value| graph[value].map_dims(&|d| graph.facts.simplify(d))).collect();
        instance.form = Form::Body(graph);
    }
    if op.has_trait(Trait::Dequantizing) {
        // Runtimes pick their integer kernels by this node, so no rule may fold it or compute with it as a weight.
        instance.results.iter_mut().for_each(|info| *info = info.ty.clone().into());
    }
    Ok(instance)
}

/// The interpreter counts the body's `inputs`, which leave out absent operands.
fn operand_positions(call: &Call, inputs: &[usize]) -> Vec<usize> {
    let present = call.operands.iter().positions(Option::is_some);
    present.enumerate().filter(|(input, _)| inputs.contains(input)).map(|(_, position)| position).collect()
}

/// How many results a call has, if the declaration settles it.
fn result_count(op: &OpItem, call: &Call) -> Option<usize> {
    call.results.or((!op.has_variadic_results()).then_some(op.required_results().max(1)))
}

/// As much of the declared result types as can be evaluated.
fn declared_results(interpreter: &mut Interpreter, op: &OpItem, call: &Call) -> Vec<Info> {
    let result = |index| {
        let Some((ty, _)) = op.results.get(index).or(op.results.last()) else { return Type::Unknown };
        interpreter.eval_type(ty).unwrap_or_else(|_| interpreter.eval_dtype(ty).map_or(Type::Unknown, Type::Unranked))
    };
    (0..result_count(op, call).unwrap_or(1)).map(result).map(Info::from).collect()
}

fn define(interpreter: &mut Interpreter, op: &OpItem, call: &Call, instance: &mut Instance) -> Result<(), Stop> {
    if let Some(cost) = &op.cost {
        interpreter.is_pricing = true;
        let cost = interpreter.eval(cost);
        interpreter.is_pricing = false;
        instance.cost = Some(cost?.dim()?);
    }
    let count = result_count(op, call);
    if let Some(count) = count.filter(|&count| !op.has_variadic_results() && count > op.results.len().max(1)) {
        refuse!("`{}` has at most {} results, not {count}", call.op, op.results.len().max(1));
    }
    if let Definition::Body(body) = &op.definition {
        return add_outputs(interpreter, op, call, body);
    }
    if let Some(core) = Core::decode(call.op, &instance.attrs())? {
        instance.results = type_primitive(interpreter.graph_mut(), &core, call, count)?;
        instance.form = Form::Primitive(core);
        return Ok(());
    }
    instance.results = declared_results(interpreter, op, call);
    match &op.definition {
        Definition::Native(function) => instance.form = Form::Native(function.name),
        _ => instance.effect |= !op.has_trait(Trait::Pure),
    }
    Ok(())
}

/// Interprets `body`, checks its values against the declared results, and makes them the graph's outputs.
fn add_outputs(interpreter: &mut Interpreter, op: &OpItem, call: &Call, body: &Expr) -> Result<(), Stop> {
    let mut results = interpreter.eval(body)?.into_results();
    match result_count(op, call) {
        Some(count) if count == results.len() || (count < results.len() && !op.has_variadic_results()) => {
            results.truncate(count)
        }
        Some(count) => refuse!("`{}` has {} results here, not {count}", call.op, results.len()),
        None if results.is_empty() => refuse!("`{}` has no results here", call.op),
        None => {}
    }
    for (index, result) in results.into_iter().enumerate() {
        let declared = op.results.get(index).or(op.results.last()).map(|(ty, _)| ty);
        let dtype = declared.and_then(|ty| interpreter.eval_dtype(ty));
        let value = interpreter.operand(result, dtype)?;
        if let (Some(declared), Type::Tensor(_)) = (declared, &interpreter.graph()[value].ty) {
            let actual = interpreter.graph()[value].ty.clone();
            interpreter.bind_type(op, declared, &actual, &format!("the result of `{}`", call.op))?;
        }
        interpreter.graph_mut().add_output("", value);
    }
    Ok(())
}

/// The results of a primitive. What it demands of its sizes joins the facts of `graph`.
fn type_primitive(graph: &mut Graph, core: &Core, call: &Call, count: Option<usize>) -> Result<Vec<Info>, Stop> {
    let untyped = call.operands.iter().flatten().any(|info| matches!(info.ty, Type::Unknown | Type::Unranked(_)));
    if untyped && !matches!(core, Core::If { .. } | Core::Loop { .. }) {
        return Err(Stop::Blocked(Need::Types));
    }
    let mut demands = Demands { facts: vec![], fresh_symbols: graph.fresh_symbols };
    let in_op = |error: OpError| OpError::InPrimitive(call.op, error.into());
    let results = core.infer(&call.operands, &call.captures, &mut demands).map_err(in_op)?;
    if let Some(count) = count.filter(|&count| count != results.len()) {
        refuse!("`{}` has {} results here, not {count}", call.op, results.len());
    }
    demands.facts.iter().try_for_each(|fact| graph.facts.assume(fact))?;
    Ok(results)
}
