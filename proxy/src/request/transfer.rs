//! Moves one request and its response between any client and any backend, both ways at once.

use std::mem::take;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};
use tidegate_engine::upstream::Decline;
use tidegate_engine::{Outcome, Permit};
use tidegate_policy::document::Dimension::{NetworkEgress, NetworkIngress};
use tidegate_transport::backend::{Backend, NoHead};
use tidegate_transport::client::Client;
use tidegate_transport::listen::table::ActivityGuard;
use tidegate_transport::memory::BUDGET;
use tidegate_transport::{Body, CHUNK_BYTES, Frame, Request, Splice, backlog_limit, fields};
use tokio::time::Instant;

use super::in_flight::{InFlight, SetBy};
use super::intake::{BROKEN_BODY, SMALL_BODY_BYTES};
use super::login::{self, Login};
use super::metering::{Fate, Metering};
use super::outbound::Outbound;
use super::progress::{ABSORBED_BYTES, Presence, Progress, Upload};
use super::response::{decline, failure, forward_head};
use super::throttle::Throttle;
use super::trial::Withheld;
use super::{Exchange, degrade, grpc, overflow};
use crate::problem::Problem;
use crate::problem::rate_limit::RateLimit;

/// How long curl waits for a 100 before it sends its body anyway.
const BODY_BEGINS_WITHIN: Duration = Duration::from_secs(1);

/// How an attempt ended.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    /// The backend has finished. The client may have yet to take the rest.
    Complete,
    /// The client has left, and the backend was not waited for.
    Cancelled,
    NoHead(NoHead),
    /// The backend has refused the request, which goes on to another address.
    Moved,
    /// The engine has called it back from an inference server that has no slot to spare.
    Recalled,
    Failed(Problem),
}

/// What an admitted request has beyond its [`Exchange`], until the backend has finished.
pub struct Transfer<'a> {
    pub in_flight: InFlight<'a>,
    pub admitted: Instant,
    pub outbound: Outbound<'a>,
    pub progress: Progress,
    pub metering: Metering<'a>,
    pub withheld: Option<Box<Withheld>>,
    /// The rest of the response, while the kernel moves it.
    pub splice: Option<Box<Splice>>,
    /// What this attempt has yet to send of the body that is in hand. A backend's connection copies
    /// what it cannot write at once, so a large body is given to it in pieces.
    unsent: Bytes,
    /// What the response tells the client of its quotas.
    pub rate_limit: RateLimit,
    /// The connection that the client has logged in on. Afterwards, the one that it may keep.
    pub login: Option<Login>,
    /// Its connection to the backend is logged in, or about to be, and so must serve no other client.
    pub is_private: bool,
    /// The mark on the client's connection, from when a backend has the request.
    pub forwarding: Option<ActivityGuard<'a>>,
}

impl<'a> Transfer<'a> {
    pub fn new(
        exchange: &Exchange<'a, impl Client>,
        permit: Permit,
        throttle: Throttle<'a>,
    ) -> Self {
        let (request, has_waited) = (exchange.request, !permit.waited().is_zero());
        let admitted = match has_waited || request.body != Body::None {
            true => Instant::now(),
            false => exchange.arrived,
        };
        let (link, waited) = (exchange.link, admitted - exchange.timed_from);
        let engine = &exchange.service.engine;
        let login = login::take(exchange);
        Self {
            outbound: Outbound {
                brownout: permit.brownout(),
                degraded: degrade::rewrite(exchange, permit.brownout()),
                body: exchange.intake.body(request),
                upgrade: request.wants_upgrade(),
                waited: has_waited.then_some(waited),
                onward: engine.onward(exchange.policy, exchange.classified, link, waited),
            },
            in_flight: InFlight::new(exchange, permit, throttle, admitted),
            admitted,
            progress: Progress::new(admitted),
            metering: Metering::new(exchange, admitted),
            withheld: None,
            splice: None,
            unsent: Bytes::new(),
            rate_limit: exchange.rate_limit(),
            is_private: login.is_some() || login::is_login(&request.head.headers),
            login,
            forwarding: None,
        }
    }

    /// How long the backend has worked on it. A session's length says nothing of that.
    pub fn backend_time(&self, now: Instant) -> Duration {
        match self.in_flight.is_session() {
            true => Duration::ZERO,
            false => (now - self.admitted).saturating_sub(self.in_flight.waited),
        }
    }

