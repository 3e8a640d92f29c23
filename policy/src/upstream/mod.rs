//! How the gate treats a backend that fails.

mod breaker;
mod retries;

pub use breaker::{Breaker, BreakerState, Fault, Pass};
pub use retries::Retries;
