//! Standard output and standard error, either of which may be closed.

use std::env;
use std::io::{self, IsTerminal, Write};

use rulec_ir::refuse;

use super::progress::aside;
use crate::{Error, Report};

/// Writes a result. A reader that has left, as `head` does, changes neither the files written nor the exit status.
pub fn print(text: &str) -> Result<(), Error> {
    let mut out = io::stdout();
    match aside(|| out.write_all(text.as_bytes()).and_then(|()| out.flush())) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => refuse!("cannot write to standard output: {error}"),
        _ => Ok(()),
    }
}

pub fn report(error: &Error) {
    let color = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    tell(&error.render(color));
}

pub fn warn(report: &Report) {
    report.warnings.iter().for_each(|warning| tell(&format!("warning: {warning}\n")));
}

pub fn tell(text: &str) {
    // There is nowhere left to report a failure.
    let _ = aside(|| io::stderr().write_all(text.as_bytes()));
}
