//! Shrinks a failing case, and writes it as a `test` item.

use fastrand::Rng;
use itertools::Itertools;
use rulec_dsl::print_graph;
use rulec_ir::{DType, Datum, Dim, Tensor};

use crate::case::Case;
use crate::choices::{Choice, recipe_of};
use crate::generate::Problem;
use crate::judge::{Difference, Finding};
use crate::search::Search;
use crate::values::filled;

const MAX_ATTEMPTS: usize = 600;
/// Graph text has no literal for a larger tensor.
const MAX_INLINE: usize = 64;

fn weight(case: &Case) -> usize {
    let tensors = case.left.nodes.iter().flat_map(|node| &node.results).filter_map(|info| info.ty.as_tensor());
    let sum = tensors.map(|ty| 2 + ty.rank() + ty.size().as_usize().unwrap_or(0) + usize::from(ty.dtype != DType::F32));
    // An empty tensor is small, but shows little.
    let empty = case.left.nodes.iter().flat_map(|node| &node.results).any(|info| info.ty.dims().contains(&Dim::ZERO));
    sum.sum::<usize>() + usize::from(case.left != case.matched) + if empty { 100 } else { 0 }
}

fn elements(datum: &Datum) -> String {
    let Some(tensor) = datum.as_tensor() else { return datum.ty().to_string() };
    let items: Vec<String> = match tensor.dtype() {
        DType::String => tensor.strings().iter().map(|text| format!("{:?}", String::from_utf8_lossy(text))).collect(),
        DType::Bool => tensor.bytes().iter().map(|&flag| (flag != 0).to_string()).collect(),
        DType::U64 => tensor.elements::<u64>().iter().map(u64::to_string).collect(),
        DType::F64 => tensor.to_f64s().into_iter().flatten().map(|value| format!("{value:?}")).collect(),
        dtype if dtype.is_float() => {
            tensor.to_f64s().into_iter().flatten().map(|wide| format!("{:?}", wide as f32)).collect()
        }
        _ => tensor.to_i64s().into_iter().flatten().map(|value| value.to_string()).collect(),
    };
    format!("{} [{}]", tensor.ty(), items.join(", ").replace("NaN", "nan"))
}

impl Problem<'_> {
    /// Tries simpler options for each choice, for as long as the rule still fails.
    pub fn shrink(&self, mut made: Vec<Choice>, mut case: Case, mut difference: Difference) -> (Case, Difference) {
        let (mut search, mut random, mut improved) = (Search::new(self, 1), Rng::with_seed(1), true);
        while std::mem::take(&mut improved) {
            for position in 0.. {
                let Some(&Choice { key, taken, count }) = made.get(position) else { break };
                for option in (0..count.min(3)).filter(|&option| option != taken) {
                    if search.attempts == MAX_ATTEMPTS {
                        return (case, difference);
                    }
                    let mut recipe = recipe_of(&made);
                    recipe.insert(key, option);
                    let sample = search.follow(&recipe);
                    let mut smaller = sample.cases.into_iter().filter(|other| weight(other) < weight(&case));
                    let failing = smaller.find_map(|other| {
                        let mut draws = (0..45).filter_map(|round| self.inputs(&other.left, round, &mut random));
                        let found = draws.find_map(|inputs| self.difference(&other, &inputs))?;
                        Some((other, found))
                    });
                    if let Some(failing) = failing {
                        ((case, difference), made, improved) = (failing, sample.made, true);
                        break;
                    }
                }
            }
        }
        (case, difference)
    }

    pub fn difference(&self, case: &Case, inputs: &[Tensor]) -> Option<Difference> {
        if let Finding::Differ(difference) = self.judge(case, inputs) { Some(difference) } else { None }
    }

    /// Makes each element of the inputs a small whole number, if the rule then still fails.
    fn simplify(&self, case: &Case, mut difference: Difference) -> Difference {
        for input in 0..difference.inputs.len() {
            for at in 0..difference.inputs[input].len().min(MAX_INLINE) {
                let simpler = [0.0, 1.0, -1.0, 2.0, 3.0].into_iter().find_map(|value| {
                    let mut inputs = difference.inputs.clone();
                    let (dtype, mut bytes) = (inputs[input].dtype(), inputs[input].bytes().to_vec());
                    let element = filled(dtype, &[], value).filter(|_| dtype != DType::String)?;
                    bytes[at * dtype.size()..][..dtype.size()].copy_from_slice(element.bytes());
                    inputs[input] = Tensor::from_bytes(dtype, inputs[input].shape().to_vec(), bytes.into()).ok()?;
                    self.difference(case, &inputs)
                });
                difference = simpler.unwrap_or(difference);
            }
        }
        difference
    }

    /// A test that fails until the rule leaves this graph alone. The inputs are the defaults of its parameters.
    pub fn as_test(&self, case: &Case, difference: Difference) -> String {
        let Difference { inputs, left, right } = self.simplify(case, difference);
        let (mut graph, mut notes) = (case.matched.clone(), vec![]);
        for (index, (input, tensor)) in graph.inputs.iter_mut().zip(inputs).enumerate() {
            input.name = format!("x{index}").into();
            if tensor.len() <= MAX_INLINE {
                input.default = Some(tensor);
            } else {
                notes.push(format!("// {}: {}", input.name, elements(&tensor.into())));
            }
        }
        notes.push(format!("// before: {}", left.iter().map(elements).join(", ")));
        notes.push(format!(
            "// after:  {}",
            right.map_or_else(|error| error.0, |all| all.iter().map(elements).join(", "))
        ));
        let text = print_graph(self.library, &graph, &mut |_| ("weights".into(), 0));
        let lines = text.trim_start_matches("use onnx\n\n").lines().map(String::from).chain(notes);
        let (name, body) = (self.rule.name(), lines.map(|line| format!("    {line}\n")).join(""));
        format!("test \"a counterexample to {name}\" with {name} {{\n{body}    => unchanged\n}}\n")
    }
}
