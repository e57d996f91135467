//! What the runs of one session share, on any device.

use std::sync::Mutex;

use rulec_dsl::Library;
use rulec_ir::Graph;
use rulec_runtime::lock;

/// How many bytes of instances the runs may add to a library, in all and for each node of the model. Those of any
/// few sizes fit, so only a session that keeps meeting new ones starts afresh.
const ROOM: usize = 8 << 20;
const ROOM_PER_NODE: usize = 32 << 10;

pub struct Resources {
    /// With the number of bytes that it may keep.
    library: Mutex<(Library, usize)>,
    room: usize,
    random: Mutex<fastrand::Rng>,
}

impl Resources {
    pub fn new(library: Library, graph: &Graph, seed: u64) -> Resources {
        let room = ROOM + ROOM_PER_NODE * graph.nodes.len();
        let limit = library.bytes_kept() + room;
        Resources { library: (library, limit).into(), room, random: fastrand::Rng::with_seed(seed).into() }
    }

    /// A handle for one thread. Handles share what they have computed, until that is too much to keep.
    pub fn library(&self) -> Library {
        let (library, limit) = &mut *lock(&self.library);
        if library.bytes_kept() > *limit {
            (*library, *limit) = (library.blank(), self.room);
        }
        library.clone()
    }

    pub fn seed(&self) -> u64 {
        lock(&self.random).u64(..)
    }
}