    /// Sends what is in hand of the body.
    pub fn begin(&mut self, exchange: &Exchange<'_, impl Client>, backend: &mut dyn Backend) {
        // The backend may act on it from here on.
        (self.in_flight.recheck_silence_at).take_if(|_| !overflow::is_repeatable(exchange));
        self.unsent = exchange.intake.data.clone();
        self.progress.upload = Upload::Open;
        if exchange.intake.is_lent_a_place() {
            self.progress.pace.exhaust();
            self.in_flight.set_sending(true);
        }
        self.send_in_hand(exchange, backend);
    }

    /// Sends the next piece of it, and after the last the body's end if that is in hand too.
    fn send_in_hand(&mut self, exchange: &Exchange<'_, impl Client>, backend: &mut dyn Backend) {
        if self.unsent.len() > 2 * CHUNK_BYTES {
            return backend.send(Frame::Data(self.unsent.split_to(CHUNK_BYTES)));
        }
        backend.send(Frame::Data(take(&mut self.unsent)));
        if let Some(mut end) = exchange.intake.end.clone() {
            self.outbound.filter_trailers(exchange, &mut end);
            backend.send(end);
            self.progress.upload = Upload::Ended;
        }
    }

    /// Moves bytes both ways until this attempt ends.
    pub fn poll(
        &mut self,
        exchange: &mut Exchange<'_, impl Client>,
        backend: &mut dyn Backend,
        cx: &mut Context<'_>,
    ) -> Poll<Ending> {
        loop {
            let now = Instant::now();
            self.in_flight.waited += self.progress.pace.wake(now);
            exchange.intake.trim(backend.may_decline());
            self.in_flight.throttle.wake(now);
            self.in_flight.throttle.is_wanted = self.in_flight.contended();
            if let Err(ending) = self
                .advance(exchange, backend, cx, now)
                .and_then(|()| self.check_time(exchange, backend, now))
            {
                return Poll::Ready(ending);
            }
            backend.read_ahead(cx);
            let mut wake_at = self.idle_deadline(exchange.request, backend);
            if let Some((deadline, _)) = self.in_flight.deadline {
                wake_at = wake_at.min(deadline);
            }
            wake_at = wake_at.min(self.in_flight.recheck_silence_at.unwrap_or(wake_at));
            wake_at = wake_at.min(self.body_withheld_at(exchange).unwrap_or(wake_at));
            wake_at = wake_at.min(self.in_flight.throttle.holds_until().unwrap_or(wake_at));
            if self.must_keep_pace(exchange.request, backend) {
                wake_at = wake_at.min(self.progress.pace.wait(now));
            }
            std::task::ready!(exchange.alarm.poll_until(cx, wake_at));
        }
    }

    /// Moves all that can move now. `Err` is any ending, good or bad.
    fn advance(
        &mut self,
        exchange: &mut Exchange<'_, impl Client>,
        backend: &mut dyn Backend,
        cx: &mut Context<'_>,
        now: Instant,
    ) -> Result<(), Ending> {
        self.upload(exchange, backend, cx, now);
        if self.progress.response.is_none() {
            self.await_head(exchange, backend, cx, now)?;
            if self.progress.is_tunnel() {
                self.upload(exchange, backend, cx, now);
            }
        }
        if self.progress.response.is_some() {
            self.download(exchange, backend, cx, now)?;
        }
        self.heed_verdict(exchange.client, cx)?;
        let is_withheld = self.body_withheld_at(exchange).is_some_and(|at| now >= at);
        if is_withheld
            || self.progress.downloaded && !self.wants_rest_of_upload(exchange.request, backend)
        {
            return Err(Ending::Complete);
        }
        self.flush_client(exchange.client, cx);
        let takes_upload =
            self.progress.upload == Upload::Open && backend.backlog() < backlog_limit();
        let is_reading = takes_upload || self.progress.is_tunnel();
        if self.progress.presence == Presence::Here
            && !is_reading
            && exchange.client.poll_gone(cx).is_ready()
        {
            // An HTTP/1 client may only be saying that its request is whole, and a write will
            // tell. But a stream may write nothing for a long time.
            let has_stream = self
                .progress
                .response
                .is_some_and(|(_, body)| body == Body::Streamed);
            let is_certain = has_stream || exchange.request.head.version == http::Version::HTTP_2;
            self.leave(if is_certain {
                Presence::Gone
            } else {
                Presence::Silent
            });
        }
        if self.should_cancel(exchange.request) {
            return Err(Ending::Cancelled);
        }
        if self.progress.blocked
            && self.splice.is_none()
            && (self.progress.presence == Presence::Gone
                || exchange.client.backlog() < backlog_limit())
        {
            // That flush made room, and nothing else would wake the download.
            cx.waker().wake_by_ref();
        }
        Ok(())
    }

