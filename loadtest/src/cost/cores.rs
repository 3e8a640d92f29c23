//! The cores that this process may use. In a container they need not begin at 0.

use std::io;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The core at `place` among them, or the last if there are fewer.
pub fn allowed(place: usize) -> u32 {
    let cores = sched_getaffinity(None).unwrap_or_default();
    let allowed = (0..CpuSet::MAX_CPU).filter(|&core| cores.is_set(core));
    allowed.take(place + 1).last().unwrap_or(place) as u32
}

/// Keeps the calling thread on `core`.
pub fn stay_on(core: u32) -> io::Result<()> {
    let mut cores = CpuSet::new();
    cores.set(core as usize);
    Ok(sched_setaffinity(None, &cores)?)
}
