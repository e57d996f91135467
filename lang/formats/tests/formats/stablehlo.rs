//! Each file in `tests/stablehlo` has a `@main`, and functions that give its `@inputs` and the `@outputs` that XLA
//! computes.

use std::fs;
use std::path::Path;

use rulec_dsl::{Evaluator, Library, bind_inputs};
use rulec_formats::stablehlo::{export, import};
use rulec_ir::{DType, Datum, Graph};

fn library() -> Library {
    Library::new(rulec_stdlib::FILES)
}

fn cases() -> Vec<(String, String)> {
    let folder = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stablehlo")).unwrap();
    let read =
        |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), fs::read_to_string(entry.path()).unwrap());
    let mut cases: Vec<_> = folder.map(|entry| read(entry.unwrap())).collect();
    cases.sort();
    assert!(!cases.is_empty());
    cases
}

fn run(library: &Library, graph: &Graph, inputs: &[Datum]) -> Vec<Datum> {
    Evaluator::new(library, 0).run(graph, inputs.to_vec(), bind_inputs(graph, inputs).unwrap()).unwrap()
}

fn values_of(library: &Library, text: &str, function: &str) -> Vec<Datum> {
    let text = text.replace("@main", "@model").replace(function, "@main");
    run(library, &import(library, &text).unwrap(), &[])
}

fn assert_close(what: &str, found: &[Datum], wanted: &[Datum]) {
    assert_eq!(found.len(), wanted.len(), "{what}");
    for (index, (found, wanted)) in found.iter().zip(wanted).enumerate() {
        let (found, wanted) = (found.as_tensor().unwrap(), wanted.as_tensor().unwrap());
        assert_eq!(found.ty(), wanted.ty(), "{what}, output {index}");
        let (a, b) = (found.to_f64s().unwrap(), wanted.to_f64s().unwrap());
        let tolerance = if wanted.dtype() == DType::F64 { 1e-10 } else { 2e-5 };
        let close = |(a, b): (&f64, &f64)| a == b || (a - b).abs() <= tolerance * b.abs().max(1.0);
        let agree = if wanted.dtype().is_float() { a.iter().zip(&b).all(close) } else { found == wanted };
        assert!(agree, "{what}, output {index}: {a:?} is not {b:?}");
    }
}

#[test]
fn the_gradient_of_a_pool_is_known_by_what_it_adds_with() {
    let has_loop = |combine: &str| {
        let text = format!(
            r#"func.func @main(%x: tensor<5xf32>, %g: tensor<3xf32>, %zero: tensor<f32>) -> tensor<5xf32> {{
              %0 = "stablehlo.select_and_scatter"(%x, %g, %zero) ({{
              ^bb0(%a: tensor<f32>, %b: tensor<f32>):
                %r = stablehlo.compare GE, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
                stablehlo.return %r : tensor<i1>
              }}, {{
              ^bb0(%a: tensor<f32>, %b: tensor<f32>):
                %r = stablehlo.{combine} %a, %b : tensor<f32>
                stablehlo.return %r : tensor<f32>
              }}) {{window_dimensions = array<i64: 3>}} : (tensor<5xf32>, tensor<3xf32>, tensor<f32>) -> tensor<5xf32>
              return %0 : tensor<5xf32>
            }}"#
        );
        import(&library(), &text).unwrap().ops().any(|node| node.attrs.regions().next().is_some())
    };
    assert_eq!(["add", "atan2"].map(has_loop), [false, true]);
}

#[test]
fn each_case_computes_its_outputs_and_does_so_again_once_written() {
    let library = library();
    for (name, text) in cases() {
        let graph = import(&library, &text).unwrap_or_else(|error| panic!("{name}:{error}"));
        let (inputs, outputs) = (values_of(&library, &text, "@inputs"), values_of(&library, &text, "@outputs"));
        assert_close(&name, &run(&library, &graph, &inputs), &outputs);
        let written = export(&library, &graph).unwrap_or_else(|error| panic!("{name}: {error}"));
        let again = import(&library, &written).unwrap_or_else(|error| panic!("{name}, as written:{error}\n{written}"));
        assert_close(&format!("{name}, as written"), &run(&library, &again, &inputs), &outputs);
    }
}

