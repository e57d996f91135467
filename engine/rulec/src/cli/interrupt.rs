//! Ctrl-C, and the other signals that ask a process to stop.

use std::{mem, ptr, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// On such a signal the process deletes its unfinished files and then dies of it, so that a shell's loop stops too.
pub fn stop_cleanly() {
    let Ok(mut signals) = Signals::new([SIGINT, SIGTERM, SIGHUP].into_iter().filter(|&signal| !is_ignored(signal)))
    else {
        return;
    };
    let _ = thread::Builder::new().name("rulec-signals".into()).spawn(move || {
        for signal in &mut signals {
            crate::tools::discard_unfinished(|| {
                super::progress::end();
                let _ = emulate_default_handler(signal);
            });
        }
    });
}

/// As under `nohup`.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills in the old one.
    unsafe {
        let mut old: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut old) == 0 && old.sa_sigaction == libc::SIG_IGN
    }
}
