//! Overload scenarios, and a simulator that runs them on the real engine in virtual time.
