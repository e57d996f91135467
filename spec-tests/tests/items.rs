//! The `test` items of the standard library and of `language/`.

use rulec_dsl::{File, ItemKind, Library};

/// How many tests ran, and the report of each mistake and failure.
fn run_items(library: &Library, file: File) -> (usize, String) {
    let tests: Vec<_> = library.items(file).filter(|key| key.kind == ItemKind::Test).collect();
    let failures = tests.iter().filter_map(|&key| rulec_optimize::run_test(library, key).err());
    (tests.len(), library.check(file).into_iter().chain(failures).map(|problem| problem.render(false)).collect())
}

#[test]
fn the_standard_library_passes_its_tests() {
    let library = Library::new(rulec_stdlib::FILES);
    let (counts, reports): (Vec<usize>, String) =
        library.standard_files().iter().map(|&file| run_items(&library, file)).unzip();
    assert!(reports.is_empty(), "{reports}");
    assert!(counts.iter().sum::<usize>() > 0);
}

#[test]
fn the_language_means_what_its_manual_says() {
    insta::glob!("..", "language/*.rules", |path| {
        let mut library = Library::new(rulec_stdlib::FILES);
        let file = library.set_file(&path.display().to_string(), &std::fs::read_to_string(path).unwrap());
        let (count, report) = run_items(&library, file);
        assert!(report.is_empty(), "{report}");
        assert!(count > 0, "{} has no tests", path.display());
    });
}

#[test]
fn the_examples_in_the_docs_check_and_pass() {
    let mut examples = 0;
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let pages = std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    for page in pages.chain([root.join("README.md")]).filter(|page| page.extension().is_some_and(|kind| kind == "md")) {
        let text = std::fs::read_to_string(&page).unwrap();
        let blocks: Vec<&str> = text.split("```rules\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
        examples += blocks.len();
        let mut library = Library::new(rulec_stdlib::FILES);
        let file = library.set_file(&page.display().to_string(), &format!("use onnx\n{}", blocks.concat()));
        let (_, report) = run_items(&library, file);
        assert!(report.is_empty(), "{report}");
    }
    assert!(examples > 0);
}

#[test]
fn a_test_fails_if_the_form_or_the_values_differ() {
    let mut library = Library::new(rulec_stdlib::FILES);
    let text = r#"use onnx
        rule wrong { Tanh(x) => Relu(x) }
        test "form" { graph(x: f32[4]) { Tanh(x) } => unchanged }
        test "values" { graph(x: f32[4]) { Tanh(x) } => Relu(x) }"#;
    let file = library.set_file("wrong.rules", text);
    let (_, report) = run_items(&library, file);
    assert!(report.contains("\"form\" failed: the result is"), "{report}");
    assert!(report.contains("\"values\" failed: the result has the expected form, but on random inputs"), "{report}");
}
