//! How an attempt at delivery ended.

use std::time::Duration;

use super::Cause;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Delivered(u16),
    /// It never reached the backend, so this was no attempt.
    NoRoom,
    /// It may succeed later. Without a status, the backend gave no answer.
    Failed {
        status: Option<u16>,
        retry_after: Duration,
    },
    /// Sending it again would change nothing.
    Dead(Cause, Option<u16>),
}

impl Verdict {
    pub const UNANSWERED: Self = Self::Failed {
        status: None,
        retry_after: Duration::ZERO,
    };

    /// What the backend's final status means.
    pub fn of(status: u16, retry_after: Duration) -> Self {
        match status {
            // A form's handler redirects when it is done. Other redirects say that it was not run.
            200..=299 | 302..=304 => Self::Delivered(status),
            401 | 403 | 407 => Self::Dead(Cause::CredentialsRejected, Some(status)),
            408 | 425 | 429 | 500.. => Self::Failed {
                status: Some(status),
                retry_after,
            },
            _ => Self::Dead(Cause::Rejected, Some(status)),
        }
    }
}
