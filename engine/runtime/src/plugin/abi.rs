//! The structs of `include/rulec_plugin.h`, which documents them.

use std::ffi::{CStr, c_char, c_void};

use rulec_ir::refuse;

use crate::RunError;

pub const MAJOR: u32 = 1;

/// Any of the plug-in's own types.
pub type Handle = *mut c_void;
/// Null on success.
pub type Status = *const c_char;

#[repr(C)]
pub struct Tensor {
    pub struct_size: usize,
    pub dtype: *const c_char,
    pub rank: usize,
    pub shape: *const i64,
    pub memory: Handle,
}

#[repr(C)]
pub struct Attribute {
    pub struct_size: usize,
    pub name: *const c_char,
    pub count: usize,
    pub numbers: *const f64,
    pub text: *const c_char,
}

#[repr(C)]
pub struct Call {
    pub struct_size: usize,
    pub op: *const c_char,
    pub operand_count: usize,
    pub operands: *const *const Tensor,
    pub result_count: usize,
    pub results: *const *const Tensor,
    pub attribute_count: usize,
    pub attributes: *const *const Attribute,
}

pub type Create = unsafe extern "C" fn(Handle, *mut Handle) -> Status;
pub type Destroy = unsafe extern "C" fn(Handle, Handle);
pub type Allocate = unsafe extern "C" fn(Handle, usize, *mut Handle) -> Status;
pub type Queue = unsafe extern "C" fn(Handle, Handle) -> Status;
pub type Wait = unsafe extern "C" fn(Handle) -> Status;
pub type Transfer = unsafe extern "C" fn(Handle, Handle, Handle, usize) -> Status;

macro_rules! table {
    ($($required:ident: $entry:ty,)* ; $($optional:ident: $extra:ty,)*) => {
        /// All zeros is a table with nothing in it.
        #[repr(C)]
        pub struct Table {
            pub struct_size: usize,
            pub major: u32,
            pub device_count: u32,
            pub name: *const c_char,
            pub description: *const c_char,
            $($required: Option<$entry>,)*
            $($optional: Option<$extra>,)*
        }

        /// The entries of a table that has all those that are required.
        pub struct Entries {
            $(pub $required: $entry,)*
            $(pub $optional: Option<$extra>,)*
        }

        impl Table {
            pub fn entries(&self) -> Result<Entries, RunError> {
                let lacking = [$(self.$required.is_none().then_some(stringify!($required)),)*];
                let ($(Some($required),)*) = ($(self.$required,)*) else {
                    let names: Vec<&str> = lacking.into_iter().flatten().collect();
                    refuse!(RunError::Device, "its `rulec_plugin` lacks `{}`", names.join("`, `"));
                };
                Ok(Entries { $($required,)* $($optional: self.$optional,)* })
            }
        }
    };
}

table! {
    open: unsafe extern "C" fn(u32, *mut Handle) -> Status,
    close: unsafe extern "C" fn(Handle),
    allocate: Allocate,
    release: Destroy,
    allocate_host: Allocate,
    release_host: Destroy,
    create_stream: Create,
    destroy_stream: Destroy,
    create_event: Create,
    destroy_event: Destroy,
    record_event: Queue,
    wait_event: Wait,
    copy_to_device: Transfer,
    copy_to_host: Transfer,
    copy_on_device: Transfer,
    load_kernel: unsafe extern "C" fn(Handle, *const Call, *mut Handle) -> Status,
    unload_kernel: Destroy,
    launch: unsafe extern "C" fn(Handle, Handle, *const Call) -> Status,
    ;
    synchronize: Wait,
    create_timer: Create,
    destroy_timer: Destroy,
    start_timer: Queue,
    stop_timer: Queue,
    timer_nanoseconds: unsafe extern "C" fn(Handle) -> u64,
}

impl Table {
    /// As much of a plug-in's table as both sides know.
    ///
    /// # Safety
    /// `theirs` points to as many bytes as its first field says.
    pub unsafe fn read(theirs: *const Table) -> Table {
        // SAFETY: every field may be zero, and only whole words that both tables have are copied.
        unsafe {
            let (mut table, size): (Table, usize) = (std::mem::zeroed(), theirs.cast::<usize>().read());
            let words = size.min(size_of::<Table>()) / size_of::<usize>();
            theirs.cast::<usize>().copy_to_nonoverlapping((&raw mut table).cast(), words);
            table
        }
    }
}

/// # Safety
/// The pointer is null, or to a C string.
pub unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the caller vouches for it.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into())
}
