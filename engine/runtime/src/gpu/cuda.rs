//! The driver of `cuda`: NVIDIA's own library.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use rulec_codegen::gpu::Architecture;
use rulec_codegen::{Grids, Kernels};
use rulec_ir::refuse;

use super::driver::{Call, Driver, Parameter, Span, Users};
use super::libcuda::{self, Api, Handle, KernelNode, Status};
use crate::{RunError, Traffic, lock};

const ADVICE: &str = "`--device cuda-sim` runs the same kernels on the CPU";
/// A kernel that wants more shared memory than this must say so.
const USUAL_SHARED_BYTES: u32 = 48 << 10;

/// Calls the driver, and names the function if it fails.
macro_rules! cuda {
    ($api:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $api.check(stringify!($function), ($api.$function)($($argument),*))
    };
}

/// The device's primary context, which other CUDA libraries in the process share.
struct Context {
    api: &'static Api,
    device: c_int,
    handle: Handle,
}

// SAFETY: a context may be current on any number of threads.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// Leaves the thread's own context as it was.
    fn enter<T>(&self, work: impl FnOnce() -> Result<T, RunError>) -> Result<T, RunError> {
        // SAFETY: the context is retained.
        unsafe { cuda!(self.api, cuCtxPushCurrent_v2(self.handle))? };
        let outcome = work();
        // SAFETY: this pops what was pushed above.
        let left = unsafe { cuda!(self.api, cuCtxPopCurrent_v2(&mut null_mut())) };
        outcome.and_then(|value| left.map(|()| value))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and all that was made in it has gone.
        unsafe { (self.api.cuDevicePrimaryCtxRelease_v2)(self.device) };
    }
}

/// Something that the driver made, and the function that gives it back.
pub struct Owned<T: Copy> {
    handle: T,
    destroy: unsafe extern "C" fn(T) -> Status,
    context: Arc<Context>,
}

// SAFETY: the driver's handles belong to no thread.
unsafe impl<T: Copy> Send for Owned<T> {}
// SAFETY: a shared reference gives only the address.
unsafe impl Sync for Owned<u64> {}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again. After a kernel's fault this fails too, and harmlessly.
        let _ = self.context.enter(|| Ok(unsafe { (self.destroy)(self.handle) }));
    }
}

/// The driver takes a while to assemble a kernel, and a model with symbolic sizes has several for each that a run needs.
/// So each is loaded when it is first launched.
pub struct Module {
    /// What the PTX has before its first kernel.
    header: String,
    kernels: Vec<Kernel>,
    /// See [`Grids::overlap`].
    overlap: bool,
}

struct Kernel {
    text: String,
    /// Its function, and the driver's module that holds it.
    loaded: Mutex<Option<(Handle, Owned<Handle>)>>,
}

// SAFETY: the driver's handles belong to no thread.
unsafe impl Send for Kernel {}
// SAFETY: a function may be launched from several threads at once.
unsafe impl Sync for Kernel {}

pub struct Cuda {
    api: &'static Api,
    context: Arc<Context>,
    ordinal: u32,
    architecture: Architecture,
}

/// Initialises CUDA, and counts the GPUs that `CUDA_VISIBLE_DEVICES` allows.
fn count(api: &Api) -> Result<u32, RunError> {
    let mut count = 0;
    // SAFETY: there is a place for the result.
    unsafe { cuda!(api, cuInit(0)).and_then(|()| cuda!(api, cuDeviceGetCount(&mut count)))? };
    Ok(count as u32)
}

/// The driver's name for a GPU, and the code that suits it. An error says why rulec cannot use it.
fn examine(api: &Api, ordinal: u32) -> Result<(c_int, Architecture), RunError> {
    match count(api)? {
        0 => refuse!(RunError::Device, "the driver finds no GPU"),
        count if ordinal >= count => {
            refuse!(RunError::Device, "there is no GPU number {ordinal}; the driver finds {count}")
        }
        _ => {}
    }
    let (mut device, mut major, mut minor) = (0, 0, 0);
    // SAFETY: the GPU exists, and there is a place for each result.
    unsafe {
        cuda!(api, cuDeviceGet(&mut device, ordinal as c_int))?;
        cuda!(api, cuDeviceGetAttribute(&mut major, libcuda::DEVICE_CAPABILITY_MAJOR, device))?;
        cuda!(api, cuDeviceGetAttribute(&mut minor, libcuda::DEVICE_CAPABILITY_MINOR, device))?;
    }
    Ok((device, Architecture::for_capability(major, minor)?))
}

