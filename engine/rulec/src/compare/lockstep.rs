//! Two graphs of one structure, walked together from their outputs, to list where their ops or numbers differ.
//!
//! ```text
//! LayerNormalization(MatMul(x, w), g, epsilon = 1e-12)
//! LayerNormalization(MatMul(x, v), g, epsilon = 1e-5)      two gaps: the weight of `MatMul`, and then `epsilon`
//! ```
//!
//! This only explains. That it finds no gap does not make two graphs equal.

use std::collections::HashSet;
use std::fmt;

use itertools::Itertools;
use rulec_dsl::{Form, Instance, Library, Trait, Val};
use rulec_ir::{Attr, DType, Graph, Known, Name, Node, Tensor, Value};

/// Weights that differ by less, as a share of the largest element, may only have been folded by different tools.
const SLIGHT: f64 = 2e-6;

/// Graphs with more different ops than this have no structure in common.
const MOST_OTHER_OPS: usize = 1;

#[derive(Clone, Copy)]
pub struct Typed<'a> {
    pub library: &'a Library,
    pub graph: &'a Graph,
}

/// Two nodes in the same place that differ.
pub struct Gap {
    pub values: [Value; 2],
    pub causes: Vec<Cause>,
}

pub enum Cause {
    Op([Name; 2]),
    Setting(Name, [Option<Attr>; 2]),
    Region(Name),
    /// With what to call it.
    Weight(String, [Tensor; 2]),
}

/// In the first graph's order. `None` if the graphs differ in structure.
pub fn gaps(sides: [Typed; 2]) -> Option<Vec<Gap>> {
    let [a, b] = sides.map(|side| side.graph);
    if a.outputs.len() != b.outputs.len() {
        return None;
    }
    let mut pending: Vec<[Value; 2]> = a.output_values().zip(b.output_values()).map(Into::into).collect();
    let (mut seen, mut gaps) = (HashSet::new(), vec![]);
    while let Some(values @ [first, second]) = pending.pop() {
        let nodes = [&a[first.node], &b[second.node]];
        if nodes.iter().any(|node| node.is_leaf()) {
            let position = |graph: &Graph, value| graph.inputs.iter().position(|input| input.value == value);
            if position(a, first) != position(b, second) || nodes[0].as_constant() != nodes[1].as_constant() {
                return None;
            }
        } else if first.index != second.index || seen.len() > 2 * (a.nodes.len() + b.nodes.len()) {
            return None;
        } else if seen.insert([first.node, second.node]) {
            let (causes, operands) = compare_nodes(sides, values)?;
            pending.extend(operands);
            gaps.extend((!causes.is_empty()).then_some(Gap { values, causes }));
        }
    }
    gaps.sort_by_key(|gap| gap.values);
    let other_ops = gaps.iter().flat_map(|gap| &gap.causes).filter(|cause| matches!(cause, Cause::Op(_))).count();
    (other_ops <= MOST_OTHER_OPS).then_some(gaps)
}

/// How the nodes of two values differ, and their operands that are not constants. `None` if those do not pair.
pub fn compare_nodes(sides: [Typed; 2], values: [Value; 2]) -> Option<(Vec<Cause>, Vec<[Value; 2]>)> {
    let nodes @ [a, b] = [0, 1].map(|side| &sides[side].graph[values[side].node]);
    let presence = |node: &Node| (node.operands.iter().map(Option::is_some).collect_vec(), node.captures.len());
    if presence(a) != presence(b) {
        return None;
    }
    let instances = [0, 1].map(|side| sides[side].library.instance_of(sides[side].graph, nodes[side]).ok());
    let instances = instances.each_ref().map(|instance| instance.as_deref().filter(|instance| !instance.is_blocked()));
    let mut causes = if plain_name(a.op) == plain_name(b.op) { settings(sides, nodes, instances) } else { vec![] };
    if a.op != b.op {
        // The forms of an op in two opsets need not have the same attributes.
        causes.retain(|cause| matches!(cause, Cause::Setting(_, [Some(_), Some(_)])));
        causes.extend(causes.is_empty().then_some(Cause::Op([a.op, b.op])));
    }
    let mut reads: Vec<[Value; 2]> = a.reads().zip(b.reads()).map(Into::into).collect();
    let op_of = |side: usize, value: Value| sides[side].graph[value.node].op;
    if let [[x, y], [z, w]] = reads[..]
        && sides[0].library.op_is(a.op, Trait::Commutative)
        && op_of(0, x) != op_of(1, y)
    {
        reads = vec![[x, w], [z, y]];
    }
    let mut operands = vec![];
    for (position, read) in reads.into_iter().enumerate() {
        let infos = [0, 1].map(|side| &sides[side].graph[read[side]]);
        let stored = [0, 1].map(|side| sides[side].graph[read[side].node].as_constant());
        match [0, 1].map(|side| stored[side].or(infos[side].tensor())) {
            _ if instances.iter().all(|instance| instance.is_some_and(|instance| ignores(instance, position))) => {}
            _ if matches!(infos[0].known, Known::Dims(_)) && infos[0] == infos[1] => {}
            [Some(x), Some(y)] if x.reshaped(vec![x.len()]) == y.reshaped(vec![y.len()]) => {}
            [Some(x), Some(y)] if stored.iter().any(Option::is_some) => {
                let name = sides[0].graph[read[0].node].source_name().filter(|_| stored[0].is_some());
                let name = name.map_or(format!("operand {position}"), |name| format!("`{name}`"));
                causes.push(Cause::Weight(name, [x.clone(), y.clone()]));
            }
            _ => operands.push(read),
        }
    }
    Some((causes, operands))
}

