//! Tidegate's policy and the engine that enforces it.
//!
//! Nothing here does I/O, reads a clock or needs a runtime: time and randomness are passed in, so
//! the proxy and the simulator drive the same code.

mod average;
pub mod budget;
pub mod class;
pub mod classify;
pub mod deferral;
pub mod document;
pub mod engine;
mod floor;
mod gate;
mod limit;
mod pacer;
pub mod proxies;
pub mod quantity;
pub mod quota;
pub mod refusal;
pub mod scalar;
pub mod scaling;
pub mod scope;
pub mod signing;
mod spread;
pub mod state;
mod sync;
pub mod time;
pub mod token;
pub mod upstream;
