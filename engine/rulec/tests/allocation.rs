//! A warm run allocates nothing but its outputs. This has a process to itself, as it counts for every thread.
#![cfg(feature = "llvm")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use rulec::{Model, Options, SessionOptions, Tensor};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, SeqCst);
        BYTES.fetch_add(layout.size(), SeqCst);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_warm_run_allocates_only_its_outputs() {
    let model = Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/block.graph"), &Options::default()).unwrap();
    let session = model.session(&SessionOptions { threads: Some(2), ..SessionOptions::default() }).unwrap();
    let input = |batch: usize, length: usize| Tensor::new(vec![batch, length, 64], vec![0.5f32; batch * length * 64]);
    session.run([("x", input(4, 200))]).unwrap();
    // The sizes that it has seen, and new ones.
    for x in [input(4, 200), input(1, 7), input(3, 90)] {
        let before = [&ALLOCATIONS, &BYTES].map(|count| count.load(SeqCst));
        let outputs = session.run([("x", x)]).unwrap();
        let after = [&ALLOCATIONS, &BYTES].map(|count| count.load(SeqCst));
        // The list, and the output's elements, shape and reference count.
        assert_eq!(after[0] - before[0], 4);
        assert!(after[1] - before[1] < outputs[0].as_tensor().unwrap().bytes().len() + 512);
    }
}
