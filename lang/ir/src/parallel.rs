//! Sharing the compiler's own work among the cores. No result depends on how many there are.

use std::panic::resume_unwind;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

/// Of a thread that parses, types or compiles, which go as deep as their input nests. Untouched pages cost nothing.
pub const STACK_SIZE: usize = 512 << 20;

/// What `work` makes of each item, in their order. It takes at most `threads`, of which the caller's is one.
pub fn map<T: Sync, R: Send>(items: &[T], threads: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    map_with(&(), items, threads, |(), item| work(item))
}

/// The same, where each thread has a clone of `own`.
pub fn map_with<S: Clone + Send, T: Sync, R: Send>(
    own: &S,
    items: &[T],
    threads: usize,
    work: impl Fn(&S, &T) -> R + Sync,
) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let share = |own: &S| {
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        Vec::from_iter(taken.map_while(|at| Some((at, work(own, items.get(at)?)))))
    };
    let wanted = threads.min(items.len());
    let count = if wanted > 1 { thread::available_parallelism().map_or(1, usize::from).min(wanted) } else { 1 };
    let mut results = thread::scope(|scope| {
        // The others do the share of a thread that the system refuses to start.
        let start = |_| {
            let (own, share) = (own.clone(), &share);
            thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, move || share(&own)).ok()
        };
        let others = Vec::from_iter((1..count).filter_map(start));
        let mut results = share(own);
        results.extend(others.into_iter().flat_map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic))));
        results
    });
    results.sort_unstable_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_item_is_done_once_and_keeps_its_place() {
        for (count, threads) in [(0, 4), (1, 4), (1000, 0), (1000, 4)] {
            let (items, calls) = (Vec::from_iter(0..count), AtomicUsize::new(0));
            let doubled = map(&items, threads, |item| {
                calls.fetch_add(1, Relaxed);
                thread::yield_now();
                2 * item
            });
            assert_eq!((doubled, calls.into_inner()), (Vec::from_iter((0..count).map(|item| 2 * item)), count));
        }
    }
}
