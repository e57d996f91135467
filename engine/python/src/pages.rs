//! Asks Linux whether a range of this process's memory has been written to.
//!
//! A range is *marked* by write-protecting its pages through a `userfaultfd` in asynchronous mode. Nothing traps to
//! user space: the kernel lets a write through, and only takes the mark off that page. `PAGEMAP_SCAN` then finds such
//! pages in the page tables, without reading the memory. Both need Linux 6.7, and no privilege.

use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

// From `linux/userfaultfd.h` and `linux/fs.h`.
const USER_MODE_ONLY: libc::c_int = 1;
const API_VERSION: u64 = 0xAA;
const FEATURE_UNPOPULATED: u64 = 1 << 13;
const FEATURE_ASYNC: u64 = 1 << 15;
const REGISTER_FOR_WRITES: u64 = 1 << 1;
const PROTECT: u64 = 1;
const SCAN_ONLY_REGISTERED: u64 = 1 << 1;
const PAGE_IS_WRITTEN: u64 = 1 << 1;

/// The number of an ioctl whose argument is `N` words.
#[derive(Clone, Copy)]
struct Request<const N: usize>(u32);

const API: Request<3> = Request(0xC018_AA3F);
const REGISTER: Request<4> = Request(0xC020_AA00);
const UNREGISTER: Request<2> = Request(0x8010_AA01);
const WRITE_PROTECT: Request<3> = Request(0xC018_AA06);
const SCAN: Request<12> = Request(0xC060_6610);

impl<const N: usize> Request<N> {
    /// Negative if it failed.
    fn send(self, file: RawFd, mut words: [u64; N]) -> libc::c_int {
        // SAFETY: each request takes a structure of `N` words. None changes the contents of the range that it names,
        // and the one pointer among the words is to room for a scan's one result.
        unsafe { libc::ioctl(file, self.0 as _, words.as_mut_ptr()) }
    }
}

/// Serves only the process that opened it, and not a child that is forked.
pub struct Marks {
    faults: OwnedFd,
    page_map: File,
}

impl Marks {
    /// `None` if the system lacks the means or forbids them, as a container's filter may.
    pub fn open() -> Option<Marks> {
        #[cfg(target_os = "linux")]
        // SAFETY: the call takes only flags.
        let opened = unsafe { libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC | USER_MODE_ONLY) };
        #[cfg(not(target_os = "linux"))]
        let opened = -1i64;
        let number = RawFd::try_from(opened).ok().filter(|&number| number >= 0)?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        let faults = unsafe { OwnedFd::from_raw_fd(number) };
        let agreed = API.send(number, [API_VERSION, FEATURE_UNPOPULATED | FEATURE_ASYNC, 0]) == 0;
        agreed.then_some(Marks { faults, page_map: File::open("/proc/self/pagemap").ok()? })
    }

    /// If that fails, [`Marks::are_intact`] says no.
    pub fn set(&self, pages: &Range<usize>) {
        let (start, length) = (pages.start as u64, pages.len() as u64);
        if REGISTER.send(self.faults.as_raw_fd(), [start, length, REGISTER_FOR_WRITES, 0]) == 0 {
            WRITE_PROTECT.send(self.faults.as_raw_fd(), [start, length, PROTECT]);
        }
    }

    pub fn clear(&self, pages: &Range<usize>) {
        UNREGISTER.send(self.faults.as_raw_fd(), [pages.start as u64, pages.len() as u64]);
    }

    /// Whether every page is marked, and has not been written to since.
    pub fn are_intact(&self, pages: &Range<usize>) -> bool {
        let mut found = [0u64; 3];
        let (size, start, end, room) = (96, pages.start as u64, pages.end as u64, found.as_mut_ptr() as u64);
        let words = [size, SCAN_ONLY_REGISTERED, start, end, 0, room, 1, 1, 0, PAGE_IS_WRITTEN, 0, PAGE_IS_WRITTEN];
        SCAN.send(self.page_map.as_raw_fd(), words) == 0
    }
}

/// The pages that lie wholly within `bytes`.
pub fn pages_within(bytes: &Range<usize>) -> Range<usize> {
    // SAFETY: it only reads a constant of the system.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    bytes.start.next_multiple_of(page)..bytes.end / page * page
}

/// Where another process, another address or a device may write, which leaves this process's marks as they are.
pub fn shared_memory() -> Option<Vec<Range<usize>>> {
    let shared = |line: &str| {
        let (span, rest) = line.split_once(' ')?;
        let (start, end) = span.split_once('-')?;
        let span = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        (rest.as_bytes().get(3) == Some(&b's')).then_some(span)
    };
    Some(String::from_utf8_lossy(&fs::read("/proc/self/maps").ok()?).lines().filter_map(shared).collect())
}