    fn upload(
        &mut self,
        exchange: &mut Exchange<'_, impl Client>,
        backend: &mut dyn Backend,
        cx: &mut Context<'_>,
        now: Instant,
    ) {
        while matches!(
            self.progress.upload,
            Upload::Open | Upload::Ended | Upload::Broken
        ) {
            if let Poll::Ready(Err(_)) = backend.poll_flush(cx) {
                if self.progress.upload != Upload::Broken {
                    self.progress.upload = Upload::Declined;
                }
                return;
            }
            if self.progress.upload != Upload::Open || backend.backlog() >= backlog_limit() {
                return;
            }
            if !self.unsent.is_empty() {
                self.progress.moved_at = now;
                self.send_in_hand(exchange, backend);
                continue;
            }
            if !self.in_flight.throttle.allows(NetworkIngress, now) {
                return;
            }
            let Poll::Ready(frame) = exchange.client.poll_frame(cx) else {
                return;
            };
            self.progress.moved_at = now;
            let streamed = self.progress.streamed.get_or_insert(0);
            match &frame {
                Ok(Frame::Data(data)) => {
                    *streamed += data.len();
                    self.in_flight.moved(NetworkIngress, data.len(), now);
                    self.progress.pace.moved(data.len());
                }
                Ok(Frame::End(_)) => self.progress.upload = Upload::Ended,
                Err(_) => self.progress.upload = Upload::Broken,
            }
            if self.progress.upload != Upload::Open || *streamed > SMALL_BODY_BYTES {
                exchange.intake.early_start = None;
                if self.progress.upload != Upload::Open || self.progress.pace.is_rested() {
                    self.in_flight.set_sending(false);
                }
            }
            match frame {
                Ok(mut frame) => {
                    exchange.intake.sent(&frame, backend.may_decline());
                    self.outbound.filter_trailers(exchange, &mut frame);
                    backend.send(frame);
                }
                Err(_) => {
                    backend.break_off();
                    self.leave(Presence::Gone);
                }
            }
        }
    }

    fn await_head(
        &mut self,
        exchange: &mut Exchange<'_, impl Client>,
        backend: &mut dyn Backend,
        cx: &mut Context<'_>,
        now: Instant,
    ) -> Result<(), Ending> {
        while let Poll::Ready(head) = backend.poll_head(cx) {
            if self.progress.upload == Upload::Broken {
                return Err(Ending::Failed(BROKEN_BODY));
            }
            let (response, body) = head.map_err(Ending::NoHead)?;
            self.progress.moved_at = now;
            let status = response.status;
            // A proxy passes 1xx responses on (RFC 9110, 15.2).
            if status.is_informational() && body != Body::Tunnel {
                let is_repeat = status == StatusCode::CONTINUE && exchange.intake.continued;
                if !is_repeat && exchange.client.backlog() < CHUNK_BYTES {
                    forward_head(exchange.client, response, body, None);
                }
                continue;
            }

            if let Some(how) = decline(response) {
                if self.in_flight.note_decline(how) && self.moves_on(exchange, how) {
                    return Err(Ending::Moved);
                }
            } else if status.is_client_error() || status.is_server_error() {
                self.in_flight.placement.answered();
            }

            // A proxy before a frozen backend still sends errors.
            if failure(status).is_none() {
                self.in_flight.hear(now);
            }

            let is_event_stream = exchange.request.head.method == Method::GET
                && status == StatusCode::OK
                && fields::has_content_type(&response.headers, "text/event-stream");
            if body == Body::Tunnel
                && self.progress.upload == Upload::Open
                && self.outbound.body == Body::Streamed
            {
                let cause = "it switched protocols in the middle of a chunked body";
                return Err(Ending::NoHead(NoHead::Invalid(cause)));
            }
            if body == Body::Tunnel || is_event_stream {
                self.in_flight.become_session().map_err(Ending::Failed)?;
            }
            if let Some(outcome) = failure(status) {
                self.in_flight.report_error(outcome);
            } else if status == StatusCode::REQUEST_TIMEOUT {
                self.in_flight.placement.rate(true);
            }
            // A call that fails before its first message has its status in the head.
            if let Some(ending) = grpc::Status::of(&response.headers) {
                self.in_flight.report_call(ending);
            }
            self.progress.is_challenged = self.is_private
                && matches!(status.as_u16(), 401 | 407)
                && login::is_challenge(&response.headers);
            if status >= StatusCode::BAD_REQUEST || self.in_flight.grpc_status.is_some() {
                exchange.log.failed_further_in(&response.headers);
            }
            if let Some(sign_in) = exchange.policy.sign_in() {
                let request = (exchange.classified, &exchange.request.head.headers);
                let sign_ins = &exchange.service.credentials.sign_ins;
                sign_ins.learn(sign_in, request, (status, &response.headers));
            }
            if (self.metering).head(exchange, response, &mut self.in_flight.permit) {
                self.rate_limit = exchange.rate_limit();
            }
            if self.passes_head(exchange, response, body) {
                forward_head(exchange.client, response, body, Some(self));
                if self.unsent.is_empty() {
                    exchange.intake.release_large();
                }
            }
            exchange.intake.early_start = None;
            self.progress.response = Some((status, body));
            self.in_flight.response_began();
            if body == Body::Tunnel {
                self.progress.upload = Upload::Open;
            }
            break;
        }
        Ok(())
    }

