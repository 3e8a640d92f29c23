//! The life of a request, from a checked head to the last byte of the response.
//!
//! One [`Exchange`] carries the request, and this file takes it through each step:
//!
//! | Step | What happens | Details |
//! |---|---|---|
//! | Classify | The policy gives the route and the class, and credentials the scope. | [`serve`], [`body`] |
//! | Intake | A small body is read, so that a slow client holds no seat. | [`intake`] |
//! | Admit | The engine gives a permit, a wait or a denial. | [`admit`] |
//! | Forward | An address is picked, and bodies move both ways at once. | [`forward`], [`placement`], [`transfer`] |
//! | Release | The seat comes back when the backend has finished. | [`in_flight`], [`metering`] |
//!
//! The gate answers three kinds of request itself: those about a [`lease`], those that a brownout
//! would [`degrade`] to a fixed response, and those that it can [`defer`] and later [`replay`].
//! One that its own upstream cannot take may [`overflow`] to another.

mod admit;
mod body;
mod defer;
mod degrade;
mod forward;
mod grpc;
mod handler;
mod in_flight;
mod in_pod;
mod intake;
mod lease;
mod login;
mod metering;
mod outbound;
mod overflow;
mod pace;
mod placement;
mod progress;
pub mod replay;
mod response;
mod shape;
mod splice;
mod throttle;
mod transfer;
mod trial;

use std::net::IpAddr;

use tidegate_engine::pass::{Proof, Puzzle, Visitor};
use tidegate_engine::{Denial, Overflow};
use tidegate_policy::chain::{Claims, Found, Link};
use tidegate_policy::classify::{Classified, Facts, Overflowed};
use tidegate_policy::document::{Mode, Policy};
use tidegate_policy::refusal::{Code, Refusal};
use tidegate_policy::scope::{ScopeKind, network};
use tidegate_transport::client::{self, Client};
use tidegate_transport::listen::Connection;
use tidegate_transport::listen::pod::Habits;
use tidegate_transport::listen::table::ActivityGuard;
use tidegate_transport::memory::Account;
use tidegate_transport::{Alarm, Body, Frame, Peer, Request, fields};
use tokio::time::Instant;

use self::admit::Stop;
use self::in_pod::InPod;
use self::intake::Intake;
use self::login::Logins;
use self::metering::Fate;
use self::progress::Presence;
use self::throttle::Throttle;
use self::transfer::Transfer;
use crate::credentials::Proofs;
use crate::llm::{self, Api, Prompt};
use crate::pass;
use crate::problem::Problem;
use crate::problem::rate_limit::RateLimit;
use crate::service::{Routing, Service};
use crate::telemetry::meters;
use crate::telemetry::request_log::RequestLog;
use crate::telemetry::spans::Span;
use crate::tokens;
use crate::upstream::Upstream;

/// One request, on its way through the gate.
struct Exchange<'a, C> {
    service: &'a Service,
    /// The policy that was in force when it arrived, which holds for it to the end.
    policy: &'a Policy,
    sender: Sender<'a>,
    /// The far end of the connection that it came on, which may be a proxy.
    peer: &'a Peer,
    /// The nearest hop that is not a trusted proxy.
    client_address: IpAddr,
    /// Pays for the bytes that are held for it.
    account: &'a Account,
    request: &'a Request,
    classified: &'a Classified<'a>,
    /// What its body says, if that was read for its route's sake.
    prompt: Option<&'a Prompt>,
    proofs: &'a Proofs,
    /// Whether it is a browser's, and the pass that it bears.
    visitor: Visitor,
    in_pod: &'a InPod<'a>,
    /// The backend ended the last attempt's connection with no answer.
    was_hung_up_on: bool,
    /// What is believed about its chain of calls.
    link: &'a Link,
    routing: &'a Routing,
    /// Where its route sends it, until it overflows to another.
    upstream: &'a Upstream,
    is_overflowing: bool,
    arrived: Instant,
    /// When its caller's timeouts began to run. Envoy starts its own only once the request is whole,
    /// so the time that a small body takes to arrive is left out.
    timed_from: Instant,
    intake: Intake<'a>,
    log: RequestLog<'a>,
    client: &'a mut C,
    alarm: &'a mut Alarm,
}

