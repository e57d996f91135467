//! The driver of `cuda`: NVIDIA's own library, loaded at run time.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUjit_option, CUresult};
use rulec_codegen::Kernels;
use rulec_ir::{OpError, refuse};

use super::Architecture;
use super::driver::{Call, Driver, Parameter, Span};

/// CUDA 11.8, the first that reads PTX 7.8. It has every function that is called here.
const OLDEST_DRIVER: i32 = 11_080;
/// What is called before the version is known. cudarc panics on a function that the library lacks.
const FIRST_CALLS: [&str; 3] = ["cuDriverGetVersion", "cuGetErrorName", "cuGetErrorString"];
const ADVICE: &str = "`--device cuda-sim` runs the same kernels on the CPU";

/// Calls the driver, and names the function if it fails.
macro_rules! cuda {
    ($function:ident($($argument:expr),* $(,)?)) => {
        check(stringify!($function), sys::$function($($argument),*))
    };
}

fn check(function: &str, result: CUresult) -> Result<(), OpError> {
    if result == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let [name, meaning] = [sys::cuGetErrorName, sys::cuGetErrorString].map(|describe| {
        let mut text: *const c_char = null();
        // SAFETY: the driver gives a string that lives for ever, or null for a code that it does not know.
        unsafe {
            describe(result, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        }
    });
    let name = name.unwrap_or_else(|| format!("error {}", result as u32));
    refuse!(
        "{} failed with {name}: {}",
        function.trim_end_matches("_v2"),
        meaning.as_deref().unwrap_or("no reason is given")
    )
}

/// The device's primary context, which other CUDA libraries in the process share.
struct Context {
    device: sys::CUdevice,
    handle: sys::CUcontext,
}

// SAFETY: a context may be current on any number of threads.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// Leaves the thread's own context as it was.
    fn enter<T>(&self, work: impl FnOnce() -> Result<T, OpError>) -> Result<T, OpError> {
        // SAFETY: the context is retained.
        unsafe { cuda!(cuCtxPushCurrent_v2(self.handle))? };
        let outcome = work();
        // SAFETY: this pops what was pushed above.
        let left = unsafe { cuda!(cuCtxPopCurrent_v2(&mut null_mut())) };
        outcome.and_then(|value| left.map(|()| value))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and all that was made in it has gone.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

/// Something that the driver made, and the function that gives it back.
pub struct Owned<T: Copy> {
    handle: T,
    destroy: unsafe fn(T) -> CUresult,
    context: Arc<Context>,
}

// SAFETY: the driver's handles belong to no thread.
unsafe impl<T: Copy> Send for Owned<T> {}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again. After a kernel's fault this fails too, and harmlessly.
        let _ = self.context.enter(|| Ok(unsafe { (self.destroy)(self.handle) }));
    }
}

// SAFETY: a shared reference gives only the address.
unsafe impl Sync for Owned<sys::CUdeviceptr> {}

pub struct Module {
    functions: Vec<sys::CUfunction>,
    _code: Owned<sys::CUmodule>,
}

// SAFETY: the driver's handles belong to no thread.
unsafe impl Send for Module {}
// SAFETY: a function may be launched from several threads at once.
unsafe impl Sync for Module {}

type Stream = Owned<sys::CUstream>;

pub struct Cuda {
    context: Arc<Context>,
    architecture: Architecture,
}

impl Cuda {
    /// The first GPU that `CUDA_VISIBLE_DEVICES` allows.
    pub fn open(ordinal: u32) -> Result<Cuda, OpError> {
        Cuda::numbered(ordinal)
            .map_err(|error| OpError(format!("the `cuda` device is not available: {error}\n{ADVICE}")))
    }

