//! Runs `test` items.

use rulec_dsl::ast::{Item, Numerics, TestItem};
use rulec_dsl::{Code, Diagnostic, Evaluator, Failure, Form, ItemKey, Library, Namespace, Problem, print_graph};
use rulec_ir::{Bindings, Datum, Graph, Node, NodeId, OpError, Tensor, Value, refuse};
use rustc_hash::FxHashMap;

use crate::duplicates::Computation;
use crate::error::Result;
use crate::fold::pass::fold_constants;
use crate::log::Log;
use crate::passes::Resolver;
use crate::pipeline::run_passes;
use crate::report::Report;
use crate::search::sizes::Sizes;
use crate::setting::{Options, Purpose, Setting};

/// The largest error that a test allows, as a share of the largest value; more for dtypes coarser than this.
const TOLERANCE: f64 = 1e-4;

/// The pass must make the expected graph of the test's, and that must compute the same.
pub fn run_test(library: &Library, key: ItemKey) -> Result<(), Diagnostic> {
    let test = match library.parse(key) {
        Ok(Item::Test(test)) => test,
        Ok(_) => return Ok(()),
        Err(problem) => return Err(library.locate(key, problem)),
    };
    run(library, key, test).map_err(|failure| {
        failure.diagnostic(library).unwrap_or_else(|| {
            let message = format!("the test \"{}\" failed: {failure}", test.title.name);
            let span = test.expected.as_ref().map_or(test.title.span, |expected| expected.span);
            library.locate(key, &Problem::new(Code::TestFailed, span, message).label("this is what it expects"))
        })
    })
}

/// What a test's pass makes of its graph.
pub enum TestResult {
    Unchanged,
    /// As graph text.
    Changed(String),
}

/// `None` if the graph cannot be built, or the pass fails.
pub fn test_result(library: &Library, key: ItemKey) -> Option<TestResult> {
    let Ok(Item::Test(test)) = library.parse(key) else { return None };
    let input = library.build_graph(key, &test.graph, &test.graph.result).ok()?;
    let ([actual, input], ..) = apply(library, key, test, &input, input.clone()).ok()?;
    Some(match is_same(library, &actual, &input) {
        true => TestResult::Unchanged,
        false => TestResult::Changed(print_graph(library, &actual, &mut |_| ("weights".into(), 0))),
    })
}

/// Runs the test's pass on `input`. Gives the result and `expected`, both with their constants folded.
fn apply(
    library: &Library,
    key: ItemKey,
    test: &TestItem,
    input: &Graph,
    expected: Graph,
) -> Result<([Graph; 2], Report, Log)> {
    let options = Options { numerics: Numerics::Lossy, user_files: vec![key.file], ..Options::default() };
    let resolver = Resolver { library, options: &options };
    let mut passes = vec![];
    match test.with.map(|with| (with.name, library.resolve(key.file, Namespace::Step, with.name))) {
        None => passes.extend(resolver.unlisted()),
        Some((name, None)) if let Some(rule) = library.resolve(key.file, Namespace::Rule, name) => {
            passes.push(resolver.pass_of(name, resolver.own_driver(rule), vec![rule]));
        }
        Some((name, _)) => resolver.expand(Some(key.file), name, &mut passes, 0)?,
    }
    let sizes = Sizes::new(input, &[])?;
    let purpose = Purpose::File(&|_, _| Ok(()));
    let setting = Setting::new(library, purpose, &sizes, None);
    let mut log = Log::default();
    let (actual, report) = run_passes(setting, input.clone(), &passes, &mut log, &mut |_, _| {})?;
    Ok(([actual, expected].map(|graph| fold_constants(setting, graph)), report, log))
}

fn run(library: &Library, key: ItemKey, test: &TestItem) -> Result<(), Failure> {
    let input = library.build_graph(key, &test.graph, &test.graph.result)?;
    let expected = library.build_graph(key, &test.graph, test.expected.as_ref().unwrap_or(&test.graph.result))?;
    let ([actual, expected], report, log) =
        apply(library, key, test, &input, expected).map_err(|error| OpError::Invalid(error.to_string()))?;
    if !is_same(library, &actual, &expected) {
        let text = rulec_dsl::print_briefly(library, &actual);
        let hint = if report.fired().is_empty() { nearest_miss(library, &log) } else { None };
        refuse!("the result is\n{text}{}", hint.unwrap_or_default());
    }
    let lossy = |name| {
        let rule = library.resolve(key.file, Namespace::Rule, name).and_then(|rule| library.rule(rule));
        rule.is_some_and(|rule| rule.item.numerics == Numerics::Lossy)
    };
    let is_opaque = |graph, node: &Node| {
        library.op(node.op).is_none() || library.instance_of(graph, node).is_ok_and(|found| found.form == Form::Opaque)
    };
    let has_opaque = [&input, &actual].into_iter().any(|graph| graph.ops().any(|node| is_opaque(graph, node)));
    if has_opaque || report.fired().iter().any(|(name, _)| lossy(*name)) {
        return Ok(());
    }
    Ok(compare(library, &input, &actual)?)
}

fn nearest_miss(library: &Library, log: &Log) -> Option<String> {
    let started = log.misses.iter().filter(|(_, miss)| miss.progress > 0);
    let (rule, miss) = started.max_by_key(|(rule, miss)| (miss.progress, **rule))?;
    let source = library.source(miss.site.item, miss.site.span);
    Some(format!("the nearest match of `{rule}` stopped at `{source}`: {}\n", miss.reason))
}