/// Who has put a request to the gate.
#[derive(Clone, Copy)]
enum Sender<'a> {
    /// A client, with the account that pays for the request's bytes.
    Client(&'a Connection<Logins>, &'a Account),
    /// The store of deferred requests. The request spent its token and its quota when it arrived.
    Store {
        peer: &'a Peer,
        /// The scope that it had then.
        scope: Option<(ScopeKind, &'a [u8])>,
        /// The upstream that it was meant for.
        upstream: &'a str,
    },
}

/// Classifies a request and sees it through. Returns when the whole response is sent or the client has
/// left, with the problem that the gate answered with, if it did.
async fn serve(
    service: &Service,
    sender: Sender<'_>,
    client: &mut impl Client,
    request: &Request,
    alarm: &mut Alarm,
) -> Option<Problem> {
    let (engine, in_force) = (&service.engine, service.engine.in_force());
    let (policy, routing) = (in_force.policy(), Routing::of(&in_force));
    let (peer, account, is_replay) = match sender {
        Sender::Client(connection, account) => (&connection.peer, account, false),
        Sender::Store { peer, .. } => (peer, &Account::unbudgeted(), true),
    };
    let taken = pass::cookies::take(request);
    if taken.is_some() && pass::page::is_for_style_sheet(request) {
        pass::page::send_style_sheet(client, pass::is_secure(request, peer));
        return None;
    }
    let request = taken.as_ref().map_or(request, |taken| &taken.request);
    if let Some(url) = pass::way_back::beyond_detour(request) {
        let has_ticket = taken.as_ref().is_some_and(|it| it.pass.is_some());
        pass::way_back::send_detour(client, request, &url, has_ticket, &service.pages);
        return None;
    }
    let headers = &request.head.headers;
    let facts = Facts {
        method: &request.head.method,
        host: str::from_utf8(request.host()).unwrap_or_default(),
        target: request.path_and_query(),
        headers,
        has_body: request.body != Body::None,
        peer: peer.address,
        client: peer.client(headers, &service.trusted_proxies),
    };
    let crawlers = service.credentials.crawlers.at(policy, facts.client);
    let mut classified = policy.classify_as(&facts, &crawlers);
    // Its body may name a model, which may change its route, and says what it will cost.
    let (mut intake, mut prompt) = (Intake::new(request, account), Ok(None));
    if let Some(purpose) = body::Purpose::of(policy, &facts, &crawlers, &classified) {
        let source = body::Source {
            request,
            facts: &facts,
            account,
            intake: &mut intake,
            client,
            alarm,
        };
        prompt = Box::pin(source.read(purpose, classified.path))
            .await
            .map(Some);
    }
    if let Ok(Some(prompt)) = &prompt {
        classified = policy.classify_with(&facts, &crawlers, Some(&prompt.models));
        let takes_tokens = classified.terms.llm
            && (classified.is_ambiguous || !llm::runs_no_model(classified.path));
        classified.estimate = takes_tokens.then(|| service.llm.forecasts.estimate(prompt));
    }
    classified.reports_units = routing.reports_units(classified.route);
    let in_pod = InPod::of(service, sender, request);
    in_pod.apply(policy, &facts, &mut classified);

    // Credentials may name its scope, and a token may raise its class.
    let proofs = match sender {
        Sender::Client(..) => {
            let certificate = in_pod.caller.as_ref().unwrap_or(&peer.certificate);
            (service.credentials).check(engine, policy, &facts, &classified, certificate)
        }
        Sender::Store { scope, .. } => Proofs::of_stored(scope),
    };
    proofs.apply(&mut classified);
    if is_replay {
        classified.withhold_name();
    }
    let bearer = match !is_replay && classified.terms.tokens.is_some() {
        true => Box::pin(service.tokens.redeem(policy, &facts, &mut classified)).await,
        false => None,
    };
    if let Some(bearer) = &bearer {
        classified.prove(ScopeKind::Token, bearer);
    }
    // Its chain may lower its class, and from a named peer raise it and carry a tenant.
    let claims = match Claims::read(policy, headers) {
        claims if is_replay => claims.of_stored(),
        claims => claims,
    };
    let link = claims.apply(policy, &facts, &mut classified);
    if link.found == Found::Invalid && !is_replay {
        meters::invalid_baggage();
    }
    let _prepaid = service.successor.prepay(&classified).await;
    if !is_replay && !classified.health {
        (service.hints).observe(peer, &facts, classified.ignored_scope_header);
    }
    account.belongs_to(network(facts.client), classified.class.is_protected());

    let (ticket, answer) = taken
        .as_ref()
        .map_or((None, None), |it| (it.pass, it.proof));
    let proof = |puzzle: Puzzle| answer.map_or(Proof::None, |answer| puzzle.judge(answer));
    let visitor = match is_replay {
        true => Visitor::default(),
        false => engine.visitor(
            policy,
            &classified,
            pass::purpose(request, peer),
            ticket,
            proof,
        ),
    };

    let arrived = Instant::now();
    let mut exchange = Exchange {
        service,
        policy,
        sender,
        peer,
        client_address: facts.client,
        account,
        request,
        classified: &classified,
        prompt: prompt.as_ref().ok().and_then(Option::as_deref),
        proofs: &proofs,
        visitor,
        in_pod: &in_pod,
        was_hung_up_on: false,
        link: &link,
        upstream: (in_pod.upstream()).unwrap_or_else(|| routing.upstream(classified.route)),
        routing,
        is_overflowing: false,
        arrived,
        timed_from: arrived,
        intake,
        log: RequestLog::new(
            routing.meters.of(&classified),
            Some(&classified),
            account,
            arrived,
            is_replay,
        ),
        client,
        alarm,
    };
    if !classified.health {
        exchange.log.span = Span::start(request);
    }
    let problem = match prompt {
        Ok(_) => exchange.run().await.err()?,
        Err(problem) => problem,
    };
    // A search engine drops a page that it is denied, and only comes back to one that is busy.
    let problem = match problem {
        Problem::Refused(refusal)
            if refusal.code == Code::Denied
                && service.credentials.crawlers.might_spare(policy, &facts) =>
        {
            Problem::Refused(Refusal::new(Code::RetryLater, refusal.resource))
        }
        problem => problem,
    };
    // A stored request that finds no room has not been refused: it stays.
    if !is_replay {
        if let Problem::Refused(_) = problem {
            shape::record(&exchange, None, Instant::now());
        }
        exchange.send_problem(problem);
    }
    Some(problem)
}

