//! What a policy's text means: its faults, its routes and its quotas.

mod classification;
mod faults;
mod quotas;
mod request;