    /// Whether a request that the backend has refused goes to another address. If not, its client gets
    /// the refusal.
    fn moves_on(&mut self, exchange: &mut Exchange<'_, impl Client>, how: Decline) -> bool {
        let is_contended = self.in_flight.contended();
        let placement = &mut self.in_flight.placement;
        placement.could_move(exchange.request)
            && !self.is_private
            && self.progress.presence == Presence::Here
            && exchange.intake.rewind()
            && placement.move_declined(exchange.upstream, how, is_contended)
    }

    fn download(
        &mut self,
        exchange: &mut Exchange<'_, impl Client>,
        backend: &mut dyn Backend,
        cx: &mut Context<'_>,
        now: Instant,
    ) -> Result<(), Ending> {
        self.progress.blocked = false;
        while !self.progress.downloaded {
            self.poll_splice(cx, now)?;
            if self.splice.is_some() {
                break;
            }
            if exchange.client.backlog() >= backlog_limit() {
                self.flush_client(exchange.client, cx);
                self.progress.blocked = self.progress.presence != Presence::Gone
                    && !self.has_room(exchange.client.backlog());
            }
            if self.progress.blocked || self.should_cancel(exchange.request) {
                break;
            }
            let frame = match self.progress.response {
                Some((_, Body::None)) => Ok(Frame::End(None)),
                _ if !self.in_flight.throttle.allows(NetworkEgress, now) => break,
                _ => match backend.poll_frame(cx) {
                    Poll::Ready(frame) => frame,
                    Poll::Pending => {
                        self.progress.is_drained = true;
                        break;
                    }
                },
            };
            let mut frame = frame.map_err(|broken| {
                self.progress.reset = broken.reset;
                self.in_flight.report_reset(broken.reset);
                Ending::Failed(Problem::UpstreamFailed)
            })?;
            match &frame {
                // A stream's work shows in its first byte: its head often comes at once. A call's
                // result shows only in its trailers.
                Frame::Data(data) => {
                    let has_begun = self.metering.data(data, &mut self.in_flight.permit);
                    match exchange.request.is_grpc() {
                        _ if !has_begun => {}
                        true => self.in_flight.time(Outcome::Success),
                        false => self.in_flight.report(Outcome::Success),
                    }
                    self.note_download(data.len(), now);
                }
                Frame::End(trailers) => {
                    (self.progress.downloaded, self.progress.moved_at) = (true, now);
                    // Before the client has the end, and can send its next request.
                    (self.metering).settle(exchange, &mut self.in_flight.permit, Fate::Finished);
                    match trailers.as_deref().and_then(grpc::Status::of) {
                        Some(ending) => self.in_flight.report_call(ending),
                        None => self.in_flight.report(Outcome::Success),
                    }
                    self.in_flight.placement.rate(false);
                }
            }
            fields::filter_trailers(&mut frame, |_| false);
            if self.progress.presence != Presence::Gone {
                self.pass_frame(exchange.client, frame);
            }
            self.try_splice(exchange, backend, cx);
        }
        Ok(())
    }

    /// Counts bytes of the response's body.
    pub fn note_download(&mut self, bytes: usize, now: Instant) {
        self.progress.moved_at = now;
        let is_error = (self.progress.response).is_some_and(|it| failure(it.0).is_some());
        // A session's heartbeats often come from outside the backend's workers.
        if take(&mut self.progress.is_drained) && !self.in_flight.is_session() && !is_error {
            self.in_flight.hear(now);
        }
        self.progress.pace.moved(bytes);
        self.in_flight.moved(NetworkEgress, bytes, now);
    }

