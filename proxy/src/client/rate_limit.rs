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
        let mut fields = [(); 2].map(|()| String::with_capacity(64));
        for (index, allowance) in allowances.iter().enumerate() {
            let measure = allowance.limit.measure;
            let earlier = allowances[..index].iter();
            let namesakes = earlier.filter(|it| it.limit.measure == measure).count();
            for field in &mut fields {
                field.extend([if index == 0 { "\"" } else { ", \"" }, measure.name()]);
                if namesakes > 0 {
                    push(field, "-", namesakes as u64 + 1);
                }
                field.push('"');
            }
            push_terms(&mut fields[0], allowance.limit);
            push_state(&mut fields[1], allowance);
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

fn push_terms(field: &mut String, limit: Limit) {
    // A window is whole seconds, so `5/100ms` is told as 50 in one.
    let window = whole_seconds(limit.per);
    let amount =
        u128::from(limit.amount) * u128::from(window) * 1_000_000_000 / limit.per.as_nanos();
    push(field, ";q=", amount.try_into().unwrap_or(MAX_INTEGER));
    match limit.measure {
        Measure::Requests | Measure::Units => push(field, ";w=", window),
        Measure::Bytes => push(field, ";qu=\"content-bytes\";w=", window),
        Measure::Concurrency => field.push_str(";qu=\"concurrent-requests\""),
    }
}

fn push_state(field: &mut String, allowance: &Allowance) {
    push(field, ";r=", allowance.remaining);
    if allowance.limit.measure != Measure::Concurrency {
        push(field, ";t=", whole_seconds(allowance.reset));
    }
}

/// `write!` would take a twentieth of a request's instructions.
fn push(field: &mut String, before: &str, number: u64) {
    field.extend([before, itoa::Buffer::new().format(number.min(MAX_INTEGER))]);
}

fn whole_seconds(span: Duration) -> u64 {
    span.as_secs() + u64::from(span.subsec_nanos() > 0)
}
