//! Standard output and standard error, either of which may be closed.

use std::env;
use std::io::{self, IsTerminal, Write};

use super::progress::aside;
use crate::{Error, ErrorKind, Report};

/// Writes a result. A reader that has left, as `head` does, changes neither the files written nor the exit status.
pub fn print(text: &str) -> Result<(), Error> {
    let mut out = io::stdout();
    match aside(|| out.write_all(text.as_bytes()).and_then(|()| out.flush())) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::new(ErrorKind::File, format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn has_color(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub fn report(error: &Error) {
    tell(&error.render(has_color(&io::stderr())));
}

/// Results go to standard output, and mistakes to standard error.
pub fn listen(found: Result<String, Error>) -> Result<(), Error> {
    print(&found.inspect_err(report).unwrap_or_default())
}

pub fn warn(report: &Report) {
    report.warnings.iter().for_each(|warning| tell(&format!("warning: {warning}\n")));
}

pub fn tell(text: &str) {
    // There is nowhere left to report a failure.
    let _ = aside(|| io::stderr().write_all(text.as_bytes()));
}