    /// Whether to read on, although the client has not taken a `backlog` of bytes.
    fn has_room(&self, backlog: usize) -> bool {
        let could_fit = match self.progress.response {
            Some((_, Body::Sized(length))) => length <= ABSORBED_BYTES as u64,
            _ => backlog < ABSORBED_BYTES && !self.in_flight.is_session(),
        };
        backlog < backlog_limit() || (could_fit && !BUDGET.is_tight())
    }

    fn flush_client(&mut self, client: &mut impl Client, cx: &mut Context<'_>) {
        if self.progress.presence != Presence::Gone
            && let Poll::Ready(Err(_)) = client.poll_flush(cx)
        {
            self.leave(Presence::Gone);
        }
    }

    pub fn leave(&mut self, presence: Presence) {
        self.progress.presence = presence;
        self.in_flight.client_left();
    }

    /// A backend that said yes early, as in "202, keep sending", is still owed the body. So is one
    /// that has closed only its own half of a tunnel.
    fn wants_rest_of_upload(&self, request: &Request, backend: &dyn Backend) -> bool {
        let accepted = self
            .progress
            .response
            .is_some_and(|(status, body)| status.is_success() || body == Body::Tunnel);
        let is_owed = match self.progress.upload {
            Upload::Open => true,
            Upload::Ended => backend.backlog() > 0,
            Upload::Declined | Upload::Broken => false,
        };
        accepted && is_owed && !request.is_grpc()
    }

    /// A client that sent `Expect` and has its whole answer may never begin its body.
    fn body_withheld_at(&self, exchange: &Exchange<'_, impl Client>) -> Option<Instant> {
        let is_awaited = self.progress.downloaded
            && self.progress.upload == Upload::Open
            && self.progress.streamed.is_none()
            && exchange.intake.data.is_empty()
            && exchange.request.expects_continue();
        is_awaited.then(|| self.progress.moved_at + BODY_BEGINS_WITHIN)
    }

    fn should_cancel(&self, request: &Request) -> bool {
        self.progress.should_cancel(&self.in_flight, request)
    }

    fn idle_deadline(&self, request: &Request, backend: &dyn Backend) -> Instant {
        (self.progress).idle_deadline(
            &self.in_flight,
            request,
            self.waits_on_client(request, backend),
        )
    }

    fn waits_on_client(&self, request: &Request, backend: &dyn Backend) -> bool {
        let awaits_body = self.progress.upload == Upload::Open
            && backend.backlog() == 0
            && self.in_flight.throttle.holds_until().is_none();
        // In a conversation, a client with nothing to say is not slow.
        let is_conversation =
            self.progress.is_tunnel() || (request.is_grpc() && self.progress.response.is_some());
        self.progress.blocked || (awaits_body && !is_conversation)
    }

    fn must_keep_pace(&self, request: &Request, backend: &dyn Backend) -> bool {
        self.waits_on_client(request, backend) && !self.in_flight.is_session()
    }

    fn check_time(
        &mut self,
        exchange: &Exchange<'_, impl Client>,
        backend: &dyn Backend,
        now: Instant,
    ) -> Result<(), Ending> {
        self.in_flight.check_silence(now).map_err(Ending::Failed)?;
        let is_slow = self.progress.pace.is_too_slow() || exchange.intake.is_lent_a_place();
        if is_slow && self.must_keep_pace(exchange.request, backend) {
            self.in_flight
                .set_sending(self.progress.upload == Upload::Open);
            if self.must_give_way(exchange) {
                return Err(Ending::Failed(Problem::ClientTooSlow));
            }
        }
        let overdue = self
            .in_flight
            .deadline
            .filter(|(deadline, _)| now >= *deadline);
        if overdue.is_none() && now < self.idle_deadline(exchange.request, backend) {
            return Ok(());
        }
        Err(match overdue {
            _ if self.progress.upload == Upload::Broken => Ending::Failed(BROKEN_BODY),
            _ if self.waits_on_client(exchange.request, backend) => {
                Ending::Failed(Problem::ClientTooSlow)
            }
            Some((_, SetBy::Client)) => Ending::Failed(Problem::UpstreamTimeout),
            _ => {
                self.in_flight.report(Outcome::Timeout);
                Ending::Failed(Problem::UpstreamTimeout)
            }
        })
    }

    /// Whether a client that is too slow costs others enough to be cut off.
    fn must_give_way(&self, exchange: &Exchange<'_, impl Client>) -> bool {
        let (harm, early_starts) = (self.in_flight.harm(), &exchange.upstream.early_starts);
        if !exchange.intake.is_lent_a_place() {
            return harm.causes_refusals;
        }
        if harm.is_starving_backend {
            early_starts.recall();
        }
        harm.causes_refusals || early_starts.are_recalled()
    }
}
