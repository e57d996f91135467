//! Limits on the memory that a result may take.

use bytes::Bytes;

use crate::{DType, OpError, Tensor, refuse};

const MAX_RESULT_BYTES: usize = 16 << 30;

/// Each takes 32 bytes besides its text.
const MAX_STRINGS: usize = 1 << 26;

/// Asking whether there is room for a smaller result would cost more than making it.
const LEAST_PROBED: usize = 16 << 20;

pub(crate) fn check_size(dtype: DType, shape: &[usize]) -> Result<(), OpError> {
    let count = Tensor::count(shape).unwrap_or(usize::MAX);
    if dtype == DType::String && count > MAX_STRINGS {
        refuse!(OpError::Limit, "a result of type {dtype}{shape:?} has more strings than the limit of {MAX_STRINGS}");
    }
    let element = if dtype == DType::String { size_of::<Bytes>() } else { dtype.size() };
    check_room(count.saturating_mul(element), format_args!("a result of type {dtype}{shape:?}"))
}

/// A failed allocation aborts the process, so this asks first for `size` bytes, and as many again to work in.
pub(crate) fn check_room(size: usize, what: std::fmt::Arguments) -> Result<(), OpError> {
    if size > MAX_RESULT_BYTES {
        refuse!(OpError::Limit, "{what} would take more than {} GiB", MAX_RESULT_BYTES >> 30);
    }
    let mut room = Vec::<u8>::new();
    if size >= LEAST_PROBED && room.try_reserve_exact(2 * size).is_err() {
        refuse!(OpError::Limit, "there is not enough memory for {what}, which takes {} MiB", size >> 20);
    }
    // The compiler may leave out an allocation that nothing uses.
    std::hint::black_box(room);
    Ok(())
}