impl Cuda {
    /// What each GPU would be given code for, or why it cannot be used. An error concerns them all.
    pub fn survey() -> Result<Vec<Result<Architecture, RunError>>, RunError> {
        let api = Api::get()?;
        Ok((0..count(api)?.max(1)).map(|ordinal| Ok(examine(api, ordinal)?.1)).collect())
    }

    pub fn open(ordinal: u32) -> Result<Cuda, RunError> {
        let open = || {
            let (api, mut handle) = (Api::get()?, null_mut());
            let (device, architecture) = examine(api, ordinal)?;
            // SAFETY: the device exists.
            unsafe { cuda!(api, cuDevicePrimaryCtxRetain(&mut handle, device))? };
            Ok(Cuda { api, context: Context { api, device, handle }.into(), ordinal, architecture })
        };
        open().map_err(|error: RunError| {
            RunError::Device(format!("the `cuda` device is not available: {error}\n{ADVICE}"))
        })
    }

    /// Has `create` fill in a handle that starts as `empty`.
    fn make<T: Copy>(
        &self,
        mut empty: T,
        destroy: unsafe extern "C" fn(T) -> Status,
        create: impl FnOnce(&mut T) -> Result<(), RunError>,
    ) -> Result<Owned<T>, RunError> {
        self.context
            .enter(|| create(&mut empty).map(|()| Owned { handle: empty, destroy, context: self.context.clone() }))
    }

    /// Adds a launch to a graph, after the node `previous` unless that is null. The context is current.
    fn add_node(&self, module: &Module, [graph, previous]: [Handle; 2], node: &KernelNode) -> Result<Handle, RunError> {
        let (api, mut added) = (self.api, null_mut());
        let overlap = api.cuGraphAddDependencies_v2.filter(|_| module.overlap);
        let waits = usize::from(!previous.is_null() && overlap.is_none());
        // SAFETY: the graph and its nodes are live, and the driver copies the parameters. With the programmatic edge a
        // kernel starts early, and those of such a module wait for their turn before they touch any memory.
        unsafe {
            cuda!(api, cuGraphAddKernelNode(&mut added, graph, &previous, waits, node))?;
            if let Some(add_edges) = overlap.filter(|_| !previous.is_null()) {
                let status = add_edges(graph, &previous, &added, &libcuda::PROGRAMMATIC_EDGE, 1);
                api.check("cuGraphAddDependencies", status)?;
            }
        }
        Ok(added)
    }

    /// The function that a call launches. The context is current.
    fn function(&self, module: &Module, call: &Call) -> Result<Handle, RunError> {
        let Kernel { text, loaded } = &module.kernels[call.kernel];
        let (api, mut loaded) = (self.api, lock(loaded));
        if let Some((function, _)) = *loaded {
            return Ok(function);
        }
        let terminated =
            |text: String| CString::new(text).map_err(|_| RunError::Device("the PTX has a zero byte".into()));
        let (text, name) = (terminated(module.header.clone() + text)?, terminated(Kernels::symbol(call.kernel))?);
        let (mut log, mut function) = ([0u8; 4096], null_mut());
        let mut options = [libcuda::JIT_ERROR_LOG, libcuda::JIT_ERROR_LOG_BYTES];
        let mut values: [*mut c_void; 2] = [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut(log.len() - 1)];
        // SAFETY: the text is terminated, and the log has the room that is claimed for it.
        let code = self.make(null_mut(), api.cuModuleUnload, |module| unsafe {
            cuda!(api, cuModuleLoadDataEx(module, text.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr()))
        });
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        let code = code.map_err(|error| RunError::Device(format!("{error}\n{log}").trim_end().into()))?;
        // SAFETY: the module is loaded, and the name is terminated.
        unsafe {
            cuda!(api, cuModuleGetFunction(&mut function, code.handle, name.as_ptr()))?;
            if call.shared_bytes > USUAL_SHARED_BYTES {
                let (attribute, bytes) = (libcuda::FUNCTION_MAX_DYNAMIC_SHARED_BYTES, call.shared_bytes as c_int);
                cuda!(api, cuFuncSetAttribute(function, attribute, bytes))?;
            }
        }
        Ok(loaded.insert((function, code)).0)
    }