impl<'a, C: Client> Exchange<'a, C> {
    /// The steps after classification. An error is for the caller to send: no response has begun.
    async fn run(&mut self) -> Result<(), Problem> {
        if self.classified.overflowed != Overflowed::No {
            self.log.received_as_overflow();
            let region = self.service.region.as_ref();
            (self.policy.check_residency(self.classified, region)).map_err(Problem::Refused)?;
        }
        // Admission would refuse it too, but its body would have been read or stored by then.
        if self.policy.mode() == Mode::Enforce && !self.in_pod.is_probe {
            self.classified.check_denial().map_err(Problem::Refused)?;
        }
        if lease::is_about_lease(self) {
            return Box::pin(lease::answer(self)).await;
        }
        if self.request.body != Body::None && (self.prompt.is_none() || self.request.is_grpc()) {
            // In a call or a session the client may be waiting for the backend to speak first.
            if self.request.is_grpc() || self.classified.terms.session == Some(true) {
                self.intake.take_ready(self.client)?;
            } else {
                Box::pin(self.read_small_body()).await?;
                if self.link.timeout.is_some() {
                    self.timed_from = Instant::now();
                }
            }
        }
        let (priority, arrived) = (handler::priority(self.classified.class), self.arrived);
        let _at_work = (self.connection()).map(|it| it.registration.at_work(priority, arrived));
        if defer::may_defer(self) {
            return Box::pin(defer::forward_or_defer(self)).await;
        }
        defer::keep_order(self)?;
        self.admit_and_forward().await
    }

