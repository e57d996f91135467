//! The command line: from arguments to text. It uses only the public API.

mod bench;
mod commands;
mod compare;
mod flags;
mod help;
mod interrupt;
mod machine;
mod models;
mod progress;
mod rules;
mod run;
mod terminal;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Instant;
use std::{io, thread};

use clap::FromArgMatches;

use crate::tools::{self, STACK_SIZE};
use crate::{Error, ErrorKind};
use commands::{Command, CommandLine};

/// Runs the `rulec` command, and handles the process's signals from then on. The first word is its name.
pub fn command_line(words: Vec<OsString>) -> ExitCode {
    let started = Instant::now();
    let parsed = CommandLine::from_arg_matches(&help::command().get_matches_from(words));
    let command = parsed.unwrap_or_else(|error| error.exit()).command;
    interrupt::stop_cleanly();
    let worker = thread::Builder::new().name("rulec".into()).stack_size(STACK_SIZE);
    let outcome = match worker.spawn(move || execute(command, started)).map(thread::JoinHandle::join) {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(panic)) => std::panic::resume_unwind(panic),
        Err(error) => Err(Error::new(ErrorKind::Limit, format!("cannot start a thread: {error}"))),
    };
    progress::end();
    if outcome.inspect_err(terminal::report).unwrap_or(false) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Says whether the command succeeded.
fn execute(command: Command, started: Instant) -> Result<bool, Error> {
    match command {
        Command::Check(arguments) => return rules::check(arguments),
        Command::Test(arguments) => return rules::test(arguments),
        Command::Verify(arguments) => return rules::verify(arguments),
        Command::Compare(arguments) => return compare::compare(arguments),
        Command::Fmt(arguments) => return tools::format(&arguments.paths, arguments.check, &mut terminal::listen),
        Command::Lsp(_) => tools::serve_editor(io::stdin().lock(), io::stdout().lock())?,
        Command::Watch(arguments) => rules::watch(arguments)?,
        Command::Doc(arguments) => terminal::print(&tools::reference(arguments.name.as_deref(), &arguments.rules)?)?,
        Command::Opt(arguments) => models::opt(arguments)?,
        Command::Build(arguments) => models::build(arguments)?,
        Command::Inspect(arguments) => models::inspect(arguments)?,
        Command::Explain(arguments) => models::explain(arguments)?,
        Command::Run(arguments) => run::run(&arguments)?,
        Command::Bench(arguments) => bench::bench(&arguments, started)?,
        Command::Cache(arguments) => machine::cache(arguments)?,
        Command::Devices(arguments) => machine::devices(arguments)?,
        Command::Completions(arguments) => help::completions(&arguments)?,
    }
    Ok(true)
}
