//! Shrinks a failing case, and writes it as a `test` item.

use fastrand::Rng;
use itertools::Itertools;
use rulec_dsl::print_graph;
use rulec_ir::{DType, Datum, Dim, Graph, Tensor};

use crate::case::{Case, Difference};
use crate::choices::{Choice, Pick, recipe_of};
use crate::generate::{Aim, Problem};
use crate::judge::Finding;
use crate::search::Search;
use crate::trace::numbers;
use crate::values::{Draw, filled};

const MAX_ATTEMPTS: usize = 600;
/// Graph text has no literal for a larger tensor.
const MAX_INLINE: usize = 64;
/// Runs of this much work take as long as a draft.
const WORK_PER_ATTEMPT: usize = 20_000;

fn weight(case: &Case) -> usize {
    let tensors = case.left.nodes.iter().flat_map(|node| &node.results).filter_map(|info| info.ty.as_tensor());
    let sum = tensors.map(|ty| 2 + ty.rank() + ty.size().as_usize().unwrap_or(0) + usize::from(ty.dtype != DType::F32));
    // An empty tensor is small, but shows little.
    let empty = case.left.nodes.iter().flat_map(|node| &node.results).any(|info| info.ty.dims().contains(&Dim::ZERO));
    sum.sum::<usize>() + usize::from(case.left != case.matched) + if empty { 100 } else { 0 }
}

fn elements(datum: &Datum) -> String {
    let Some(tensor) = datum.as_tensor() else { return datum.ty().to_string() };
    let items = items(tensor);
    let shown = if items.len() <= MAX_INLINE { items.join(", ") } else { items[..8].join(", ") + ", ..." };
    format!("{} [{shown}]", tensor.ty())
}

/// Where the sides are furthest apart, and how the inputs of `graph` start.
pub fn first_difference(graph: &Graph, Difference { inputs, left, right }: &Difference) -> String {
    let start =
        |tensor: &Tensor| items(tensor).into_iter().take(6).chain((tensor.len() > 6).then(|| "...".into())).join(", ");
    let given =
        graph.inputs.iter().zip(inputs).map(|(input, tensor)| format!("\n  {} = [{}]", input.name, start(tensor)));
    let place = match right {
        Err(error) => format!("the replacement fails: {error}"),
        Ok(right) => furthest(left, right).unwrap_or_else(|| "the results differ".into()),
    };
    place + &given.collect::<String>()
}

fn furthest(left: &[Datum], right: &[Datum]) -> Option<String> {
    let gap =
        |(a, b): (&f64, f64)| if a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan() { -1.0 } else { (a - b).abs() };
    let of_output = |(output, (a, b)): (usize, (&Datum, &Datum))| {
        let gaps = numbers(a).iter().zip(numbers(b)).map(gap).collect_vec();
        let at = gaps.iter().position_max_by(|a, b| a.total_cmp(b))?;
        Some((gaps[at], output, at))
    };
    let (_, output, at) =
        left.iter().zip(right).enumerate().filter_map(of_output).max_by(|a, b| a.0.total_cmp(&b.0))?;
    let (before, after) = (left[output].as_tensor()?, right[output].as_tensor()?);
    let shape = before.shape();
    let index = (0..shape.len()).map(|axis| at / shape[axis + 1..].iter().product::<usize>() % shape[axis]).join(", ");
    Some(format!("output {output} at [{index}] was {}, and becomes {}", items(before)[at], items(after)[at]))
}

fn items(tensor: &Tensor) -> Vec<String> {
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
    items.into_iter().map(|item| if item == "NaN" { "nan".into() } else { item }).collect()
}

impl Problem<'_> {
    /// Tries simpler options for each choice, for as long as the rule still fails.
    pub fn shrink(
        &self,
        aim: Aim,
        mut made: Vec<Choice>,
        mut case: Case,
        mut difference: Difference,
    ) -> (Case, Difference) {
        let (mut search, mut random, mut improved) = (Search::new(self, aim, 1), Rng::with_seed(1), true);
        while std::mem::take(&mut improved) {
            for position in 0.. {
                let Some(&Choice { key, taken, count, .. }) = made.get(position) else { break };
                for option in (0..count.min(3)).filter(|&option| option != taken) {
                    if search.attempts >= MAX_ATTEMPTS {
                        return (case, difference);
                    }
                    let mut recipe = recipe_of(&made);
                    recipe.insert(key, Pick::This(option));
                    let sample = search.follow(&recipe);
                    let mut smaller = sample.cases.into_iter().filter(|other| weight(other) < weight(&case));
                    let failing = smaller.find_map(|other| {
                        let (work, draws) = (other.work(self.library), Draw::of(aim));
                        let repeats = if work < WORK_PER_ATTEMPT / 20 { 4 } else { 1 };
                        search.attempts += work * draws.len() / WORK_PER_ATTEMPT;
                        let draws = draws.iter().cycle().take(repeats * draws.len());
                        let mut draws = draws.filter_map(|&draw| self.inputs(&other.left, draw, &mut random));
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
        let finding = case.unless_endless(self.library, || self.judge(case, inputs))?;
        if let Finding::Differ(difference) = finding { Some(difference) } else { None }
    }

    /// Makes each element of the inputs a small whole number, if the rule then still fails.
    fn simplify(&self, case: &Case, mut difference: Difference) -> Difference {
        for input in (0..difference.inputs.len()).filter(|_| case.work(self.library) < WORK_PER_ATTEMPT / 4) {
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
        self.written_as_test(case, self.simplify(case, difference))
    }

    pub fn written_as_test(&self, case: &Case, Difference { inputs, left, right }: Difference) -> String {
        let (mut graph, mut notes) = (case.matched.clone(), vec![]);
        let is_long = left.iter().filter_map(Datum::as_tensor).any(|tensor| tensor.len() > MAX_INLINE);
        let place = right.as_ref().ok().filter(|_| is_long).and_then(|right| furthest(&left, right));
        for (index, (input, tensor)) in graph.inputs.iter_mut().zip(inputs).enumerate() {
            input.name = format!("x{index}").into();
            if tensor.len() <= MAX_INLINE {
                input.default = Some(tensor);
            } else {
                notes.push(format!("// {}: {}", input.name, elements(&tensor.into())));
            }
        }
        notes.push(format!("// before: {}", left.iter().map(elements).join(", ")));
        let after = right.map_or_else(|error| error.to_string(), |all| all.iter().map(elements).join(", "));
        notes.push(format!("// after:  {after}"));
        notes.extend(place.map(|place| format!("// {place}")));
        // A weight has no literal, so one of its type stands in for it.
        let text = print_graph(self.library, &graph, &mut |_| (String::new(), 0));
        let seeded = |line: &str| match line.split_once("stored(\"\", 0, ") {
            Some((start, ty)) => format!("{start}seeded({}, 1)", ty.trim_end_matches(')')),
            None => line.to_string(),
        };
        let lines = text.trim_start_matches("use onnx\n\n").lines().map(seeded).chain(notes);
        let (name, body) = (self.rule.name(), lines.map(|line| format!("    {line}\n")).join(""));
        format!("test \"a counterexample to {name}\" with {name} {{\n{body}    => unchanged\n}}\n")
    }
}
