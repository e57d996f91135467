//! A line on the terminal that says what long work is being done.

use std::io::{self, IsTerminal};
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// A command that ends sooner shows nothing.
const QUIET: Duration = Duration::from_secs(1);

static LINE: OnceLock<ProgressBar> = OnceLock::new();

/// Names the work from now on, as in "compiling".
pub fn doing(work: impl Into<String>) {
    if io::stderr().is_terminal() {
        LINE.get_or_init(start).set_message(work.into());
    }
}

fn start() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("the template is valid");
    let line = ProgressBar::hidden().with_style(style);
    let shown = line.clone();
    let _ = thread::Builder::new().spawn(move || {
        thread::sleep(QUIET);
        if !shown.is_finished() {
            shown.set_draw_target(ProgressDrawTarget::stderr());
            shown.enable_steady_tick(Duration::from_millis(200));
        }
    });
    line
}

/// Keeps the line out of the way of what `write` writes.
pub fn aside<T>(write: impl FnOnce() -> T) -> T {
    match LINE.get() {
        Some(line) => line.suspend(write),
        None => write(),
    }
}

pub fn end() {
    LINE.get().into_iter().for_each(ProgressBar::finish_and_clear);
}
