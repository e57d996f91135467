//! The functions of NVIDIA's driver that rulec calls, found at run time. They keep the names of `cuda.h`.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null;
use std::sync::LazyLock;

use libloading::Library;
use rulec_ir::refuse;

use crate::RunError;

/// The name without a version is only for linking against, and a toolkit's file of that name does nothing.
const NAME: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
/// CUDA 11.8, the first that reads PTX 7.8.
const OLDEST_DRIVER: c_int = 11_080;
const ERROR_STUB_LIBRARY: Status = 34;

pub const DEVICE_CAPABILITY_MAJOR: c_int = 75;
pub const DEVICE_CAPABILITY_MINOR: c_int = 76;
pub const FUNCTION_MAX_DYNAMIC_SHARED_BYTES: c_int = 8;
pub const JIT_ERROR_LOG: c_int = 5;
pub const JIT_ERROR_LOG_BYTES: c_int = 6;
pub const POINTER_DEVICE_ORDINAL: c_int = 9;
pub const STREAM_NON_BLOCKING: c_uint = 1;

/// 0, or the code of an error.
pub type Status = c_int;
/// A context, a module, a function, a stream, a graph or a node.
pub type Handle = *mut c_void;

#[repr(C)]
pub struct KernelNode {
    pub function: Handle,
    pub blocks: [c_uint; 3],
    pub threads: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub parameters: *mut *mut c_void,
    pub extra: *mut *mut c_void,
}

#[repr(C)]
pub struct Edge {
    from_port: u8,
    to_port: u8,
    kind: u8,
    reserved: [u8; 5],
}

/// Lets a kernel start once the one before it has said that it may.
pub const PROGRAMMATIC_EDGE: Edge = Edge { from_port: 1, to_port: 0, kind: 1, reserved: [0; 5] };

type AddEdges = unsafe extern "C" fn(Handle, *const Handle, *const Handle, *const Edge, usize) -> Status;

macro_rules! functions {
    ($($name:ident($($parameter:ty),*);)*) => {
        #[expect(non_snake_case, reason = "they are NVIDIA's names")]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> Status,)*
            /// From CUDA 12.3 on.
            pub cuGraphAddDependencies_v2: Option<AddEdges>,
            _library: Library,
        }

        impl Api {
            /// # Safety
            /// The library is NVIDIA's.
            unsafe fn of(library: Library) -> Result<Api, RunError> {
                // SAFETY: these are the types that `cuda.h` gives them, and the library stays loaded beside them.
                unsafe {
                    Ok(Api {
                        $($name: find(&library, stringify!($name))?,)*
                        cuGraphAddDependencies_v2: find(&library, "cuGraphAddDependencies_v2").ok(),
                        _library: library,
                    })
                }
            }
        }
    };
}

functions! {
    cuGetErrorName(Status, *mut *const c_char);
    cuGetErrorString(Status, *mut *const c_char);
    cuInit(c_uint);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetAttribute(*mut c_int, c_int, c_int);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuDevicePrimaryCtxRelease_v2(c_int);
    cuCtxPushCurrent_v2(Handle);
    cuCtxPopCurrent_v2(*mut Handle);
    cuCtxSynchronize();
    cuPointerGetAttribute(*mut c_void, c_int, u64);
    cuMemAlloc_v2(*mut u64, usize);
    cuMemFree_v2(u64);
    cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    cuMemFreeHost(*mut c_void);
    cuMemcpyHtoDAsync_v2(u64, *const c_void, usize, Handle);
    cuMemcpyDtoHAsync_v2(*mut c_void, u64, usize, Handle);
    cuMemcpyDtoDAsync_v2(u64, u64, usize, Handle);
    cuMemsetD8Async(u64, u8, usize, Handle);
    cuModuleLoadDataEx(*mut Handle, *const c_void, c_uint, *mut c_int, *mut *mut c_void);
    cuModuleUnload(Handle);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuFuncSetAttribute(Handle, c_int, c_int);
    cuStreamCreate(*mut Handle, c_uint);
    cuStreamDestroy_v2(Handle);
    cuStreamSynchronize(Handle);
    cuLaunchKernel(Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut *mut c_void, *mut *mut c_void);
    cuGraphCreate(*mut Handle, c_uint);
    cuGraphDestroy(Handle);
    cuGraphAddKernelNode(*mut Handle, Handle, *const Handle, usize, *const KernelNode);
    cuGraphInstantiateWithFlags(*mut Handle, Handle, u64);
    cuGraphExecDestroy(Handle);
    cuGraphLaunch(Handle, Handle);
}

/// # Safety
/// `T` is the type of the function, and is not called once the library has gone.
unsafe fn find<T: Copy>(library: &Library, name: &str) -> Result<T, RunError> {
    // SAFETY: the caller vouches for the type.
    let found = unsafe { library.get::<T>(name) };
    found
        .map(|function| *function)
        .map_err(|_| RunError::Device(format!("{NAME} is not NVIDIA's driver: it has no `{name}`")))
}

impl Api {
    /// Loads the library, which does not yet initialise CUDA.
    pub fn get() -> Result<&'static Api, RunError> {
        static API: LazyLock<Result<Api, RunError>> = LazyLock::new(Api::load);
        API.as_ref().map_err(RunError::clone)
    }

    fn load() -> Result<Api, RunError> {
        // SAFETY: a library of this name is NVIDIA's, in which this function has always had this type.
        unsafe {
            let Ok(library) = Library::new(NAME) else {
                refuse!(RunError::Device, "NVIDIA's driver ({NAME}) is not installed")
            };
            let mut version = 0;
            match find::<unsafe extern "C" fn(*mut c_int) -> Status>(&library, "cuDriverGetVersion")?(&mut version) {
                ERROR_STUB_LIBRARY => Err(only_a_stub()),
                0 if version >= OLDEST_DRIVER => Api::of(library),
                0 => refuse!(
                    RunError::Device,
                    "the driver is for CUDA {}.{}, and 11.8 or later is needed",
                    version / 1000,
                    version % 1000 / 10
                ),
                status => refuse!(RunError::Device, "cuDriverGetVersion failed with error {status}"),
            }
        }
    }

    /// The outcome of a call of `function`.
    pub fn check(&self, function: &str, status: Status) -> Result<(), RunError> {
        match status {
            0 => return Ok(()),
            ERROR_STUB_LIBRARY => return Err(only_a_stub()),
            _ => {}
        }
        let [name, meaning] = [self.cuGetErrorName, self.cuGetErrorString].map(|describe| {
            let mut text: *const c_char = null();
            // SAFETY: the driver gives a string that lives for ever, or null for a code that it does not know.
            unsafe {
                describe(status, &mut text);
                (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
            }
        });
        let (function, name) = (function.trim_end_matches("_v2"), name.unwrap_or_else(|| format!("error {status}")));
        refuse!(
            RunError::Device,
            "{function} failed with {name}: {}",
            meaning.as_deref().unwrap_or("no reason is given")
        )
    }
}

fn only_a_stub() -> RunError {
    RunError::Device(format!(
        "the {NAME} that was found is a toolkit's stub, and no driver; take `stubs` off LD_LIBRARY_PATH"
    ))
}