    /// Gives `work` a call as the driver takes it. The context is current.
    fn as_node<T>(
        &self,
        module: &Module,
        call: &Call,
        work: impl FnOnce(&KernelNode) -> Result<T, RunError>,
    ) -> Result<T, RunError> {
        let bits = |parameter: &Parameter| match *parameter {
            Parameter::Integer(value) => value as u64,
            Parameter::Pointer { buffer, offset } => buffer.address.wrapping_add_signed(offset),
        };
        let mut values: Vec<u64> = call.parameters.iter().map(bits).collect();
        let mut places: Vec<*mut c_void> = values.iter_mut().map(|value| (&raw mut *value).cast()).collect();
        let node = |function| KernelNode {
            function,
            blocks: [call.blocks, 1, 1],
            threads: [call.threads, 1, 1],
            shared_bytes: call.shared_bytes,
            parameters: places.as_mut_ptr(),
            extra: null_mut(),
        };
        let outcome = self.function(module, call).map(node).and_then(|node| work(&node));
        outcome.map_err(|error| RunError::Device(format!("`{}`: {error}", call.label)))
    }
}

impl Driver for Cuda {
    type Memory = Owned<u64>;
    type Pinned = Owned<*mut c_void>;
    type Module = Module;
    type Stream = Owned<Handle>;
    type Recording = Owned<Handle>;

    const TIMED_REPEATS: usize = 16;

    fn architecture(&self) -> Architecture {
        self.architecture
    }

    fn allocate(&self, size: usize) -> Result<(Self::Memory, u64), RunError> {
        let api = self.api;
        // SAFETY: there is a place for the result.
        let memory = self.make(0, api.cuMemFree_v2, |address| unsafe { cuda!(api, cuMemAlloc_v2(address, size)) });
        let memory =
            memory.map_err(|error| RunError::Limit(format!("cannot allocate {size} bytes on the GPU: {error}")))?;
        let address = memory.handle;
        Ok((memory, address))
    }

    fn pin(&self, size: usize) -> Result<(Self::Pinned, *mut u8), RunError> {
        let api = self.api;
        // SAFETY: there is a place for the result.
        let memory =
            self.make(null_mut(), api.cuMemFreeHost, |at| unsafe { cuda!(api, cuMemHostAlloc(at, size, 0)) })?;
        let start = memory.handle.cast();
        Ok((memory, start))
    }

    fn load(&self, ptx: &str, grids: &Grids) -> Result<Module, RunError> {
        const START: &str = ".visible .entry ";
        let mut pieces = ptx.split(START);
        let header = pieces.next().unwrap_or_default().into();
        let kernels = pieces.map(|text| Kernel { text: format!("{START}{text}"), loaded: Mutex::default() }).collect();
        Ok(Module { header, kernels, overlap: grids.overlap })
    }

    fn stream(&self) -> Result<Self::Stream, RunError> {
        let api = self.api;
        // SAFETY: there is a place for the result.
        self.make(null_mut(), api.cuStreamDestroy_v2, |stream| unsafe {
            cuda!(api, cuStreamCreate(stream, libcuda::STREAM_NON_BLOCKING))
        })
    }

    fn handle(stream: &Self::Stream) -> u64 {
        stream.handle as u64
    }

    /// It asks about both ends, as memory that is mapped piece by piece is not one allocation.
    fn has(&self, span: Span) -> bool {
        let is_here = |address: u64| {
            let (mut ordinal, attribute): (c_int, _) = (-1, libcuda::POINTER_DEVICE_ORDINAL);
            // SAFETY: this attribute is an int, and the driver refuses an address that it does not know.
            let ask =
                || unsafe { cuda!(self.api, cuPointerGetAttribute((&raw mut ordinal).cast(), attribute, address)) };
            self.context.enter(ask).is_ok() && ordinal == self.ordinal as c_int
        };
        is_here(span.address) && is_here(span.end() - 1)
    }

