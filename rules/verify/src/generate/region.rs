//! The regions of a branch or a loop. Each captures a tensor of its own, and some fail whenever they are run.

use rulec_ir::{Attr, Binary, Compare, Core, DType, Graph, Region, Tensor, TensorType, Value};

use super::Generator;
use super::call::Call;
use super::want::{Want, outline};

impl Generator<'_> {
    /// One for `call`, with the value that it captures.
    pub(super) fn region(&mut self, call: &Call) -> Option<(Attr, Value)> {
        self.unbounded()?;
        let is_loop = call.param("body").is_some();
        let states = Vec::from_iter(call.operands.iter().skip(2).flatten().copied().filter(|_| is_loop));
        // The arms of a branch give one type, and so do a loop's state and what is added to it.
        let like = call.captures.first().map(|(_, value)| value).or(states.first());
        let mut want = Want { only_stored: false, ..Want::any() };
        want.keep(|dtype| dtype.is_float() || dtype.is_int());
        if let Some(ty) = like.and_then(|&value| self.builder.graph[value].ty.as_tensor()) {
            want.keep(|dtype| dtype == ty.dtype);
            want.demanded = Some(outline(&ty.fixed_shape()?));
        }
        let captured = self.leaf(&want)?;

        let (outer, mut graph) = (&self.builder.graph, Graph::default());
        let scalars = [DType::I64, DType::Bool].map(|dtype| TensorType::new(dtype, []).into());
        let controls = Vec::from_iter(scalars.into_iter().filter(|_| is_loop).map(|ty| graph.add_input("", ty)));
        let states = Vec::from_iter(states.iter().map(|&state| graph.add_input("", outer[state].ty.clone().into())));
        let own = graph.add_input("", outer[captured].clone());
        let mut result = self.computed_from(&mut graph, own, states.first().copied().unwrap_or(own))?;
        if let [trip, go] = controls[..] {
            let last = graph.add_constant(Tensor::scalar(self.choices.any("last trip", 0..3i64)?));
            let stops = graph.add_core(Core::Compare(Compare::Lt), &[trip, last]).ok()?;
            let has_count = call.operands.first().is_some_and(Option::is_some);
            graph.add_output("", if has_count && self.choices.flag("goes on", 50) { go } else { stops });
            result = add_scalar(&mut graph, result, trip)?;
            states
                .iter()
                .enumerate()
                .for_each(|(at, &state)| graph.add_output("", if at == 0 { result } else { state }));
        }
        graph.add_output("", result);
        graph.prune();
        Some((Attr::Region(Region { graph: graph.into(), captures: 1 }), captured))
    }

    fn computed_from(&mut self, graph: &mut Graph, a: Value, b: Value) -> Option<Value> {
        let op = self.choices.any("region's op", [Binary::Add, Binary::Mul, Binary::Max])?;
        let result = graph.add_core(Core::Binary(op), &[a, b]).ok()?;
        if !self.choices.flag("region fails", 15) {
            return Some(result);
        }
        let zero = graph.add_constant(Tensor::scalar(0i64));
        let failure = graph.add_core(Core::Divisor, &[zero]).ok()?;
        add_scalar(graph, result, failure)
    }
}

fn add_scalar(graph: &mut Graph, x: Value, scalar: Value) -> Option<Value> {
    let ty = graph[x].ty.as_tensor()?.clone();
    let cast = graph.add_core(Core::Cast { to: ty.dtype }, &[scalar]).ok()?;
    let spread = graph.add_core(Core::Broadcast { shape: ty.shape.to_vec() }, &[cast]).ok()?;
    graph.add_core(Core::Binary(Binary::Add), &[x, spread]).ok()
}
