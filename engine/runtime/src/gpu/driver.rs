//! What the host needs of a GPU: memory, copies, streams, modules and launches.

use rulec_ir::OpError;

use super::Architecture;

/// Bytes of the device's memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub address: u64,
    pub size: usize,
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
    pub parameters: Vec<Parameter>,
}

/// Each of its types gives back what it holds when it is dropped. A stream does its work in order, and may report a
/// failure at any later call.
pub trait Driver: Send + Sync + 'static {
    type Memory: Send + Sync;
    type Module: Send + Sync;
    type Stream: Send;
    /// A series of launches, which costs the host about as much to replay as one does to start.
    type Recording: Send;

    /// The newest whose code it runs.
    fn architecture(&self) -> Architecture;

    /// The memory and its address, which is a multiple of 256. `size` is not 0.
    fn allocate(&self, size: usize) -> Result<(Self::Memory, u64), OpError>;

    /// The text has this many kernels, named as [`rulec_codegen::Kernels::symbol`] names them.
    fn load(&self, ptx: &str, kernels: usize) -> Result<Self::Module, OpError>;

    fn stream(&self) -> Result<Self::Stream, OpError>;

    /// Like `download`, it waits for the stream and then for the copy.
    fn upload(&self, stream: &Self::Stream, address: u64, bytes: &[u8]) -> Result<(), OpError>;

    fn download(&self, stream: &Self::Stream, address: u64, bytes: &mut [u8]) -> Result<(), OpError>;

    /// Queues a fill with zeros.
    fn clear(&self, stream: &Self::Stream, span: Span) -> Result<(), OpError>;

    /// Queues a launch.
    ///
    /// # Safety
    /// The call has the parameters that its kernel takes. Its buffers and the module outlive the launch.
    unsafe fn launch(&self, stream: &Self::Stream, module: &Self::Module, call: &Call) -> Result<(), OpError>;

    /// Runs nothing.
    ///
    /// # Safety
    /// As for [`Driver::launch`], at every replay.
    unsafe fn record(
        &self,
        stream: &Self::Stream,
        module: &Self::Module,
        calls: &[Call],
    ) -> Result<Self::Recording, OpError>;

    fn replay(&self, stream: &Self::Stream, recording: &Self::Recording) -> Result<(), OpError>;

    fn synchronize(&self, stream: &Self::Stream) -> Result<(), OpError>;
}
