//! The command line: one module for each command.

mod arguments;
mod around;
mod bench;
mod bless;
mod build;
mod cache;
mod check;
mod checks;
mod data;
mod devices;
mod doc;
mod explain;
mod fmt;
mod help;
mod inspect;
mod interrupt;
mod loss;
mod lsp;
mod opt;
mod page;
mod placing;
mod progress;
mod run;
mod terminal;
mod test;
mod verify;
mod watch;

use std::ffi::OsString;
use std::process::ExitCode;
use std::thread;
use std::time::Instant;

use clap::FromArgMatches;
use rulec_ir::OpError;
use rulec_runtime::STACK_SIZE;

use crate::Error;
use arguments::{Command, CommandLine};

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
        Err(error) => Err(OpError(format!("cannot start a thread: {error}")).into()),
    };
    progress::end();
    outcome.unwrap_or_else(|error| {
        terminal::report(&error);
        ExitCode::FAILURE
    })
}

fn execute(command: Command, started: Instant) -> Result<ExitCode, Error> {
    match command {
        Command::Check(arguments) => return check::check(&arguments),
        Command::Test(arguments) => return test::test(&arguments),
        Command::Verify(arguments) => return verify::verify(&arguments),
        Command::Fmt(arguments) => return fmt::fmt(&arguments),
        Command::Lsp(_) => return lsp::lsp(),
        Command::Watch(arguments) => watch::watch(&arguments)?,
        Command::Doc(arguments) => doc::doc(&arguments)?,
        Command::Opt(arguments) => opt::opt(&arguments)?,
        Command::Run(arguments) => run::run(&arguments)?,
        Command::Bench(arguments) => bench::bench(&arguments, started)?,
        Command::Build(arguments) => build::build(&arguments)?,
        Command::Cache(arguments) => cache::cache(&arguments)?,
        Command::Devices(arguments) => devices::devices(&arguments)?,
        Command::Inspect(arguments) => inspect::inspect(&arguments)?,
        Command::Explain(arguments) => explain::explain(&arguments)?,
        Command::Completions(arguments) => help::completions(&arguments)?,
    }
    Ok(ExitCode::SUCCESS)
}
