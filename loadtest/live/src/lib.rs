//! A scenario's backend and clients, on sockets and in real time. `tidegate demo` and the load tests
//! put a real gate between them.

pub mod driver;
pub mod origin;
