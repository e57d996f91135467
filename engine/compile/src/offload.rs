//! A cluster as a plan for a plug-in, which takes ops as they are and not their primitives.

use rulec_codegen::offload::{Home, Offload, Order, Request};
use rulec_dsl::{Form, Instance, Library};
use rulec_ir::{Attr, Core, Dim, Graph, Info, Node, OpError, Value, refuse};
use rustc_hash::FxHashMap;

fn number(attr: &Attr) -> Option<f64> {
    match attr {
        Attr::Bool(flag) => Some(f64::from(u8::from(*flag))),
        Attr::Int(dim) => dim.as_int().map(|value| value as f64),
        _ => attr.as_float(),
    }
}

fn only_reshapes(library: &Library, instance: &Instance) -> bool {
    match &instance.form {
        Form::Primitive(core) => matches!(core, Core::Reshape { .. }),
        Form::Body(body) => {
            let mut at = body.outputs.first().map(|output| output.value);
            let reshapes = |node: &&Node| library.instance_of(body, node).is_ok_and(|own| only_reshapes(library, &own));
            while let Some(node) = at.map(|value| &body[value.node]).filter(|node| !node.is_leaf()).filter(reshapes) {
                at = node.reads().next();
            }
            body.outputs.len() == 1 && at.is_some() && at == body.inputs.first().map(|input| input.value)
        }
        _ => false,
    }
}

/// An error says why no plug-in takes the node.
pub fn request(library: &Library, graph: &Graph, node: &Node) -> Result<Request, OpError> {
    let instance = library.instance_of(graph, node)?;
    let operands = node.operands.iter().map(|operand| operand.map(|value| &graph[value]));
    let infos: Vec<Option<&Info>> = operands.chain(node.results.iter().map(Some)).collect();
    let is_dense = |info: &&Info| info.ty.as_tensor().is_some_and(|ty| ty.dtype.size() > 0);
    let is_known =
        |dim: &Dim| !dim.has_fresh_symbol() || node.reads().any(|value| graph[value].ty.dims().contains(dim));
    if !infos.iter().flatten().all(is_dense) || !node.results.iter().flat_map(|info| info.ty.dims()).all(is_known) {
        refuse!(
            OpError::Unsupported,
            "a plug-in takes only tensors of numbers, in shapes that are known before it runs"
        );
    }
    if node.effect && !matches!(instance.form, Form::Opaque) || instance.is_blocked() {
        refuse!(OpError::Unsupported, "a plug-in takes no op with an effect, or whose structure depends on data");
    }
    let types = infos.iter().map(|info| (*info)?.ty.as_tensor().cloned()).collect();
    let is_copy = only_reshapes(library, &instance);
    let mut request = Request { op: node.op, types, operands: node.operands.len(), attributes: vec![], is_copy };
    for (name, attr) in instance.attrs().iter().filter(|_| !is_copy) {
        let numbers = attr.as_list().unwrap_or(std::slice::from_ref(attr)).iter().map(number).collect();
        request.attributes.push(match (attr, numbers) {
            (Attr::Str(text), _) => (name, vec![], Some(text.to_string())),
            (Attr::DType(dtype), _) => (name, vec![], Some(dtype.name().into())),
            (_, Some(numbers)) => (name, numbers, None),
            _ => refuse!(
                OpError::Unsupported,
                "a plug-in takes only attributes that are numbers or text, which `{name}` is not"
            ),
        });
    }
    Ok(request)
}

pub fn offload(library: &Library, graph: &Graph) -> Result<Offload, OpError> {
    let mut plan = Offload { facts: graph.facts.clone(), ..Offload::default() };
    let (mut positions, mut uses, mut free) = (FxHashMap::<Value, usize>::default(), graph.use_counts(), vec![]);
    // The inputs come first, as they are all copied in before any kernel runs.
    let inputs = graph.inputs.iter().map(|input| (input.value.node, &graph[input.value.node]));
    for (id, node) in inputs.chain(graph.iter().filter(|(_, node)| !node.is_input())) {
        for value in graph.results(id) {
            let Some(ty) = graph[value].ty.as_tensor() else { refuse!("a cluster's values must be tensors") };
            let home = node
                .as_constant()
                .cloned()
                .map_or_else(|| Home::Buffer(free.pop().unwrap_or(plan.buffers)), Home::Weight);
            plan.buffers += usize::from(matches!(home, Home::Buffer(buffer) if buffer == plan.buffers));
            positions.insert(value, plan.values.len());
            plan.values.push((ty.clone(), home));
        }
        if node.is_leaf() {
            continue;
        }
        let request = request(library, graph, node).map_err(|error| error.at(node.describe()))?;
        let arguments = node.operands.iter().copied().chain(graph.results(id).into_iter().map(Some));
        let arguments = arguments.map(|value| Some(positions[&value?])).collect();
        plan.orders.push(Order { node: node.describe(), request, arguments });
        for read in node.reads().map(|value| value.node) {
            uses[read.index()] -= 1;
            for value in graph.results(read).iter().filter(|_| uses[read.index()] == 0) {
                if let Home::Buffer(buffer) = plan.values[positions[value]].1 {
                    free.push(buffer);
                }
            }
        }
    }
    plan.inputs = graph.inputs.iter().map(|input| positions[&input.value]).collect();
    plan.outputs = graph.output_values().map(|value| positions[&value]).collect();
    Ok(plan)
}
