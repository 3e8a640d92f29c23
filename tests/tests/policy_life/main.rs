//! A policy's whole life: written, checked, signed, rolled out, rotated and audited.

mod audit;
mod blind;
mod desk;
mod examples;
mod formats;
mod presets;
mod record;
mod reload;
mod signing;
mod tokens;
mod writing;