    fn numbered(ordinal: u32) -> Result<Cuda, OpError> {
        let (mut version, mut count, mut device, mut capability, mut handle) = (0, 0, 0, (0, 0), null_mut());
        // SAFETY: the library is NVIDIA's, no function is called before it is known to exist, and each is given
        // places for its results.
        unsafe {
            if !sys::is_culib_present()
                || FIRST_CALLS.iter().any(|name| sys::culib().get::<*const c_void>(name.as_bytes()).is_err())
            {
                refuse!("NVIDIA's driver (libcuda) is not installed");
            }
            cuda!(cuDriverGetVersion(&mut version))?;
            if version < OLDEST_DRIVER {
                refuse!(
                    "the driver is for CUDA {}.{}, and 11.8 or later is needed",
                    version / 1000,
                    version % 1000 / 10
                );
            }
            cuda!(cuInit(0))?;
            cuda!(cuDeviceGetCount(&mut count))?;
            if count == 0 {
                refuse!("the driver finds no GPU");
            }
            let Some(ordinal) = i32::try_from(ordinal).ok().filter(|ordinal| *ordinal < count) else {
                refuse!("there is no GPU number {ordinal}; the driver finds {count}");
            };
            cuda!(cuDeviceGet(&mut device, ordinal))?;
            cuda!(cuDeviceGetAttribute(
                &mut capability.0,
                Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                device
            ))?;
            cuda!(cuDeviceGetAttribute(
                &mut capability.1,
                Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                device
            ))?;
        }
        let architecture = match capability {
            (9.., _) => Architecture::Sm90,
            (8, _) => Architecture::Sm80,
            (major, minor) => refuse!("the GPU has compute capability {major}.{minor}, and 8.0 or later is needed"),
        };
        // SAFETY: the device exists.
        unsafe { cuda!(cuDevicePrimaryCtxRetain(&mut handle, device))? };
        Ok(Cuda { context: Context { device, handle }.into(), architecture })
    }

    /// Has `create` fill in a handle that starts as `empty`.
    fn make<T: Copy>(
        &self,
        mut empty: T,
        destroy: unsafe fn(T) -> CUresult,
        create: impl FnOnce(&mut T) -> Result<(), OpError>,
    ) -> Result<Owned<T>, OpError> {
        self.context
            .enter(|| create(&mut empty).map(|()| Owned { handle: empty, destroy, context: self.context.clone() }))
    }
}

/// # Safety
/// As for [`Driver::launch`], with the context current.
unsafe fn queue(stream: &Stream, module: &Module, call: &Call) -> Result<(), OpError> {
    let bits = |parameter: &Parameter| match *parameter {
        Parameter::Integer(value) => value as u64,
        Parameter::Pointer { buffer, offset } => buffer.address.wrapping_add_signed(offset),
    };
    let mut values: Vec<u64> = call.parameters.iter().map(bits).collect();
    let mut places: Vec<*mut c_void> = values.iter_mut().map(|value| (&raw mut *value).cast()).collect();
    let (function, places) = (module.functions[call.kernel], places.as_mut_ptr());
    // SAFETY: the caller vouches for the parameters, which the driver copies before it returns.
    let queued = unsafe {
        cuda!(cuLaunchKernel(function, call.blocks, 1, 1, call.threads, 1, 1, 0, stream.handle, places, null_mut()))
    };
    queued.map_err(|error| OpError(format!("`{}`: {error}", call.label)))
}

impl Driver for Cuda {
    type Memory = Owned<sys::CUdeviceptr>;
    type Module = Module;
    type Stream = Stream;
    type Recording = Owned<sys::CUgraphExec>;

    fn architecture(&self) -> Architecture {
        self.architecture
    }

    fn allocate(&self, size: usize) -> Result<(Self::Memory, u64), OpError> {
        // SAFETY: there is a place for the result.
        let memory = self.make(0, sys::cuMemFree_v2, |address| unsafe { cuda!(cuMemAlloc_v2(address, size)) });
        let memory = memory.map_err(|error| OpError(format!("cannot allocate {size} bytes on the GPU: {error}")))?;
        let address = memory.handle;
        Ok((memory, address))
    }