/// An op's name, whichever opset's form it is.
pub fn plain_name(op: Name) -> &'static str {
    let old = op.as_str().rsplit_once(".before").filter(|(_, opset)| opset.parse::<u32>().is_ok());
    old.map_or(op.as_str(), |(name, _)| name)
}

/// Whether the body does without the operand at this position among those present, as it does one taken by value.
fn ignores(instance: &Instance, position: usize) -> bool {
    matches!(&instance.form, Form::Body(body) if body.use_counts()[body.inputs[position].value.node.index()] == 0)
}

/// The attributes, and operands taken by value, that make two nodes of one op differ.
fn settings(sides: [Typed; 2], nodes: [&Node; 2], instances: [Option<&Instance>; 2]) -> Vec<Cause> {
    let attrs = match instances {
        [Some(a), Some(b)] if have_one_body(a, b) => return vec![],
        [Some(a), Some(b)] => [a.attrs(), b.attrs()],
        _ => nodes.map(|node| node.attrs.clone()),
    };
    let names = attrs.iter().flat_map(|attrs| attrs.iter().map(|(name, _)| name)).unique();
    let cause = |name: Name| match attrs.each_ref().map(|attrs| attrs.get(&name)) {
        [Some(Attr::Region(a)), Some(Attr::Region(b))] => {
            let inner = gaps([Typed { graph: &a.graph, ..sides[0] }, Typed { graph: &b.graph, ..sides[1] }]);
            inner.is_none_or(|gaps| !gaps.is_empty()).then_some(Cause::Region(name))
        }
        [a, b] => (a != b).then(|| Cause::Setting(name, [a.cloned(), b.cloned()])),
    };
    names.filter_map(cause).collect()
}

/// So it is with two spellings of a reshape's target, or with an attribute that only training reads.
fn have_one_body(a: &Instance, b: &Instance) -> bool {
    let (Form::Body(a), Form::Body(b)) = (&a.form, &b.form) else { return false };
    let steps =
        |body: &Graph| body.nodes.iter().map(|node| (node.op, node.attrs.clone(), node.operands.clone())).collect_vec();
    a.outputs == b.outputs && steps(a) == steps(b)
}

/// Whether the gaps all come from one changed attribute or weight, which no other change can then make up for.
pub fn is_one_change(gaps: &[Gap]) -> bool {
    let mut causes = gaps.iter().flat_map(|gap| &gap.causes);
    let Some(first) = causes.clone().next() else { return false };
    causes.all(|cause| match (first, cause) {
        (Cause::Setting(name, values), Cause::Setting(other, others)) => name == other && values == others,
        (Cause::Weight(_, tensors), Cause::Weight(_, others)) => tensors == others && others[0].ty() == others[1].ty(),
        _ => false,
    })
}

impl Gap {
    pub fn is_slight(&self) -> bool {
        self.causes.iter().all(|cause| match cause {
            Cause::Weight(_, [a, b]) => {
                rulec_optimize::largest_difference(&a.clone().into(), &b.clone().into()) < SLIGHT
            }
            _ => false,
        })
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Cause::Op([a, b]) => write!(f, "the op is `{a}` and `{b}`"),
            Cause::Region(name) => write!(f, "the graph `{name}` differs"),
            Cause::Setting(name, values) => {
                let shown = |value: &Option<Attr>| match value {
                    None => "left out".into(),
                    Some(value @ Attr::Float(_)) => number(value.as_float().unwrap_or_default(), DType::F32),
                    Some(value) => Val::from(value).to_string(),
                };
                write!(f, "`{name}` is {} and {}", shown(&values[0]), shown(&values[1]))
            }
            Cause::Weight(name, [a, b]) if a.ty() != b.ty() => write!(f, "{name} is {} and {}", a.ty(), b.ty()),
            Cause::Weight(name, [a, b]) => write!(f, "{name} {}", changed_elements(a, b).unwrap_or("differs".into())),
        }
    }
}

/// With the digits that its dtype has.
fn number(value: f64, dtype: DType) -> String {
    match dtype {
        DType::F64 => format!("{value:?}"),
        _ if dtype.is_float() => format!("{:?}", value as f32),
        _ => value.to_string(),
    }
}

/// How many elements differ, and the one that differs most.
fn changed_elements(a: &Tensor, b: &Tensor) -> Option<String> {
    let (x, y) = (a.to_f64s().ok()?, b.to_f64s().ok()?);
    let changed = (0..x.len()).filter(|&at| x[at].to_bits() != y[at].to_bits());
    let worst = changed.clone().max_by(|&i, &j| (x[i] - y[i]).abs().total_cmp(&(x[j] - y[j]).abs()))?;
    let values = format!("is {} and {}", number(x[worst], a.dtype()), number(y[worst], a.dtype()));
    if x.len() == 1 {
        return Some(values);
    }
    let shape = a.shape();
    let place = (0..shape.len()).map(|axis| worst / shape[axis + 1..].iter().product::<usize>() % shape[axis]);
    Some(format!("differs in {} of {} elements; [{}] {values}", changed.count(), x.len(), place.format(", ")))
}
