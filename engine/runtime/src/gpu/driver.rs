//! What the host needs of a GPU: memory, copies, streams, modules and launches.

use rulec_codegen::Grids;
use rulec_codegen::gpu::Architecture;

use crate::{RunError, Traffic};

/// Bytes of the device's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub address: u64,
    pub size: usize,
}

impl Span {
    pub fn end(&self) -> u64 {
        self.address + self.size as u64
    }
}

/// Who besides rulec may have queued work on some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Users {
    Nobody,
    /// By its handle, in which 1 is the legacy default stream.
    Stream(u64),
    Anyone,
}

impl Users {
    pub(super) fn and(self, others: Users) -> Users {
        match (self, others) {
            (Users::Nobody, users) | (users, Users::Nobody) => users,
            _ if self == others => self,
            _ => Users::Anyone,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Parameter {
    Integer(i64),
    /// An address `offset` bytes into `buffer`, which the kernel is not to leave.
    Pointer {
        buffer: Span,
        offset: i64,
    },
}

#[derive(Clone, Debug)]
pub struct Call {
    /// Its position in the plan's launches.
    pub number: usize,
    pub label: String,
    pub kernel: usize,
    /// From 1 to `i32::MAX`.
    pub blocks: u32,
    pub threads: u32,
    pub shared_bytes: u32,
    pub parameters: Vec<Parameter>,
}

/// Each of its types gives back what it holds when it is dropped. A stream does its work in order, and may report a
/// failure at any later call.
pub trait Driver: Send + Sync + 'static {
    type Memory: Send + Sync;
    /// Memory of the host that the device can copy to and from by itself.
    type Pinned: Send;
    type Module: Send + Sync;
    type Stream: Send;
    /// A series of launches, which costs the host about as much to replay as one does to start.
    type Recording: Send;

    /// How often a profile repeats a launch, so that the time to start and wait for it does not hide its own.
    const TIMED_REPEATS: usize;

    /// The one whose code suits it best.
    fn architecture(&self) -> Architecture;

    /// The memory and its address, which is a multiple of 256. `size` is not 0.
    fn allocate(&self, size: usize) -> Result<(Self::Memory, u64), RunError>;

    /// The memory and its start. `size` is not 0.
    fn pin(&self, size: usize) -> Result<(Self::Pinned, *mut u8), RunError>;

    /// The text has the kernels of `grids`, named as [`rulec_codegen::Kernels::symbol`] names them.
    fn load(&self, ptx: &str, grids: &Grids) -> Result<Self::Module, RunError>;

    fn stream(&self) -> Result<Self::Stream, RunError>;

    /// As other frameworks know it.
    fn handle(stream: &Self::Stream) -> u64;

    /// Whether these bytes are of its memory, as far as it can tell. There are some.
    fn has(&self, span: Span) -> bool;

    /// Queues a copy.
    ///
    /// # Safety
    /// `from` has as many bytes as `to`, and they stay as they are until the stream has been waited for.
    unsafe fn upload(&self, stream: &Self::Stream, to: Span, from: *const u8) -> Result<(), RunError>;

    /// Queues a copy.
    ///
    /// # Safety
    /// `to` has room for the bytes, and nothing else uses it until the stream has been waited for.
    unsafe fn download(&self, stream: &Self::Stream, from: Span, to: *mut u8) -> Result<(), RunError>;

    /// Queues a copy within its memory. The two sides do not overlap.
    fn copy(&self, stream: &Self::Stream, to: Span, from: u64) -> Result<(), RunError>;

    /// Queues a fill with zeros.
    fn clear(&self, stream: &Self::Stream, span: Span) -> Result<(), RunError>;

    /// Queues a launch. Only the simulator knows its traffic.
    ///
    /// # Safety
    /// The call has the parameters that its kernel takes. Its buffers and the module outlive the launch.
    unsafe fn launch(
        &self,
        stream: &Self::Stream,
        module: &Self::Module,
        call: &Call,
    ) -> Result<Option<Traffic>, RunError>;

    /// Runs nothing.
    ///
    /// # Safety
    /// As for [`Driver::launch`], at every replay.
    unsafe fn record(&self, module: &Self::Module, calls: &[Call]) -> Result<Self::Recording, RunError>;

    fn replay(&self, stream: &Self::Stream, recording: &Self::Recording) -> Result<(), RunError>;

    fn synchronize(&self, stream: &Self::Stream) -> Result<(), RunError>;

    /// Until the work that they have queued is done.
    fn wait_for(&self, users: Users) -> Result<(), RunError>;
}