#[test]
fn sizes_take_the_names_that_jax_gave_them_and_stay_exact() {
    let graph = import(&library(), include_str!("../stablehlo/symbolic.mlir")).unwrap();
    let inputs: Vec<String> = graph.inputs.iter().map(|input| input.declared.to_string()).collect();
    assert_eq!(inputs, ["f32[rows, 2]", "f32[rows]"]);
    let outputs: Vec<String> = graph.output_values().map(|value| graph[value].ty.to_string()).collect();
    assert_eq!(outputs, ["f32[2 * rows]", "f32[rows, 2]"]);
}

#[test]
fn a_loop_does_not_carry_what_stays_the_same() {
    let graph = import(&library(), include_str!("../stablehlo/structure.mlir")).unwrap();
    let scan = graph.ops().find(|node| node.op == "onnx.Loop").unwrap();
    // The counter, the state and the rows; the factor is read from outside.
    assert_eq!((scan.results.len(), scan.captures.len()), (3, 1));
}

/// A `@main` of `%x` that returns `%0`, with `body` from line 2 on.
fn module(body: &str) -> String {
    format!("func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{\n{body}\nreturn %0 : tensor<4xf32>\n}}\n")
}

fn mistake(text: &str) -> String {
    import(&library(), text).map(|_| ()).expect_err(text).to_string()
}

#[test]
fn a_mistake_has_its_line_and_column() {
    let unary = "(tensor<4xf32>) -> tensor<4xf32>";
    for (body, wanted) in [
        ("%0 = stablehlo.add %x, %y : tensor<4xf32>", "2:24: `%y` is not defined"),
        ("%0 = stablehlo.add %x, %x#1 : tensor<4xf32>", "2:24: `%x` has no result 1"),
        ("%0 = stablehlo.add %x, %x : tensor<5xf32>", "2:20: `%x` is tensor<4xf32>, but is used as tensor<5xf32>"),
        ("%0 = stablehlo.add %x, %x : tensor<4xf33>", "2:38: the element type `f33` is not supported"),
        ("%0 = stablehlo.add %x, %x : tensor<4xf32", "3:1: expected `>`, found `return`"),
        (
            "%0 = stablehlo.add %x : tensor<4xf32>",
            "2:1: `stablehlo.add` on f32[4]: `stablehlo.add` needs the operand `b`",
        ),
        ("%x = stablehlo.abs %x : tensor<4xf32>", "2:1: `%x` is defined twice"),
        ("%0 = stablehlo.abs %x {gain = 2} : tensor<4xf32>", "2:1: `stablehlo.abs` has no attribute `gain`"),
        (
            "%0 = stablehlo.constant dense<[1.0, 2.0]> : tensor<4xf32>",
            "2:31: this list has 2 items, but the type calls for 4",
        ),
        (
            "%0 = stablehlo.constant dense<\"0x0G\"> : tensor<4xf32>",
            "2:31: this constant has a digit that is not hexadecimal",
        ),
        (
            &format!("%0 = stablehlo.slice %x [0:5] : {unary}"),
            "2:1: `stablehlo.slice` on f32[4]: the range 0:5:1 does not fit",
        ),
        (&format!("%0 = stablehlo.slice %x [0:3] : {unary}"), "2:1: the results of `stablehlo.slice` are declared as"),
        (&format!("%0 = call @f(%x) : {unary}"), "2:1: the module has no function `@f`"),
        (&format!("%0 = call @main(%x) : {unary}"), "2:1: the function `@main` calls itself"),
    ] {
        let found = mistake(&module(body));
        assert!(found.starts_with(wanted), "{body}: {found}");
    }
    assert_eq!(mistake(""), "1:1: the module has no function `@main`");
    assert!(mistake(&"\"a.b\"() ({".repeat(1000)).contains("nested more than 64 deep"));
}