    unsafe fn upload(&self, stream: &Self::Stream, to: Span, from: *const u8) -> Result<(), RunError> {
        // SAFETY: the caller vouches for the bytes.
        self.context
            .enter(|| unsafe { cuda!(self.api, cuMemcpyHtoDAsync_v2(to.address, from.cast(), to.size, stream.handle)) })
    }

    unsafe fn download(&self, stream: &Self::Stream, from: Span, to: *mut u8) -> Result<(), RunError> {
        // SAFETY: the caller vouches for the bytes.
        self.context.enter(|| unsafe {
            cuda!(self.api, cuMemcpyDtoHAsync_v2(to.cast(), from.address, from.size, stream.handle))
        })
    }

    fn copy(&self, stream: &Self::Stream, to: Span, from: u64) -> Result<(), RunError> {
        // SAFETY: the stream is live, and only the device's memory is touched.
        self.context
            .enter(|| unsafe { cuda!(self.api, cuMemcpyDtoDAsync_v2(to.address, from, to.size, stream.handle)) })
    }

    fn clear(&self, stream: &Self::Stream, span: Span) -> Result<(), RunError> {
        // SAFETY: the stream is live, and only the device's memory is touched.
        self.context.enter(|| unsafe { cuda!(self.api, cuMemsetD8Async(span.address, 0, span.size, stream.handle)) })
    }

    unsafe fn launch(&self, stream: &Self::Stream, module: &Module, call: &Call) -> Result<Option<Traffic>, RunError> {
        let queue = |&KernelNode { function, shared_bytes, parameters, extra, .. }: &KernelNode| {
            let (blocks, threads, stream) = (call.blocks, call.threads, stream.handle);
            // SAFETY: the caller vouches for the parameters, which the driver copies before it returns.
            unsafe {
                cuda!(
                    self.api,
                    cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, parameters, extra)
                )
            }
        };
        self.context.enter(|| self.as_node(module, call, queue)).map(|()| None)
    }

    /// The graph is built node by node. Capturing a stream would fail whenever another thread waited for the device,
    /// and would fail that thread's call too.
    unsafe fn record(&self, module: &Module, calls: &[Call]) -> Result<Self::Recording, RunError> {
        let api = self.api;
        // SAFETY: there is a place for the result.
        let graph =
            self.make(null_mut(), api.cuGraphDestroy, |graph| unsafe { cuda!(api, cuGraphCreate(graph, 0)) })?;
        self.make(null_mut(), api.cuGraphExecDestroy, |ready| {
            let add = |previous, call| {
                self.as_node(module, call, |node| self.add_node(module, [graph.handle, previous], node))
            };
            calls.iter().try_fold(null_mut(), add)?;
            // SAFETY: the graph is live, and the result does not refer to it.
            unsafe { cuda!(api, cuGraphInstantiateWithFlags(ready, graph.handle, 0)) }
        })
    }

    fn replay(&self, stream: &Self::Stream, recording: &Self::Recording) -> Result<(), RunError> {
        // SAFETY: the caller of `record` vouched for every replay.
        self.context.enter(|| unsafe { cuda!(self.api, cuGraphLaunch(recording.handle, stream.handle)) })
    }

    fn synchronize(&self, stream: &Self::Stream) -> Result<(), RunError> {
        // SAFETY: the stream is live.
        self.context.enter(|| unsafe { cuda!(self.api, cuStreamSynchronize(stream.handle)) })
    }

    fn wait_for(&self, users: Users) -> Result<(), RunError> {
        match users {
            Users::Nobody => Ok(()),
            // SAFETY: whoever named the stream keeps it alive.
            Users::Stream(at) => self.context.enter(|| unsafe { cuda!(self.api, cuStreamSynchronize(at as Handle)) }),
            // SAFETY: the context is current.
            Users::Anyone => self.context.enter(|| unsafe { cuda!(self.api, cuCtxSynchronize()) }),
        }
    }
}