    fn load(&self, ptx: &str, kernels: usize) -> Result<Module, OpError> {
        let terminated = |text: &str| CString::new(text).map_err(|_| OpError("the PTX has a zero byte".into()));
        let (text, mut log) = (terminated(ptx)?, [0u8; 4096]);
        let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values: [*mut c_void; 2] = [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut(log.len() - 1)];
        // SAFETY: the text is terminated, and the log has the room that is claimed for it.
        let code = self.make(null_mut(), sys::cuModuleUnload, |module| unsafe {
            cuda!(cuModuleLoadDataEx(module, text.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr()))
        });
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        let code = code.map_err(|error| OpError(format!("{error}\n{log}").trim_end().into()))?;
        let find = |kernel: usize| {
            let (name, mut function) = (terminated(&Kernels::symbol(kernel))?, null_mut());
            // SAFETY: the module is loaded, and the name is terminated.
            unsafe { cuda!(cuModuleGetFunction(&mut function, code.handle, name.as_ptr())) }.map(|()| function)
        };
        Ok(Module { functions: self.context.enter(|| (0..kernels).map(find).collect())?, _code: code })
    }

    fn stream(&self) -> Result<Stream, OpError> {
        // One that does not wait for the default stream, whose use by other code would spoil a capture.
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: there is a place for the result.
        self.make(null_mut(), sys::cuStreamDestroy_v2, |stream| unsafe { cuda!(cuStreamCreate(stream, flags)) })
    }

    fn upload(&self, stream: &Stream, address: u64, bytes: &[u8]) -> Result<(), OpError> {
        // SAFETY: the bytes outlive the copy, which is waited for.
        self.context.enter(|| unsafe {
            cuda!(cuMemcpyHtoDAsync_v2(address, bytes.as_ptr().cast(), bytes.len(), stream.handle))?;
            cuda!(cuStreamSynchronize(stream.handle))
        })
    }

    fn download(&self, stream: &Stream, address: u64, bytes: &mut [u8]) -> Result<(), OpError> {
        // SAFETY: the bytes outlive the copy, which is waited for.
        self.context.enter(|| unsafe {
            cuda!(cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), address, bytes.len(), stream.handle))?;
            cuda!(cuStreamSynchronize(stream.handle))
        })
    }

    fn clear(&self, stream: &Stream, span: Span) -> Result<(), OpError> {
        // SAFETY: the stream is live, and only the device's memory is touched.
        self.context.enter(|| unsafe { cuda!(cuMemsetD8Async(span.address, 0, span.size, stream.handle)) })
    }

    unsafe fn launch(&self, stream: &Stream, module: &Module, call: &Call) -> Result<(), OpError> {
        // SAFETY: the caller vouches for the call.
        self.context.enter(|| unsafe { queue(stream, module, call) })
    }

    unsafe fn record(&self, stream: &Stream, module: &Module, calls: &[Call]) -> Result<Self::Recording, OpError> {
        // In this mode other threads may go on allocating.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        let mut queued = Ok(());
        // SAFETY: the caller vouches for the calls, and the capture is ended on this thread even if one fails.
        let graph = self.make(null_mut(), sys::cuGraphDestroy, |graph| unsafe {
            cuda!(cuStreamBeginCapture_v2(stream.handle, mode))?;
            queued = calls.iter().try_for_each(|call| queue(stream, module, call));
            cuda!(cuStreamEndCapture(stream.handle, graph))
        });
        let graph = queued.and(graph)?;
        // SAFETY: the graph is live, and the result does not refer to it.
        self.make(null_mut(), sys::cuGraphExecDestroy, |ready| unsafe {
            cuda!(cuGraphInstantiateWithFlags(ready, graph.handle, 0))
        })
    }

    fn replay(&self, stream: &Stream, recording: &Self::Recording) -> Result<(), OpError> {
        // SAFETY: the caller of `record` vouched for every replay.
        self.context.enter(|| unsafe { cuda!(cuGraphLaunch(recording.handle, stream.handle)) })
    }

    fn synchronize(&self, stream: &Stream) -> Result<(), OpError> {
        // SAFETY: the stream is live.
        self.context.enter(|| unsafe { cuda!(cuStreamSynchronize(stream.handle)) })
    }
}
