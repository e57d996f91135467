//! Forking a process whose other threads are at work in rulec.
//!
//! A child has only the thread that forked. Any lock that another held, in LLVM, the table of names or a session, stays
//! locked there for ever. So each thread says when it is [`Busy`], and a fork first [pauses](pause) until none is.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

/// A parked thread would be one more thing that the child inherits, so waiting is done by sleeping.
const NAP: Duration = Duration::from_millis(1);

/// How many [`Busy`] and [`Errand`] values there are.
static AT_WORK: AtomicUsize = AtomicUsize::new(0);
static PAUSED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// How many of those are this thread's [`Busy`] values.
    static OWN: Cell<usize> = const { Cell::new(0) };
    static HAS_PAUSED: Cell<bool> = const { Cell::new(false) };
}

/// No other thread forks while this lasts. It stays on its thread.
pub struct Busy(PhantomData<*const ()>);

impl Busy {
    /// Waits for a fork that has begun.
    pub fn begin() -> Busy {
        AT_WORK.fetch_add(1, SeqCst);
        while PAUSED.load(SeqCst) && OWN.get() == 0 && !HAS_PAUSED.get() {
            AT_WORK.fetch_sub(1, SeqCst);
            thread::sleep(NAP);
            AT_WORK.fetch_add(1, SeqCst);
        }
        OWN.set(OWN.get() + 1);
        Busy(PhantomData)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        OWN.set(OWN.get() - 1);
        AT_WORK.fetch_sub(1, SeqCst);
    }
}

/// Work that a busy thread hands to another. No thread forks until it is done.
pub struct Errand(());

impl Errand {
    pub fn begin() -> Errand {
        AT_WORK.fetch_add(1, SeqCst);
        Errand(())
    }
}

impl Drop for Errand {
    fn drop(&mut self) {
        AT_WORK.fetch_sub(1, SeqCst);
    }
}

/// Waits until no other thread is at work, and keeps it so until this one calls [`resume_parent`] or [`resume_child`].
pub fn pause() {
    while PAUSED.swap(true, SeqCst) {
        thread::sleep(NAP);
    }
    HAS_PAUSED.set(true);
    while AT_WORK.load(SeqCst) > OWN.get() {
        thread::sleep(NAP);
    }
}

pub fn resume_parent() {
    if HAS_PAUSED.replace(false) {
        PAUSED.store(false, SeqCst);
    }
}

pub fn resume_child() {
    // A thread that was waiting to begin may have been counted just then.
    AT_WORK.store(OWN.get(), SeqCst);
    HAS_PAUSED.set(false);
    PAUSED.store(false, SeqCst);
}
