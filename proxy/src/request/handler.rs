//! What the listeners ask of the gate.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use tidegate_engine::budget::Budgets;
use tidegate_policy::class::Class;
use tidegate_policy::scope::network;
use tidegate_transport::client::{self, Client};
use tidegate_transport::listen::pod::Pod;
use tidegate_transport::listen::table::Priority;
use tidegate_transport::listen::{Connection, Handler};
use tidegate_transport::memory::Account;
use tidegate_transport::{Alarm, Request, RequestError, TrustedProxies};
use tokio::time::Instant;

use super::Sender;
use super::login::Logins;
use crate::acme::Answered;
use crate::problem::Problem;
use crate::service::Service;
use crate::telemetry::meters;

impl Handler for Service {
    type State = Logins;

    async fn serve(
        &self,
        connection: &Connection<Logins>,
        account: &Account,
        client: &mut impl Client,
        request: &Request,
        alarm: &mut Alarm,
    ) {
        if let Some(acme) = &self.acme
            && let Some(answered) = acme.answer(&connection.peer, client, request)
        {
            // When connections run short, a flood of redirects must not close the authority's.
            let priority = match answered {
                Answered::Authority => Priority::Protected,
                Answered::Anybody => priority(Class::Optional),
            };
            let _at_work = connection.registration.at_work(priority, Instant::now());
            return client::deliver(client, alarm).await;
        }
        if self.deferral.is_asked_for_status(request) {
            return Box::pin(self.deferral.send_status(client, request, &self.pages)).await;
        }
        super::serve(
            self,
            Sender::Client(connection, account),
            client,
            request,
            alarm,
        )
        .await;
    }

    fn send_error(&self, client: &mut impl Client, error: RequestError, id: u64) {
        Problem::from(error).send(id.into(), client, None, &self.pages);
    }

    fn unrefusable(&self, start: &[u8]) -> Option<Bytes> {
        self.acme.as_ref()?.challenges.answer_unread(start)
    }

    fn record_error(&self, error: RequestError) -> u64 {
        meters::unrouted(error.into()).into()
    }

    fn trusted_proxies(&self) -> &TrustedProxies {
        &self.trusted_proxies
    }

    fn pod(&self) -> Option<&Pod> {
        self.sidecar.as_ref().map(|sidecar| &sidecar.pod)
    }

    fn network(&self, client: IpAddr) -> IpAddr {
        network(client)
    }

    fn admit_handshake(&self) -> Option<Duration> {
        self.engine.with_budgets(Budgets::handshake)
    }

    fn close_idle_backend(&self) -> bool {
        self.upstreams.iter().any(|it| it.close_idle())
    }

    fn is_stopping(&self) -> bool {
        self.is_stopping()
    }
}

/// What a request of `class` is worth when connections must be closed.
pub fn priority(class: Class) -> Priority {
    match class {
        _ if class.is_protected() => Priority::Protected,
        _ if class <= Class::Interactive => Priority::Ordinary(class as u8),
        _ => Priority::Sheddable(class as u8),
    }
}
