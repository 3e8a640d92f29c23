//! What a policy's text means: its faults, routes, quotas, signatures and changes.

mod autoscaling;
mod budgets;
mod changes;
mod classification;
mod deferral;
mod faults;
mod quotas;
mod request;
mod signatures;
