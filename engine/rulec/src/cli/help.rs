//! The examples that end each command's help, and shell completions.

use clap::CommandFactory;

use super::commands::{CommandLine, Completions};
use super::terminal::print;
use crate::Error;

const OVERVIEW: [&str; 3] =
    ["opt model.onnx -o small.onnx", "run model.onnx --input input_ids=ids.npy", "verify mine.rules"];

const EXAMPLES: &[&str] = &[
    "check mine.rules",
    "test mine.rules",
    "test --bless mine.rules",
    "fmt --check rules/",
    "watch rules/",
    "doc MatMul",
    "lsp",
    "verify mine.rules",
    "verify --stdlib --rule gelu",
    "opt model.onnx -o small.onnx",
    "opt model.onnx -o small.onnx --rules mine.rules --validate",
    "opt model.onnx -o fixed.onnx --dim batch=1",
    "opt model.onnx -o fused.onnx --target onnxruntime",
    "compare model.onnx small.onnx",
    "compare saved_model/ model.onnx --data test_data_set_0 --tolerance 1e-3",
    "run model.onnx --input input_ids=ids.npy",
    "run saved_model/ --data test_data_set_0 --out results",
    "bench model.onnx --dim batch=1 --dim sequence=128 --threads 2 --profile",
    "build model.onnx -o libmodel.so --cpu avx2",
    "build model.onnx -o model.ptx --device cuda --arch sm_90",
    "cache",
    "cache clear",
    "devices --plugin ./libacme.so",
    "inspect model.onnx",
    "inspect model.onnx --html graph.html",
    "explain model.onnx --rules mine.rules --rule my_gelu",
    "completions bash > ~/.local/share/bash-completion/completions/rulec",
];

fn listed<'a>(examples: impl Iterator<Item = &'a str>) -> String {
    examples.fold("Examples:".into(), |text, example| format!("{text}\n  rulec {example}"))
}

pub fn command() -> clap::Command {
    CommandLine::command().after_help(listed(OVERVIEW.into_iter())).mut_subcommands(|command| {
        let own = listed(EXAMPLES.iter().copied().filter(|line| line.split(' ').next() == Some(command.get_name())));
        command.after_help(own)
    })
}

pub fn completions(arguments: &Completions) -> Result<(), Error> {
    let mut script = vec![];
    clap_complete::generate(arguments.shell, &mut command(), "rulec", &mut script);
    print(&String::from_utf8_lossy(&script))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        for example in EXAMPLES.iter().chain(&OVERVIEW) {
            let words = example.split(' ').take_while(|word| *word != ">");
            command().try_get_matches_from(["rulec"].into_iter().chain(words)).unwrap();
        }
        for command in command().get_subcommands() {
            assert!(command.get_after_help().unwrap().to_string().contains("rulec"), "{}", command.get_name());
        }
    }
}
