//! The formatter and the lints.

use itertools::Itertools;
use rulec_dsl::{File, Library, Token, tokens};

const TOUR: &str = include_str!("../../../spec-tests/language/tour.rules");

fn formatted(text: &str) -> String {
    let mut library = Library::new(&[]);
    let file = library.set_file("a.rules", text);
    library.formatted(file).unwrap_or_else(|errors| panic!("{}", errors[0].render(false)))
}

/// The syntax trees, without their spans.
fn meaning(text: &str) -> String {
    let mut library = Library::new(&[]);
    let file = library.set_file("a.rules", text);
    let trees = library.items(file).map(|key| format!("{:?}", library.parse(key).unwrap())).join("\n");
    trees
        .split("Span {")
        .map(|piece| piece.split_once('}').filter(|_| piece.starts_with(" start")).map_or(piece, |(_, rest)| rest))
        .collect()
}

fn comments(text: &str) -> Vec<&str> {
    tokens(text).filter(|(token, _)| *token == Token::Comment).map(|(_, span)| text[span].trim_end()).collect()
}

/// Other white space, more comments, and line breaks after commas and opening brackets.
fn scrambled(text: &str, random: &mut fastrand::Rng) -> String {
    let mut scrambled = String::new();
    for (token, span) in tokens(text) {
        let choices: &[&str] = match (token, &text[span.clone()]) {
            (Token::Space, _) => &["", "\t", "   "],
            (Token::Newline, _) => &["", "", "\n\n", " \r\n", "\t// é 𝛑 \r\n"],
            (_, "," | "(" | "[" | "{") => &["", "", "", " ", "\n", " // ) \"\n"],
            _ => &[""],
        };
        scrambled.extend([&text[span], choices[random.usize(..choices.len())]]);
    }
    scrambled
}

#[test]
fn formatting_is_idempotent_and_keeps_comments_and_meaning() {
    let mut random = fastrand::Rng::with_seed(4);
    for text in rulec_stdlib::FILES.iter().map(|(_, text)| *text).chain([TOUR]) {
        let text = scrambled(text, &mut random);
        let once = formatted(&text);
        assert_eq!(formatted(&once), once);
        assert_eq!(comments(&once), comments(&text));
        assert!(meaning(&once) == meaning(&text), "{once}");
    }
}

#[test]
fn spacing_and_indentation_are_restored() {
    let flattened =
        TOUR.lines().map(|line| line.trim().replace(", ", ",").replace(" = ", "=").replace(" * ", "*")).join(" \r\n");
    let code = |text: &str| text.lines().filter(|line| !line.starts_with("//")).join("\n");
    assert_eq!(code(&formatted(&flattened)), code(TOUR));
}

#[test]
fn a_line_that_starts_an_expression_is_told_from_one_that_continues() {
    assert_eq!(
        formatted("\n\nfn f (x){\n\nlet y=x [1 : ]\n+x\n\n\n- y // why\n// last\n}fn g(x)={let y=x -1 y??- 2}"),
        "fn f(x) {\n    let y = x[1:]\n        + x\n\n    -y  // why\n    // last\n} \
         fn g(x) = { let y = x - 1  y ?? -2 }\n"
    );
}

fn warnings(library: &Library, file: File) -> Vec<String> {
    assert_eq!(library.check(file), []);
    library
        .lint(file)
        .iter()
        .map(|found| format!("{} {}", found.code, &library.text(file)[found.span.clone()]))
        .collect()
}

#[test]
fn lints_find_what_they_should_and_no_more() {
    let cases: &[(&str, &[&str])] = &[
        ("rule a { Mul(x, y) let k = 1 => x }", &["W0501 y", "W0501 k"]),
        ("fn f(a, b, _c) = [1 for i in a]", &["W0501 b", "W0501 i"]),
        ("fn f(x) { let x = 1  x }", &["W0501 x"]),
        ("rule a { Cast?(x, to = t) * y => y }", &["W0501 x", "W0501 t"]),
        ("rule a { y @ Neg(_) => remark(\"{y.shape}\") } fn f(a, b) { require a, \"{b}\"  1 }", &[]),
        ("rule a { MatMul(x, w: const[K, N]) for each (w, N) => [Relu(v) for v in w] }", &[]),
        ("rule a { Neg(Neg(x)) => x } rule b { Neg(Neg(Abs(y: f32))) => Abs(y) }", &["W0502 b"]),
        ("rule a { x * 1 if x.rank > 0 => x } rule b { y * 1 if y.rank > 0 => y }", &["W0502 b"]),
        ("rule a { Neg(Neg(x)) => x } rule b { Neg(Neg(-y)) => -y } pass p = rewrite [b, a]", &[]),
        ("rule b { Neg(Neg(-y)) => -y } rule a { Neg(Neg(x)) => x } pass p = rewrite [a, b]", &["W0502 b"]),
        ("rule a { Neg(Neg(x)) => x } rule b { Neg(Neg(-y)) => -y } pass p = saturate [a, b] minimize nodes", &[]),
        ("rule a { Cast(x, to = _) => x } rule b { Cast(Cast(x, to = _), to = t) => Cast(x, to = t) }", &[]),
        ("rule a { Max(x, x) => x } rule b { Max(x, y) => Max(y, x) }", &[]),
        ("rounding rule a { Neg(Neg(x)) => x } rule b { Neg(Neg(-y)) => -y }", &[]),
        ("rule a { Neg(x) if x.rank > 0 and 1 > 2 => x }", &["W0503 1 > 2"]),
        ("rule a { Neg(x: [_, _]) if x.rank == 3 => x }", &["W0503 x.rank == 3"]),
        ("rule a { Neg(x) if x.rank > 1 if x.rank < 2 => x }", &["W0503 x.rank < 2"]),
        ("rule a { Neg(x: float) if x.dtype == i32 => x }", &["W0503 x.dtype == i32"]),
        ("rule a { Elu(x, alpha = a) if a > 0 and a < 1 => x }", &[]),
        ("rule a { Neg(x: [_]) let x = Unsqueeze(x, [0]) if x.rank == 2 => x }", &[]),
        ("rule a { Neg(Abs(x)) => Neg(Abs(x)) }", &["W0503 Neg(Abs(x))"]),
        (TOUR, &[]),
    ];
    let mut library = Library::new(rulec_stdlib::FILES);
    for (text, expected) in cases {
        let file = library.set_file("a.rules", &format!("use onnx\n{text}"));
        assert_eq!(warnings(&library, file), *expected, "{text}");
    }
}

#[test]
fn the_standard_library_has_no_warnings() {
    let library = Library::new(rulec_stdlib::FILES);
    let warnings = library.standard_files().iter().flat_map(|&file| library.lint(file));
    let report: String = warnings.map(|warning| warning.render(false)).collect();
    assert!(report.is_empty(), "{report}");
}