    async fn read_small_body(&mut self) -> Result<(), Problem> {
        let (engine, places) = (&self.service.engine, &self.upstream.early_starts);
        let (route, side_port) = (self.classified.route, self.in_pod.side_port);
        let has_room = || engine.has_ample_room(self.policy, route, side_port);
        (self.intake)
            .read(self.client, self.request, places, has_room, self.alarm)
            .await
    }

    /// Has its own upstream serve it, or else the one that it overflows to.
    async fn admit_and_forward(&mut self) -> Result<(), Problem> {
        match self.ask_upstream(None).await? {
            Some(overflow) => Box::pin(overflow::run(self, overflow)).await,
            None => Ok(()),
        }
    }

    /// Asks for a seat, and holds it until the backend has finished. `overflow` is what has brought
    /// the request to this upstream, and the result is what takes it on to another.
    async fn ask_upstream(
        &mut self,
        overflow: Option<Box<Overflow>>,
    ) -> Result<Option<Box<Overflow>>, Problem> {
        let name = &self.upstream.name;
        if matches!(self.sender, Sender::Store { upstream: meant, .. } if meant != name) {
            return Err(Problem::Rerouted);
        }
        let mut throttle = Throttle::new(&self.service.engine, name, self.classified.class);
        let permit = match admit::run(self, &mut throttle, overflow).await {
            Ok(Some(permit)) => permit,
            Ok(None) => {
                self.log.left_queue();
                self.client.abort();
                return Ok(None);
            }
            Err(Stop::Denied(Denial::FixedResponse(level))) => {
                degrade::answer(self, level);
                self.deliver().await;
                return Ok(None);
            }
            Err(Stop::Overflows(overflow)) => return Ok(Some(overflow)),
            Err(Stop::Denied(Denial::Refused(refusal))) => return Err(Problem::Refused(refusal)),
            Err(Stop::Denied(Denial::Unreachable)) => return Err(Problem::UpstreamUnreachable),
        };
        self.log.admitted(&permit);
        let _right_of_way = self.in_pod.habits(self.upstream).and_then(Habits::make_way);

        let mut transfer = Transfer::new(self, permit, throttle);
        let result = forward::run(self, &mut transfer).await;
        if let Err(problem) = result
            && let Some(overflow) = overflow::after_failure(self, &mut transfer, problem)
        {
            return Ok(Some(overflow));
        }
        let _until_delivered = self.release(transfer, result)?;
        self.deliver().await;
        Ok(None)
    }