fn is_same(library: &Library, a: &Graph, b: &Graph) -> bool {
    let mut numbers = FxHashMap::default();
    number(library, a, &mut numbers) == number(library, b, &mut numbers)
}

/// Names each output by what it computes, with the same numbers for every graph that shares `numbers`.
fn number(
    library: &Library,
    graph: &Graph,
    numbers: &mut FxHashMap<(Option<Computation>, String), NodeId>,
) -> Vec<Value> {
    let mut ids: Vec<NodeId> = vec![];
    for (id, node) in graph.iter() {
        let mut plain = node.clone();
        let mut text =
            graph.inputs.iter().position(|input| input.value.node == id).map(|at| at.to_string()).unwrap_or_default();
        // Regions compare by identity, so their text stands in for them.
        for (name, region) in node.attrs.regions() {
            plain.attrs.remove(&name);
            let printed = print_graph(library, &region.graph, &mut |_| (String::new(), 0));
            text.extend(printed.lines().map(|line| line.split("  //").next().unwrap_or(line)));
        }
        let computation = (!node.is_input())
            .then(|| Computation::of(library, graph, &plain, |value| Value { node: ids[value.node.index()], ..value }));
        let next = NodeId::new(numbers.len());
        ids.push(*numbers.entry((computation, text)).or_insert(next));
    }
    graph.output_values().map(|value| Value { node: ids[value.node.index()], ..value }).collect()
}

fn compare(library: &Library, before: &Graph, after: &Graph) -> Result<(), OpError> {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2 {
        let inputs = random_inputs(before, &mut random)?;
        let [wanted, found] =
            [before, after].map(|graph| Evaluator::new(library, 1).run(graph, inputs.clone(), Bindings::new()));
        for (index, (wanted, found)) in wanted?.iter().zip(&found?).enumerate() {
            let float = wanted.ty().dtype().filter(|dtype| dtype.is_float());
            let allowed = float.map_or(0.0, |dtype| TOLERANCE.max(8.0 * dtype.epsilon()));
            let error = largest_difference(wanted, found);
            if error > allowed {
                refuse!(
                    "the result has the expected form, but on random inputs its output {index} is off by {error:.1e} of the largest value"
                );
            }
        }
    }
    Ok(())
}

/// Floats from -2 to 2; integers are 0 or 1, so that they are valid as positions.
fn random_inputs(graph: &Graph, random: &mut fastrand::Rng) -> Result<Vec<Datum>, OpError> {
    let draw_sizes = |_| {
        let mut sizes = Bindings::new();
        for dim in graph.inputs.iter().flat_map(|input| input.declared.dims()) {
            dim.visit_symbols(&mut |symbol| _ = sizes.insert(symbol, random.i64(2..9)));
        }
        let solved = |symbol: rulec_ir::Symbol| graph.facts.simplify(&symbol.into()).eval(&sizes);
        sizes.iter().map(|(&symbol, &size)| (symbol, solved(symbol).unwrap_or(size))).collect::<Bindings>()
    };
    let Some(sizes) = (0..1000).map(draw_sizes).find(|sizes| graph.facts.broken_by(sizes).is_none()) else {
        refuse!("no small sizes satisfy the graph, so it cannot be evaluated");
    };
    let input = |input: &rulec_ir::Input| {
        let Some((ty, shape)) = input.declared.as_tensor().and_then(|ty| Some((ty, ty.eval_shape(&sizes)?))) else {
            refuse!("the input `{}` needs a shape, so that the test can be evaluated", input.name);
        };
        let Some(count) = Tensor::count(&shape).filter(|&count| count <= 1 << 26) else {
            refuse!("the input `{}` is too large to be evaluated", input.name);
        };
        let values =
            (0..count).map(|_| if ty.dtype.is_float() { random.f64() * 4.0 - 2.0 } else { random.u8(..2).into() });
        Ok(Tensor::new(shape, values.collect()).cast(ty.dtype)?.into())
    };
    graph.inputs.iter().map(input).collect()
}

/// The largest error as a share of the largest finite wanted value. Infinite if types, NaNs or infinities differ.
pub fn largest_difference(wanted: &Datum, found: &Datum) -> f64 {
    let (a, b) = match (wanted, found) {
        _ if wanted == found => return 0.0,
        (Datum::Tensor(a), Datum::Tensor(b)) if a.ty() == b.ty() && a.dtype().is_float() => (a.to_f64s(), b.to_f64s()),
        (Datum::Sequence(a), Datum::Sequence(b)) if a.len() == b.len() => {
            return a.iter().zip(&b[..]).map(|(a, b)| largest_difference(a, b)).fold(0.0, f64::max);
        }
        (Datum::Map { keys, values: a }, Datum::Map { keys: others, values: b }) if keys == others => {
            return largest_difference(&Tensor::clone(a).into(), &Tensor::clone(b).into());
        }
        _ => return f64::INFINITY,
    };
    let (Ok(a), Ok(b)) = (a, b) else { return f64::INFINITY };
    let scale = a.iter().filter(|value| value.is_finite()).fold(f64::MIN_POSITIVE, |most, value| most.max(value.abs()));
    let error = |(a, b): (&f64, &f64)| match () {
        _ if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        _ if a.is_finite() && b.is_finite() => (a - b).abs() / scale,
        _ => f64::INFINITY,
    };
    a.iter().zip(&b).map(error).fold(0.0, f64::max)
}
