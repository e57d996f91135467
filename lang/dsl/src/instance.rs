//! An op at given attributes and operand types. Typing, folding and lowering all start from this.

use std::sync::Arc;

use rulec_ir::{Attr, Attrs, Core, Demands, Dim, Fact, Graph, Info, Known, Name, Node, OpError, Tensor, Type, refuse};

use crate::ast::{Arity, Definition, OpItem};
use crate::failure::{Failure, Need, Stop};
use crate::interp::{Interpreter, Scope, Val};
use crate::library::{Db, ItemKey, Library};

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
struct CallId<'db> {
    call: Call,
}

type Instantiated = Result<Arc<Instance>, Failure>;

#[salsa::tracked(returns(clone), cycle_result = circular)]
fn instantiate<'db>(db: &'db dyn Db, id: CallId<'db>) -> Instantiated {
    let (library, call) = (db.library(), id.call(db));
    let Some((key, op)) = library.op(call.op) else { refuse!("the op `{}` is not defined", call.op) };
    build(library, key, op, call).map(Arc::new)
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

    /// The instance of a node of `graph` that is not a leaf.
    pub fn instance_of(&self, graph: &Graph, node: &Node) -> Instantiated {
        let stored = |position: usize| graph[node.operands[position]?.node].as_constant().cloned();
        self.instantiate_with(Call::of(node, |value| graph[value].clone()), stored)
    }
}

fn build(library: &Library, key: ItemKey, op: &OpItem, call: &Call) -> Result<Instance, Failure> {
    let mut interpreter = Interpreter::new(library, Scope::of(key), Graph::default());
    let mut instance = Instance {
        form: Form::Opaque,
        settings: vec![],
        results: vec![],
        facts: vec![],
        assumptions: vec![],
        first_fresh: 0,
        effect: op.has_trait("effect")
            || call.attrs.regions().any(|(_, r)| r.graph.nodes.iter().any(|node| node.effect)),
        cost: None,
    };
    let bound = interpreter.bind_call(op, call, &mut instance);
    match bound.and_then(|()| define(&mut interpreter, op, call, &mut instance)) {
        Ok(()) => {}
        Err(Stop::Failed(failure)) => return Err(*failure),
        Err(Stop::Blocked(need)) => {
            instance.results = declared_results(&mut interpreter, op, call);
            instance.form = Form::Blocked(match need {
                // The interpreter counts the body's inputs, which leave out absent operands.
                Need::Values(inputs) => {
                    let present = (0..call.operands.len()).filter(|&position| call.operands[position].is_some());
                    Need::Values(
                        present.enumerate().filter(|(input, _)| inputs.contains(input)).map(|(_, at)| at).collect(),
                    )
                }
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
    if op.has_trait("dequantizing") {
        // Runtimes pick their integer kernels by this node, so no rule may fold it or compute with it as a weight.
        instance.results.iter_mut().for_each(|info| *info = info.ty.clone().into());
    }
    Ok(instance)
}

/// How many results a call has, if the declaration settles it.
fn result_count(op: &OpItem, call: &Call) -> Option<usize> {
    let required = op.results.iter().filter(|(_, arity)| *arity == Arity::One).count();
    call.results.or((!op.has_variadic_results()).then_some(required.max(1)))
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
        instance.cost = Some(interpreter.eval(cost)?.dim()?);
    }
    let count = result_count(op, call);
    if let Some(count) = count.filter(|&count| !op.has_variadic_results() && count > op.results.len().max(1)) {
        refuse!("`{}` has at most {} results, not {count}", call.op, op.results.len().max(1));
    }
    if let Definition::Body(body) = &op.definition {
        let mut results = match interpreter.eval(body)? {
            Val::List(items) => items.to_vec(),
            one => vec![one],
        };
        match count {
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
        return Ok(());
    }
    if let Some(core) = Core::decode(call.op, &instance.attrs())? {
        let untyped = call.operands.iter().flatten().any(|info| matches!(info.ty, Type::Unknown | Type::Unranked(_)));
        if untyped && !matches!(core, Core::If { .. } | Core::Loop { .. }) {
            return Err(Stop::Blocked(Need::Types));
        }
        let mut demands = Demands { facts: vec![], fresh_symbols: interpreter.graph().fresh_symbols };
        let in_op = |error: OpError| OpError(format!("{error} (in `{}`)", call.op));
        instance.results = core.infer(&call.operands, &call.captures, &mut demands).map_err(in_op)?;
        if let Some(count) = count.filter(|&count| count != instance.results.len()) {
            refuse!("`{}` has {} results here, not {count}", call.op, instance.results.len());
        }
        demands.facts.iter().try_for_each(|fact| interpreter.graph_mut().facts.assume(fact))?;
        instance.form = Form::Primitive(core);
        return Ok(());
    }
    instance.results = declared_results(interpreter, op, call);
    match &op.definition {
        Definition::Native(function) => instance.form = Form::Native(function.name),
        _ => instance.effect |= !op.has_trait("pure"),
    }
    Ok(())
}
