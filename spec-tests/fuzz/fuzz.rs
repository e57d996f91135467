//! Gives each input to the reader that `RULEC_FUZZ` names. Any result but a panic is right.
//!
//! The readers of files get theirs in the current folder, where a SavedModel finds its `variables`.
#![no_main]

use std::cell::RefCell;
use std::path::Path;
use std::{env, fs};

use rulec_dsl::ast::Item;
use rulec_dsl::{File, Library, print_graph};
use rulec_formats::{Files, onnx, stablehlo, tensorflow};

/// A library keeps every op instance that it is asked for, so it serves only this many inputs.
const INPUTS_PER_LIBRARY: usize = 500;

thread_local! {
    static LIBRARY: RefCell<(Library, usize)> = RefCell::new((Library::new(rulec_stdlib::FILES), 0));
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (reader, text) = (env::var("RULEC_FUZZ").expect("RULEC_FUZZ names a reader"), String::from_utf8_lossy(data));
    LIBRARY.with_borrow_mut(|(library, inputs)| {
        *inputs += 1;
        if *inputs % INPUTS_PER_LIBRARY == 0 {
            *library = Library::new(rulec_stdlib::FILES);
        }
        rulec_session::with_deep_stack(|| match reader.as_str() {
            "rules" => rules(library, &text),
            "graph" => graph(library, &text),
            "stablehlo" => drop(stablehlo::import(library, &text)),
            "onnx" => onnx_model(library, data),
            "tensorflow" => tensorflow_model(library, data),
            "checkpoint" => checkpoint(data),
            other => panic!("there is no reader `{other}`"),
        });
    });
});

/// The file, unless it has mistakes.
fn checked(library: &mut Library, text: &str) -> Option<File> {
    let file = library.set_file("input", text);
    let mistakes = library.check(file);
    mistakes.iter().take(3).for_each(|mistake| drop(mistake.render(false)));
    mistakes.is_empty().then_some(file)
}

fn rules(library: &mut Library, text: &str) {
    checked(library, text);
    let file = library.set_file("input", text);
    drop(library.formatted(file));
}

fn graph(library: &mut Library, text: &str) {
    let Some(file) = checked(library, text) else { return };
    for key in library.items(file) {
        if let Ok(Item::Graph(item)) = library.parse(key)
            && let Ok(graph) = library.build_graph(key, item, &item.result)
        {
            print_graph(library, &graph, &mut |_| ("data".into(), 0));
        }
    }
}

fn onnx_model(library: &Library, data: &[u8]) {
    if let Ok(model) = onnx::from_bytes(data.to_vec())
        && let Ok((graph, envelope)) = onnx::import(library, &model, &Default::default())
    {
        drop(onnx::export(library, &graph, &envelope));
    }
}

/// A new file, since the old one may still be mapped.
fn written<'a>(name: &'a str, data: &[u8]) -> &'a Path {
    let _ = fs::remove_file(name);
    fs::write(name, data).expect("the current folder can be written to");
    Path::new(name)
}

fn tensorflow_model(library: &Library, data: &[u8]) {
    let path = written(if data.starts_with(b"node") { "graph.pbtxt" } else { "saved_model.pb" }, data);
    // Binary data may be either kind of model, and the name says which it is taken for.
    for path in [path, written("graph.pb", data)] {
        drop(tensorflow::read(library, &Files::default(), path, &Default::default()));
    }
}

/// The input is a shard and then an index, after two bytes that give the shard's length.
fn checkpoint(data: &[u8]) {
    let Some((length, rest)) = data.split_first_chunk() else { return };
    let (shard, index) = rest.split_at(rest.len().min(u16::from_le_bytes(*length).into()));
    written("input.index", index);
    written("input.data-00000-of-00001", shard);
    if let Ok(checkpoint) = tensorflow::Checkpoint::open(&Files::default(), Path::new("input")) {
        checkpoint.names().for_each(|name| drop((checkpoint.tensor(name), checkpoint.verify(name))));
    }
}
