//! Leaves a large download to the kernel, where nothing in the gate needs to see its bytes.

use std::task::{Context, Poll};

use tidegate_policy::document::Dimension::NetworkEgress;
use tidegate_policy::document::OnClientAbort;
use tidegate_transport::backend::Backend;
use tidegate_transport::client::Client;
use tidegate_transport::{Body, Lost};
use tokio::time::Instant;

use super::Exchange;
use super::progress::{ABSORBED_BYTES, Presence};
use super::transfer::{Ending, Transfer};
use crate::problem::Problem;

impl Transfer<'_> {
    /// Hands the rest of the response over, if it and both of its connections suit.
    pub fn try_splice(
        &mut self,
        exchange: &mut Exchange<'_, impl Client>,
        backend: &mut dyn Backend,
        cx: &mut Context<'_>,
    ) {
        // A smaller body is absorbed, a model's is read for its tokens, and one that the backend must
        // finish is read on without its client.
        let suits = matches!(self.progress.response, Some((_, Body::Sized(length))) if length > ABSORBED_BYTES as u64)
            && exchange.classified.estimate.is_none()
            && (self.in_flight.terms.on_client_abort).is_none_or(|it| it == OnClientAbort::Cancel)
            && self.progress.presence != Presence::Gone
            && exchange.client.own_connection().is_some();
        if suits
            && matches!(exchange.client.poll_flush(cx), Poll::Ready(Ok(())))
            && let Some(wire) = exchange.client.own_connection()
        {
            self.splice = backend.splice_to(wire).map(Box::new);
        }
    }

    /// Passes on all that can move now. Once that is the whole body, the backend gives its end as usual.
    pub fn poll_splice(&mut self, cx: &mut Context<'_>, now: Instant) -> Result<(), Ending> {
        while let Some(splice) = &mut self.splice {
            let throttle = &mut self.in_flight.throttle;
            if !throttle.allows(NetworkEgress, now) {
                break;
            }
            let most = throttle.largest_piece(NetworkEgress);
            let Poll::Ready(taken) = splice.poll(cx, most) else {
                self.progress.blocked = splice.is_blocked();
                self.progress.is_drained |= !splice.is_blocked();
                break;
            };
            self.splice.take_if(|it| it.is_done());
            match taken {
                Ok(bytes) => self.note_download(bytes, now),
                Err(Lost::Sender) => {
                    self.in_flight.report_reset(None);
                    return Err(Ending::Failed(Problem::UpstreamFailed));
                }
                Err(Lost::Receiver) => {
                    self.leave(Presence::Gone);
                    return Err(Ending::Cancelled);
                }
            }
        }
        Ok(())
    }
}
