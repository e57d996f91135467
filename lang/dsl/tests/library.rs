//! The library as a whole: it checks, and an edit redoes only what depends on it.

use std::sync::{Arc, Mutex};

use rulec_dsl::{Call, Library};
use rulec_ir::{Attrs, DType, Dim, TensorType};

#[test]
fn the_standard_library_checks() {
    let library = Library::new(rulec_stdlib::FILES);
    let problems = library.standard_files().iter().flat_map(|&file| library.check(file));
    let report: String = problems.map(|problem| problem.render(false)).collect();
    assert!(report.is_empty(), "{report}");
}

#[test]
fn an_unknown_name_in_quotes_is_marked_whole() {
    let (mut library, text) = (Library::new(rulec_stdlib::FILES), "fn f() = `größe€`.shape");
    let file = library.set_file("mine.rules", text);
    let [problem] = &library.check(file)[..] else { panic!("there is one mistake") };
    assert_eq!(&text[problem.span.clone()], "`größe€`");
    assert!(problem.render(false).contains("`größe€` is not defined"));
}

/// A library, and a function that counts the runs of a query since it was last called.
fn observed() -> (Library, impl Fn(&str) -> usize) {
    let log = Arc::new(Mutex::new(Vec::<String>::new()));
    let writer = log.clone();
    let library = Library::observed(rulec_stdlib::FILES, move |query| writer.lock().unwrap().push(query));
    (library, move |query: &str| log.lock().unwrap().drain(..).filter(|run| run.starts_with(query)).count())
}

#[test]
fn editing_one_rule_checks_only_that_rule() {
    let (mut library, runs) = observed();
    let text =
        "use onnx\nrule a { Neg(Neg(x)) => x }\nrule b { Relu(Relu(x)) => Relu(x) }\nrule c { Abs(Neg(x)) => Abs(x) }";
    let file = library.set_file("mine.rules", text);
    assert_eq!(library.check(file), []);
    assert_eq!(runs("check_item"), 4);

    library.set_file("mine.rules", &format!("// moves every item\n{}", text.replace("=> Relu(x)", "=> Relu(y)")));
    assert_eq!(library.check(file).iter().map(|problem| problem.position()).collect::<Vec<_>>(), [(4, 32)]);
    assert_eq!(runs("check_item"), 1);
}

#[test]
fn editing_one_rule_lints_only_that_rule() {
    let (mut library, runs) = observed();
    let text = "use onnx\nrule a { Neg(Neg(x)) => x }\nrule b { Max(x, x) => x }\nrule c { Abs(Neg(x)) => Abs(x) }";
    let file = library.set_file("mine.rules", text);
    assert_eq!(library.lint(file), []);
    assert_eq!(runs("lint_item"), 4);

    library.set_file("mine.rules", &text.replace("Max(x, x)", "Max(x, other)"));
    assert_eq!(library.lint(file).len(), 1);
    assert_eq!(runs("lint_item"), 1);
}

#[test]
fn an_op_is_parsed_on_first_use_and_instantiated_once() {
    let (library, runs) = observed();
    let operand = Some(TensorType::new(DType::F32, [Dim::named("N")]).into());
    let call = Call {
        op: "onnx.Neg".into(),
        attrs: Attrs::default(),
        operands: vec![operand],
        captures: vec![],
        results: None,
    };
    library.instantiate(call.clone()).unwrap();
    assert_eq!(runs("parse"), 2, "`onnx.Neg` and `core.neg`");
    library.instantiate(call).unwrap();
    assert_eq!(runs("instantiate"), 0);
}
