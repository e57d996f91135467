//! Carries a run's inputs to a GPU and its results back.
//!
//! A GPU copies quickly only to and from pinned memory, and each copy costs microseconds however small. So neighbouring
//! buffers travel together, through a pinned room of two halves: the host's threads work on one while the GPU does on
//! the other.

use bytes::Bytes;

use super::driver::{Driver, Span};
use crate::sizes::Call;
use crate::{Pool, RunError};

/// The greatest size of a half.
const WINDOW: usize = 2 << 20;
/// What one thread copies at a time.
const GRAIN: usize = 128 << 10;

pub struct Courier<D: Driver> {
    room: Option<D::Pinned>,
    start: *mut u8,
    half: usize,
}

// SAFETY: the pointer is into `room`, which it owns.
unsafe impl<D: Driver> Send for Courier<D> {}

/// Bytes of the host's memory, and their place on the device.
struct Parcel {
    host: *mut u8,
    device: Span,
}

/// A copy within the host's memory.
struct Move {
    to: *mut u8,
    from: *const u8,
    size: usize,
}

// SAFETY: it is only addresses, and each is carried out by one thread.
unsafe impl Sync for Move {}

/// The windows that cover the parcels, which are in the order of their places.
fn windows(parcels: &[Parcel]) -> Vec<Span> {
    let (Some(first), Some(last)) = (parcels.first(), parcels.last()) else { return vec![] };
    let window = |address: u64| Span { address, size: WINDOW.min((last.device.end() - address) as usize) };
    (first.device.address..last.device.end()).step_by(WINDOW).map(window).collect()
}

/// Copies between the parcels and `half`, which stands for `window`.
///
/// # Safety
/// The parcels' memory and the half are there, and nothing else uses the side that is written.
unsafe fn exchange(
    pool: &Pool,
    parcels: &[Parcel],
    (window, half): (Span, *mut u8),
    into_half: bool,
) -> Result<(), RunError> {
    let mut moves = vec![];
    let first = parcels.partition_point(|parcel| parcel.device.end() <= window.address);
    for Parcel { host, device } in parcels[first..].iter().take_while(|parcel| parcel.device.address < window.end()) {
        let end = device.end().min(window.end());
        for address in (device.address.max(window.address)..end).step_by(GRAIN) {
            let own = host.wrapping_add((address - device.address) as usize);
            let pinned = half.wrapping_add((address - window.address) as usize);
            let (to, from) = if into_half { (pinned, own) } else { (own, pinned) };
            moves.push(Move { to, from, size: GRAIN.min((end - address) as usize) });
        }
    }
    let grain = if window.size > 2 * GRAIN { 1 } else { moves.len().max(1) };
    pool.run(&Call { tasks: moves.len(), grain, stint: moves.len().max(1), ..Call::default() }, &|_, numbers| {
        // SAFETY: each move lies within its parcel and within the half, and no two write the same bytes.
        moves[numbers].iter().for_each(|step| unsafe { step.to.copy_from_nonoverlapping(step.from, step.size) });
    })
}

impl<D: Driver> Courier<D> {
    pub fn new() -> Courier<D> {
        Courier { room: None, start: std::ptr::null_mut(), half: 0 }
    }

    /// Makes room for runs that send and fetch buffers within this many bytes. No copy may be under way.
    pub fn expect(&mut self, driver: &D, size: usize) -> Result<(), RunError> {
        let half = size.min(WINDOW).next_power_of_two();
        if half > self.half {
            let (room, start) = driver.pin(2 * half)?;
            *self = Courier { room: Some(room), start, half };
        }
        Ok(())
    }

    fn half_for(&self, number: usize, window: &Span) -> *mut u8 {
        assert!(self.room.is_some() && window.size <= self.half, "the run was expected");
        self.start.wrapping_add(number % 2 * self.half)
    }

    /// Queues the copies, on a stream that is idle. The places are in order, and what lies between them is overwritten.
    /// The stream must be waited for before the courier goes.
    pub fn send(
        &mut self,
        driver: &D,
        stream: &D::Stream,
        pool: &Pool,
        goods: &[(u64, &[u8])],
    ) -> Result<(), RunError> {
        let parcel = |&(address, bytes): &(u64, &[u8])| Parcel {
            host: bytes.as_ptr().cast_mut(),
            device: Span { address, size: bytes.len() },
        };
        let parcels: Vec<Parcel> = goods.iter().filter(|(_, bytes)| !bytes.is_empty()).map(parcel).collect();
        for (number, window) in windows(&parcels).into_iter().enumerate() {
            let half = self.half_for(number, &window);
            // SAFETY: the goods are only read, and the copy that last used this half was waited for a round ago.
            unsafe { exchange(pool, &parcels, (window, half), true)? };
            if number > 0 {
                driver.synchronize(stream)?;
            }
            // SAFETY: the half is not written again until this copy has been waited for.
            unsafe { driver.upload(stream, window, half)? };
        }
        Ok(())
    }

    /// Waits for the stream, and gives what each span then holds. They are in order.
    pub fn fetch(
        &mut self,
        driver: &D,
        stream: &D::Stream,
        pool: &Pool,
        spans: &[Span],
    ) -> Result<Vec<Bytes>, RunError> {
        let (mut results, mut parcels) = (vec![], vec![]);
        for &device in spans {
            let mut bytes: Vec<u8> = vec![];
            bytes.try_reserve_exact(device.size).map_err(|_| RunError::out_of_memory(device.size))?;
            parcels.extend((device.size > 0).then_some(Parcel { host: bytes.as_mut_ptr(), device }));
            results.push(bytes);
        }
        let windows = windows(&parcels);
        let ask_for = |number: usize| match windows.get(number) {
            // SAFETY: the half is not read until this copy has been waited for, and what it held has been taken out.
            Some(window) => unsafe { driver.download(stream, *window, self.half_for(number, window)) },
            None => Ok(()),
        };
        ask_for(0)?;
        driver.synchronize(stream)?;
        for (number, window) in windows.iter().enumerate() {
            ask_for(number + 1)?;
            // SAFETY: the window has arrived, and the parcels are this function's own vectors.
            unsafe { exchange(pool, &parcels, (*window, self.half_for(number, window)), false)? };
            if number + 1 < windows.len() {
                driver.synchronize(stream)?;
            }
        }
        let filled = |(mut bytes, span): (Vec<u8>, &Span)| {
            // SAFETY: the windows cover every parcel, so all these bytes have been written.
            unsafe { bytes.set_len(span.size) };
            Bytes::from(bytes)
        };
        Ok(results.into_iter().zip(spans).map(filled).collect())
    }
}