    /// Gives the seat back, and breaks off a response that is not whole. The client may have yet to
    /// take the rest, so its connection's mark is returned.
    fn release(
        &mut self,
        mut transfer: Transfer<'a>,
        result: Result<(), Problem>,
    ) -> Result<Option<ActivityGuard<'a>>, Problem> {
        let fate = Fate::of(result, transfer.in_flight.address.is_some());
        (transfer.metering).settle(self, &mut transfer.in_flight.permit, fate);
        let now = Instant::now();
        let backend_time = transfer.backend_time(now);
        if !matches!(result, Err(Problem::Refused(_))) {
            shape::record(self, Some(backend_time), now);
        }
        self.log.released(backend_time);
        let (in_flight, progress) = (&transfer.in_flight, &transfer.progress);
        if let Some(login) = transfer.login {
            login::keep(self, login, progress.is_challenged);
        }
        // gRPC gives each code a status of its own.
        let reset = progress.reset.filter(|_| self.request.is_grpc());
        match (result, progress.response) {
            (Err(problem), None) if reset.is_none() => return Err(problem),
            (Err(problem), _) => self.break_off(problem, reset),
            (Ok(()), _) if progress.presence == Presence::Gone => self.client.abort(),
            (Ok(()), _) => {}
        }
        if let Some((status, _)) = progress.response {
            let verdict = in_flight.grpc_status.map_or(status, grpc::Status::as_http);
            self.service.credentials.answered(self.proofs, verdict);
            (self.in_pod.habits(self.upstream)).inspect(|it| it.note_answer());
            self.log.responded(status, in_flight.is_session(), now);
        }
        self.intake.release();
        Ok(transfer.forwarding)
    }

    /// Ends a response that cannot be completed. What the backend did send still arrives.
    fn break_off(&mut self, problem: Problem, reset: Option<h2::Reason>) {
        let id = self.log.problem(problem);
        match reset {
            Some(reason) => self.client.break_off(reason),
            None if self.request.is_grpc() => {
                let trailers = fields::collect(|emit| problem.emit_grpc_status(id, emit));
                self.client.send(Frame::End(Some(Box::new(trailers))));
            }
            None if problem == Problem::ClientTooSlow => self.client.abort(),
            None => self.client.break_off(h2::Reason::INTERNAL_ERROR),
        }
    }

    /// Answers in the backend's place.
    fn send_problem(&mut self, problem: Problem) {
        self.intake.release();
        let id = self.log.problem(problem);
        // Without a gate the connection would have ended with the application, and its client would
        // have dialled another pod. A 502 would keep it here.
        if problem == Problem::UpstreamUnreachable && self.in_pod.is_captured(self.upstream) {
            return self.client.send_away();
        }
        // An ingress or a browser tries again after a closed connection, and not after a 502. The
        // application may have acted, so HTTP/2 is not told that a retry is safe.
        if self.was_hung_up_on && !self.request.is_call() && self.in_pod.is_captured(self.upstream)
        {
            return self.client.abort();
        }
        if let Problem::Refused(refusal) = problem
            && let Some(page) =
                (self.service.engine).waiting_page(self.classified, &self.visitor, refusal)
        {
            let is_secure = pass::is_secure(self.request, self.peer);
            self.log.sent_waiting_page();
            return pass::page::send(
                id,
                self.client,
                self.request,
                &page,
                &self.service.pages,
                is_secure,
            );
        }
        let rate_limit = self.rate_limit().for_problem(problem);
        self.log.spent(&rate_limit);
        let more = |emit: fields::Emit<'_>| {
            rate_limit.emit(emit);
            if let Problem::Refused(_) = problem {
                tokens::emit_challenge(self.policy, &self.classified.terms, emit);
            }
        };
        if self.classified.terms.llm && !self.request.is_call() {
            let api = Api::of(self.classified.path, &self.request.head.headers);
            return problem.send_to_sdk(id, self.client, self.request, api, &rate_limit, more);
        }
        problem.send_with(
            id,
            self.client,
            Some(self.request),
            &self.service.pages,
            more,
        );
    }

    /// Waits until the client has taken all that was sent.
    fn deliver(&mut self) -> impl Future<Output = ()> {
        client::deliver(self.client, self.alarm)
    }

    /// The connection that it came on, unless it was stored.
    fn connection(&self) -> Option<&'a Connection<Logins>> {
        match self.sender {
            Sender::Client(connection, _) => Some(connection),
            Sender::Store { .. } => None,
        }
    }

    fn is_replay(&self) -> bool {
        self.connection().is_none()
    }

    /// Spends the quota of a request that does not go through admission, which would spend it.
    fn spend_quota(&self) -> Result<(), Problem> {
        let spent = self.service.engine.spend_quota(self.classified);
        spent.map_err(Problem::Refused)
    }

    /// What is left of its quotas now.
    fn rate_limit(&self) -> RateLimit {
        RateLimit::of(&self.service.engine, self.policy, self.classified)
    }
}