#[test]
fn a_callback_must_name_a_function() {
    let with = |configuration: &str| {
        let call =
            format!("stablehlo.custom_call @tf.call_tf_function(%x) {{called_computations = [@f, @g]{configuration}}}");
        let function =
            |name: &str, op: &str| module(&format!("%0 = stablehlo.{op} %x : tensor<4xf32>")).replace("@main", name);
        module(&format!("%0 = {call} : (tensor<4xf32>) -> tensor<4xf32>"))
            + &function("@f", "abs")
            + &function("@g", "negate")
    };
    let (library, x) = (library(), [rulec_ir::Tensor::vector(vec![1f32; 4]).into()]);
    for callee in ["called_index = 1 : i64", "called_func = @g"] {
        let graph = import(&library, &with(&format!(", tf.backend_config = {{{callee}, has_token = false}}"))).unwrap();
        assert_eq!(run(&library, &graph, &x)[0].as_tensor().unwrap().to_f64s().unwrap(), [-1.0; 4]);
    }
    for (configuration, wanted) in [
        ("", "must hold `called_index` or `called_func`"),
        (", tf.backend_config = {}", "must hold `called_index` or `called_func`"),
        (
            ", tf.backend_config = {called_index = \"g\"}",
            "`called_index` of `stablehlo.custom_call` has the wrong type",
        ),
        (", tf.backend_config = {called_index = 2}", "`called_index` is 2, but the call lists 2 functions"),
        (", tf.backend_config = {called_index = -1}", "`called_index` is -1, but the call lists 2 functions"),
        (", tf.backend_config = {called_func = @h}", "the module has no function `@h`"),
    ] {
        let found = mistake(&with(configuration));
        assert!(found.starts_with("2:1: ") && found.contains(wanted), "{configuration}: {found}");
    }
}

#[test]
fn an_unknown_op_is_written_back_with_its_attributes() {
    let library = library();
    let call = r#"%0 = stablehlo.custom_call @mine(%x) {backend_config = "a\22b", api_version = 2 : i32}"#;
    let graph = import(&library, &module(&format!("{call} : (tensor<4xf32>) -> tensor<4xf32>"))).unwrap();
    let again = import(&library, &export(&library, &graph).unwrap()).unwrap();
    let described = |graph: &Graph| graph.ops().map(|node| (node.op, node.attrs.clone())).collect::<Vec<_>>();
    assert_eq!(described(&graph)[0].0, "custom_call.mine");
    assert_eq!(described(&graph), described(&again));
}

#[test]
fn names_that_mlir_cannot_spell_are_kept() {
    let library = library();
    let mut graph = import(&library, &module("%0 = stablehlo.abs %x : tensor<4xf32>")).unwrap();
    (graph.inputs[0].name, graph.outputs[0].name) = ("serving/x:0".into(), "größe \"1\"".into());
    let again = import(&library, &export(&library, &graph).unwrap()).unwrap();
    assert_eq!((&again.inputs[0].name, &again.outputs[0].name), (&graph.inputs[0].name, &graph.outputs[0].name));
}

/// Whatever a damaged module comes to, reading it ends without a panic, and so does writing it.
#[test]
fn damaged_modules_never_panic() {
    let (library, mut random, mut refused) = (library(), fastrand::Rng::with_seed(1), 0);
    let rounds = std::env::var("RULEC_SEEDS").map_or(40, |rounds| rounds.parse().unwrap());
    for (_, text) in cases() {
        let text = text.split("func.func private @inputs").next().unwrap();
        let words: Vec<&str> = text.split_inclusive(|letter: char| !letter.is_ascii_alphanumeric()).collect();
        for _ in 0..rounds {
            let (mut damaged, at) = (words.clone(), random.usize(..words.len()));
            let end = &words[at][words[at].len() - 1..];
            let number = ["0", "-1", "3", "9223372036854775807"][random.usize(..4)].to_string() + end;
            match random.u8(..5) {
                0 => damaged.truncate(at),
                1 => _ = damaged.remove(at),
                2 => damaged[at] = words[random.usize(..words.len())],
                _ => {
                    let is_number = |word: &&mut &str| {
                        word.starts_with(|first: char| first.is_ascii_digit()) && word.ends_with(end)
                    };
                    damaged[at..].iter_mut().filter(is_number).take(1).for_each(|word| *word = &number);
                }
            }
            match import(&library, &damaged.concat()) {
                Ok(graph) => drop(export(&library, &graph)),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 0);
}
