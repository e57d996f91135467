//! A file's contents as they were when it was read, whatever becomes of the file.
//!
//! A map of the file itself would show later writes to it, and reading past a new end would kill the process. So what
//! is mapped is a temporary copy that has no name. Its pages can leave memory as any file's can, and a file system that
//! shares blocks between files makes it without copying any.

use std::env;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use memmap2::{Mmap, MmapMut};
use rulec_ir::parallel;
use rustix::fs::{SeekFrom, seek, statvfs};
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap};
use rustix::process::{Resource, getrlimit};

/// A smaller file is simply held in memory.
const LEAST_ON_DISK: u64 = 256 << 10;

/// The least that a thread copies, and the most threads. More would only wait for memory.
const LEAST_SHARE: u64 = 8 << 20;
const MAX_THREADS: u64 = 4;

/// A multiple of any page's size.
const SHARE_ALIGNMENT: u64 = 2 << 20;

/// The contents start at a page boundary. They are held in memory if no temporary folder takes them.
pub fn take(path: &Path, share: impl FnOnce(Mmap) -> Bytes) -> io::Result<Bytes> {
    let (handles, size) = handles(path)?;
    // Writing past this limit would kill the process.
    let may_write = getrlimit(Resource::Fsize).current.is_none_or(|limit| size <= limit);
    let mut folders = temporary_folders().into_iter().filter(|_| may_write && size >= LEAST_ON_DISK);
    match folders.find_map(|folder| copy_into(&folder, &handles, size).ok()) {
        Some(map) => Ok(share(map)),
        None => read_into_memory(&handles[0], size),
    }
}

/// One for each thread that is to copy, and the file's size. All are of the same file, even if it is being replaced.
fn handles(path: &Path) -> io::Result<(Vec<File>, u64)> {
    let first = File::open(path)?;
    let metadata = first.metadata()?;
    let count = (metadata.len() / LEAST_SHARE).min(MAX_THREADS);
    let is_same =
        |file: &File| file.metadata().is_ok_and(|own| (own.dev(), own.ino()) == (metadata.dev(), metadata.ino()));
    let others = (1..count).filter_map(|_| File::open(path).ok().filter(is_same));
    Ok(([first].into_iter().chain(others).collect(), metadata.len()))
}

/// `/var/tmp` comes first because `/tmp` often lies in memory.
fn temporary_folders() -> Vec<PathBuf> {
    match env::var_os("TMPDIR").filter(|folder| !folder.is_empty()) {
        Some(folder) => vec![folder.into()],
        None => vec!["/var/tmp".into(), env::temp_dir()],
    }
}

/// Writers of one file take turns, so each handle's share goes to a file of its own, and those are mapped side by side.
fn copy_into(folder: &Path, handles: &[File], size: u64) -> io::Result<Mmap> {
    let parts = stored_parts(&handles[0], size);
    let disk = statvfs(folder)?;
    if disk.f_bavail.saturating_mul(disk.f_frsize) / 2 < parts.iter().map(|part| part.end - part.start).sum() {
        return Err(io::ErrorKind::StorageFull.into());
    }
    let length = size.div_ceil(handles.len() as u64).next_multiple_of(SHARE_ALIGNMENT);
    let shares = Vec::from_iter((0..size).step_by(length as usize).map(|start| start..size.min(start + length)));
    let jobs = Vec::from_iter(handles.iter().zip(&shares));
    let copies = parallel::map(&jobs, usize::MAX, |(file, share)| copy_share(folder, file, &parts, share, size));
    let copies = copies.into_iter().collect::<io::Result<Vec<File>>>()?;
    // SAFETY: the copy has no name, and its only handle is closed on return, so nothing can change it.
    let map = unsafe { Mmap::map(&copies[0])? };
    for (copy, Range { start, end }) in copies.iter().zip(&shares).skip(1) {
        let (place, flags) = (&map[*start as usize..*end as usize], MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: the same holds of this one. It replaces whole pages of `map`, which nothing has read, and which unmaps it.
        unsafe { mmap(place.as_ptr().cast_mut().cast(), place.len(), ProtFlags::READ, flags, copy, *start)? };
    }
    Ok(map)
}

/// A file of the original's size that has only what its stored `parts` hold within `share`.
fn copy_share(folder: &Path, mut file: &File, parts: &[Range<u64>], share: &Range<u64>, size: u64) -> io::Result<File> {
    let mut copy = tempfile::tempfile_in(folder)?;
    copy.set_len(size)?;
    let within = parts.iter().map(|part| part.start.max(share.start)..part.end.min(share.end));
    for Range { start, end } in within.filter(|part| !part.is_empty()) {
        file.seek(io::SeekFrom::Start(start))?;
        copy.seek(io::SeekFrom::Start(start))?;
        if io::copy(&mut file.take(end - start), &mut copy)? < end - start {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(copy)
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
        for size in [0, 1, 5000, 3 * LEAST_ON_DISK + 1, 2 * LEAST_SHARE + 1] {
            let contents: Vec<u8> = (0..size).map(|at| (at % 251) as u8).collect();
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, &contents).unwrap();
            let snapshots =
                [take(file.path(), Bytes::from_owner).unwrap(), read_into_memory(file.as_file(), size).unwrap()];
            for other in [vec![7; size as usize], vec![]] {
                fs::write(&file, other).unwrap();
                assert!(snapshots.iter().all(|snapshot| *snapshot == contents), "{size} bytes");
            }
        }
    }

    #[test]
    fn holes_are_not_copied() {
        let (named, middle) = (tempfile::NamedTempFile::new().unwrap(), 1 << 39);
        let file = named.as_file();
        file.set_len(2 * middle).unwrap();
        file.write_all_at(b"weights", middle).unwrap();
        let snapshot = take(named.path(), Bytes::from_owner).unwrap();
        assert_eq!((snapshot.len() as u64, &snapshot[middle as usize - 1..][..9]), (2 * middle, &b"\0weights\0"[..]));
    }
}
