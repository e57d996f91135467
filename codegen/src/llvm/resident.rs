//! LLVM's own pages, of which a process touches about 50 MB and needs none in order to run a model.

/// With smaller weights, fetching the pages again for the next model costs more than their room is worth.
const LARGE: usize = 8 << 20;

/// Before this many bytes of weights are folded or packed, stops LLVM's code counting as this process's memory.
/// It comes back from its file when it is next run. So does rulec's own, if the two are linked into one.
pub fn make_room_for(weights: usize) {
    if weights >= LARGE {
        #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
        // SAFETY: `release` reads only what it is given.
        unsafe {
            libc::dl_iterate_phdr(Some(release), std::ptr::null_mut())
        };
    }
}

/// # Safety
/// `object` describes a loaded object, as it does in a call from `dl_iterate_phdr`.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
unsafe extern "C" fn release(object: *mut libc::dl_phdr_info, _: usize, _: *mut libc::c_void) -> libc::c_int {
    // SAFETY: the caller vouches for the object, whose program headers last as long as it does.
    let (base, segments) = unsafe {
        let libc::dl_phdr_info { dlpi_addr, dlpi_phdr, dlpi_phnum, .. } = *object;
        (dlpi_addr, std::slice::from_raw_parts(dlpi_phdr, dlpi_phnum.into()))
    };
    let code = (inkwell::llvm_sys::core::LLVMContextCreate as *const ()).addr() as u64;
    if !segments.iter().any(|segment| code.wrapping_sub(base + segment.p_vaddr) < segment.p_memsz) {
        return 0;
    }
    // The largest size of a page, so that none is shared with a neighbouring segment.
    const PAGE: u64 = 1 << 16;
    for segment in
        segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_W == 0)
    {
        let start = base + segment.p_vaddr;
        let (first, end) = (start.next_multiple_of(PAGE), (start + segment.p_filesz) / PAGE * PAGE);
        // SAFETY: a segment that is never writable equals its file, so its pages come back the same.
        unsafe { libc::madvise(first as *mut _, end.saturating_sub(first) as usize, libc::MADV_DONTNEED) };
    }
    1
}
