//! The IETF `RateLimit-Policy` and `RateLimit` fields, which tell a caller of its own quotas.

use std::time::Duration;

use tidegate_policy::classify::Classified;
use tidegate_policy::document::{Limit, Measure, Mode, Policy};
use tidegate_policy::engine::Engine;
use tidegate_policy::quota::Allowance;

use crate::transport::fields::Emit;

/// The largest integer that a structured field can hold.
const MAX_INTEGER: u64 = 999_999_999_999_999;

/// The two fields' values, unless there is nothing to tell.
#[derive(Default)]
pub struct RateLimit(Option<Box<[String; 2]>>);

impl RateLimit {
    /// As they stand now. A policy that only observes holds nobody to a quota.
    pub fn of(engine: &Engine, policy: &Policy, request: &Classified<'_>) -> Self {
        if policy.quotas().is_empty() || policy.mode() == Mode::Observe {
            return Self::default();
        }
        Self::new(&engine.quotas().allowances(request, engine.now()))
    }

    fn new(allowances: &[Allowance]) -> Self {
        if allowances.is_empty() {
            return Self::default();
        }
        let mut fields = [String::new(), String::new()];
        for (index, allowance) in allowances.iter().enumerate() {
            let measure = allowance.limit.measure;
            let earlier = allowances[..index].iter();
            let name = match earlier.filter(|it| it.limit.measure == measure).count() {
                0 => measure.to_string(),
                namesakes => format!("{measure}-{}", namesakes + 1),
            };
            let separator = if index == 0 { "" } else { ", " };
            for (field, terms) in fields
                .iter_mut()
                .zip([terms(allowance.limit), state(allowance)])
            {
                field.extend([separator, "\"", &name, "\"", &terms]);
            }
        }
        Self(Some(Box::new(fields)))
    }

    pub fn emit(&self, emit: Emit<'_>) {
        if let Some([policy, state]) = self.0.as_deref() {
            emit(b"RateLimit-Policy", policy.as_bytes());
            emit(b"RateLimit", state.as_bytes());
        }
    }
}

fn terms(limit: Limit) -> String {
    // A window is whole seconds, so `5/100ms` is told as 50 in one.
    let window = whole_seconds(limit.per);
    let amount =
        u128::from(limit.amount) * u128::from(window) * 1_000_000_000 / limit.per.as_nanos();
    let amount = amount.min(MAX_INTEGER.into());
    match limit.measure {
        Measure::Requests | Measure::Units => format!(";q={amount};w={window}"),
        Measure::Bytes => format!(";q={amount};qu=\"content-bytes\";w={window}"),
        Measure::Concurrency => format!(";q={amount};qu=\"concurrent-requests\""),
    }
}

fn state(allowance: &Allowance) -> String {
    let remaining = allowance.remaining.min(MAX_INTEGER);
    match allowance.limit.measure {
        Measure::Concurrency => format!(";r={remaining}"),
        _ => format!(";r={remaining};t={}", whole_seconds(allowance.reset)),
    }
}

fn whole_seconds(span: Duration) -> u64 {
    span.as_secs() + u64::from(span.subsec_nanos() > 0)
}
