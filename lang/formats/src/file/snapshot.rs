//! A file's contents as they were when it was read, whatever becomes of the file.
//!
//! A map of the file itself would show later writes to it, and reading past a new end would kill the process. So what
//! is mapped is a temporary copy that has no name. Its pages can leave memory as any file's can, and a file system that
//! shares blocks between files makes it without copying any.

use std::env;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use memmap2::{Mmap, MmapMut};
use rustix::fs::{SeekFrom, fstatvfs, seek};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

/// A smaller file is simply held in memory.
const LEAST_ON_DISK: u64 = 256 << 10;

/// The contents start at a page boundary. They are held in memory if no temporary folder takes them.
pub fn take(file: &File, share: impl FnOnce(Mmap) -> Bytes) -> io::Result<Bytes> {
    let size = file.metadata()?.len();
    // Writing past this limit would kill the process.
    let may_write = getrlimit(Resource::Fsize).current.is_none_or(|limit| size <= limit);
    let mut folders = temporary_folders().into_iter().filter(|_| may_write && size >= LEAST_ON_DISK);
    match folders.find_map(|folder| copy_into(&folder, file, size).ok()) {
        Some(map) => Ok(share(map)),
        None => read_into_memory(file, size),
    }
}

/// `/var/tmp` comes first because `/tmp` often lies in memory.
fn temporary_folders() -> Vec<PathBuf> {
    match env::var_os("TMPDIR").filter(|folder| !folder.is_empty()) {
        Some(folder) => vec![folder.into()],
        None => vec!["/var/tmp".into(), env::temp_dir()],
    }
}

fn copy_into(folder: &Path, mut file: &File, size: u64) -> io::Result<Mmap> {
    let mut copy = tempfile::tempfile_in(folder)?;
    let parts = stored_parts(file, size);
    let disk = fstatvfs(&copy)?;
    if disk.f_bavail.saturating_mul(disk.f_frsize) / 2 < parts.iter().map(|part| part.end - part.start).sum() {
        return Err(io::ErrorKind::StorageFull.into());
    }
    copy.set_len(size)?;
    for Range { start, end } in parts {
        file.seek(io::SeekFrom::Start(start))?;
        copy.seek(io::SeekFrom::Start(start))?;
        if io::copy(&mut file.take(end - start), &mut copy)? < end - start {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    // SAFETY: the copy has no name, and its only handle is closed on return, so nothing can change it.
    unsafe { Mmap::map(&copy) }
}

/// All of the file but its holes, which may be far larger than any disk.
fn stored_parts(file: &File, size: u64) -> Vec<Range<u64>> {
    let (mut parts, mut position) = (vec![], 0);
    while position < size {
        let start = match seek(file, SeekFrom::Data(position)) {
            Err(Errno::NXIO) => break,
            found => found.unwrap_or(position).clamp(position, size),
        };
        position = seek(file, SeekFrom::Hole(start)).ok().filter(|&end| end > start).unwrap_or(size).min(size);
        parts.push(start..position);
    }
    parts
}

fn read_into_memory(mut file: &File, size: u64) -> io::Result<Bytes> {
    let mut pages = MmapMut::map_anon(usize::try_from(size).map_err(io::Error::other)?)?;
    for Range { start, end } in stored_parts(file, size) {
        file.seek(io::SeekFrom::Start(start))?;
        file.read_exact(&mut pages[start as usize..end as usize])?;
    }
    Ok(Bytes::from_owner(pages))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn nothing_done_to_the_file_shows() {
        for size in [0, 1, 5000, 3 * LEAST_ON_DISK + 1] {
            let contents: Vec<u8> = (0..size).map(|at| (at % 251) as u8).collect();
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, &contents).unwrap();
            let snapshots =
                [take(file.as_file(), Bytes::from_owner).unwrap(), read_into_memory(file.as_file(), size).unwrap()];
            for other in [vec![7; size as usize], vec![]] {
                fs::write(&file, other).unwrap();
                assert!(snapshots.iter().all(|snapshot| *snapshot == contents), "{size} bytes");
            }
        }
    }

    #[test]
    fn holes_are_not_copied() {
        let (file, middle) = (tempfile::tempfile().unwrap(), 1 << 39);
        file.set_len(2 * middle).unwrap();
        file.write_all_at(b"weights", middle).unwrap();
        let snapshot = take(&file, Bytes::from_owner).unwrap();
        assert_eq!((snapshot.len() as u64, &snapshot[middle as usize - 1..][..9]), (2 * middle, &b"\0weights\0"[..]));
    }
}
