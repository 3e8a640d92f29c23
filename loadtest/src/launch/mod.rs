//! Starts the programs under test, and stops them when dropped.

mod process;
mod proxy;
mod server;

pub use process::{Process, free_address, output};
pub use proxy::{Limits, Programs, Proxy, Setup, Shape};
pub use server::{Server, start_instant};
