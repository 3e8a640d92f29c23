//! `tidegate run`: checks everything that can be checked, and then serves until it is stopped.

use std::num::NonZeroUsize;
use std::sync::Arc;

use miette::{IntoDiagnostic, Result, ensure, miette};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tidegate_engine::time::Clock;
use tidegate_proxy::acme::Renewal;
use tidegate_proxy::admin::{self, Admin};
use tidegate_proxy::clock::SteadyClock;
use tidegate_proxy::credentials::Credentials;
use tidegate_proxy::deferral::{self, Deferral};
use tidegate_proxy::handover::{self, Predecessor, Sockets};
use tidegate_proxy::pages::Pages;
use tidegate_proxy::process::{Process, Timeouts};
use tidegate_proxy::rollout::Rollout;
use tidegate_proxy::service::{self, Service};
use tidegate_proxy::sidecar::Sidecar;
use tidegate_proxy::signals::{self, Signals};
use tidegate_proxy::telemetry::{logging, spans};
use tidegate_proxy::upstream::Upstream;
use tidegate_proxy::{control, fleet};
use tidegate_transport::listen::Settings;
use tidegate_transport::listen::socket::{Access, Bound};
use tidegate_transport::listen::table::{Bounds, ConnectionTable};
use tidegate_transport::{Host, SocketAddress, TrustedProxies, memory};
use tokio::runtime::{Builder, Runtime};

use crate::config::{Config, Limits, domain, with_variable};

/// More would only contend for the gate's lock.
const MAX_DEFAULT_THREADS: usize = 8;
/// A thread finishes with so many ready sockets before it asks for more. With Tokio's 1,024, a flood's
/// half-served requests push each other out of the processor's cache.
const SOCKETS_AT_ONCE: usize = 32;
/// To read the request, to queue it, to refuse it and to write.
const POLLS_OF_A_REFUSAL: u32 = 4;

#[derive(Debug, clap::Args)]
#[command(mut_args = with_variable)]
pub struct Args {
    #[command(flatten)]
    config: Config,
    #[command(flatten)]
    control: control::Options,
    #[command(flatten)]
    store: deferral::Options,
}

pub fn run(args: Args) -> Result<()> {
    let (mut predecessor, sockets) = handover::inherit()?;
    let served = serve(args, sockets, &mut predecessor);
    let served = served.inspect_err(|error| predecessor.tell_failure(error));
    signals::exit_soon(served.is_ok());
    logging::finish();
    served
}

fn serve(
    Args {
        mut config,
        control,
        store,
    }: Args,
    mut sockets: Sockets,
    predecessor: &mut Predecessor,
) -> Result<()> {
    let descriptors = make_room_for_descriptors();
    let metrics = admin::install_recorder()?;
    logging::start(&config.logs)?;
    spans::start(&config.spans)?;
    let pages = Pages::new(&config.pages)?;
    let webhook = config.incidents.webhook()?;
    let clock: Arc<dyn Clock> = Arc::new(SteadyClock::default());
    let issued = config.acme.is_on().then(Arc::default);
    let tls = config.tls.acceptor(issued.clone())?;
    config.fit_to_pod(tls.is_some())?;
    let mut targets = config.upstream.iter().flat_map(|entry| &entry.targets);
    let dialer = config
        .upstream_tls
        .dialer(targets.any(|target| target.scheme.is_tls()))?;
    let upstreams = Upstream::all(&config.upstream, &config.upstream_health, dialer, &clock)
        .map_err(|cause| miette!("{cause}"))?;
    let listeners = bind(&config, tls.is_some(), &mut sockets)?;
    let ports = listeners.iter().filter_map(|(it, _)| it.address.port());
    let sidecar = Sidecar::new(&config.sidecar, &Vec::from_iter(ports), &upstreams);
    let admin_socket = sockets.bind(&config.admin, "--admin", Access::Group)?;
    let control_socket = control
        .control
        .clone()
        .map(|path| sockets.bind(&SocketAddress::Unix(path), "--control", Access::Owner))
        .transpose()?;
    sockets.close_unclaimed();

    let is_ephemeral = store.ephemeral_state;
    let deferral = Deferral::new(
        store,
        config.rollout.state_dir.as_deref(),
        control.control.clone(),
    );
    let deferral = Arc::new(deferral.map_err(|cause| miette!("{cause}"))?);
    let (configured, stores) = (upstreams.clone(), Arc::clone(&deferral));
    let takes_certificates = config.tls.asks_for_certificates() || config.sidecar.mesh.is_some();
    let credentials = Credentials::new(&config.credentials, takes_certificates)?;
    let credentials = Arc::new(credentials);
    let verifies = Arc::clone(&credentials);
    let vet = move |policy: &_| {
        verifies.provide_for(policy)?;
        service::upstreams_of(policy, &configured)?;
        stores.provide_for(policy)
    };
    let addresses: Vec<_> = listeners
        .iter()
        .map(|(socket, _)| socket.address.to_string())
        .collect();
    let signals = Signals::start().into_diagnostic()?;
    let hangups = signals.hangups().into_diagnostic()?;
    let (rollout, policy) = Rollout::start(&config.rollout, &addresses, hangups, vet)?;
    // The built-in policy may only be standing in for that service's.
    let named = config.rollout.policy_service.as_deref();
    let fleet = fleet::Store::new(config.fleet.clone(), named.unwrap_or(policy.service()))?;
    let state_folder = rollout.state_folder.as_deref();
    let renewal = |it| domain::renewal(&config.acme, it, &listeners, state_folder, is_ephemeral);
    let renewal = issued.map(renewal).transpose()?;
    let trusted = config
        .trusted_proxies
        .iter()
        .flat_map(|entry| entry.0.iter().copied());
    let parts = service::Parts {
        clock,
        upstreams,
        trusted_proxies: TrustedProxies {
            networks: trusted.collect(),
            client_header: config.client_ip_header.clone(),
        },
        sidecar,
        region: config.region.clone(),
        pages,
        acme: renewal.as_ref().map(Renewal::acme),
        deferral,
        credentials,
        fleet,
        control: control.control,
        state_folder,
    };
    let service = Arc::new(Service::new(policy, parts).map_err(|cause| miette!("{cause}"))?);
    if let Some(key) = config.passes.key()? {
        service.engine.set_pass_key(key);
    }
    let available = memory::container::limit();
    memory::BUDGET.set_limit(config.limits.buffered(available));
    let table = ConnectionTable::new(bounds(&config.limits, available, descriptors));
    let admin = Admin::new(
        Arc::clone(&service),
        Arc::clone(&table),
        metrics,
        &rollout,
        config.incidents.incident_after,
    );
    let with_tls = |(socket, uses_tls)| (socket, tls.clone().filter(|_| uses_tls));
    let process = Process {
        service: Arc::clone(&service),
        rollout,
        listeners: listeners.into_iter().map(with_tls).collect(),
        renewal,
        settings: Settings {
            proxy_protocol: config.proxy_protocol,
            head_timeout: config.limits.header_timeout,
            idle_timeout: config.limits.keepalive_timeout,
        },
        table,
        admin,
        admin_socket,
        webhook,
        control_socket,
        sockets,
        signals,
        timeouts: Timeouts {
            grace: config.limits.shutdown_grace,
            shutdown: config.limits.shutdown_timeout,
            upgrade: control.upgrade_timeout,
        },
    };
    let runtime = runtime(config.threads)?;
    let served = runtime.block_on(process.run(predecessor));
    service.tokens.close();
    // A name lookup cannot be interrupted, and is not worth waiting for.
    runtime.shutdown_background();
    served
}

/// Each socket, and whether it serves TLS.
fn bind(
    config: &Config,
    has_certificates: bool,
    sockets: &mut Sockets,
) -> Result<Vec<(Bound, bool)>> {
    let mut listeners = Vec::new();
    for listen in config.listeners() {
        let uses_tls = listen.tls.unwrap_or(has_certificates);
        ensure!(
            has_certificates || !uses_tls,
            "https://{} needs --tls-cert and --tls-key",
            listen.address
        );
        let mut targets = config.upstream.iter().flat_map(|entry| &entry.targets);
        ensure!(
            !targets.any(|target| leads_to(&target.host, &listen.address)),
            help = "give the gate another port with --listen",
            "the upstream is the gate's own address, {}",
            listen.address
        );
        let socket = sockets.bind(&listen.address, "--listen", Access::Group)?;
        listeners.push((socket, uses_tls));
    }
    Ok(listeners)
}

fn leads_to(upstream: &Host, listener: &SocketAddress) -> bool {
    match (upstream, listener) {
        (Host::Fixed(SocketAddress::Tcp(to)), SocketAddress::Tcp(own))
            if own.ip().is_unspecified() =>
        {
            to.port() == own.port() && to.ip().is_loopback()
        }
        (Host::Fixed(address), _) => address == listener,
        (Host::Name { name, port }, SocketAddress::Tcp(own)) => {
            name == "localhost"
                && *port == own.port()
                && (own.ip().is_loopback() || own.ip().is_unspecified())
        }
        (Host::Name { .. }, SocketAddress::Unix(_)) => false,
    }
}

/// Raises the descriptor limit as far as it may go, and returns it.
///
/// Linux stalls a process with threads each time that its table of descriptors doubles, which would
/// be just as a flood begins. So the table is grown now, before the first thread.
pub fn make_room_for_descriptors() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
    let allowed = raised.map_or(current, |()| maximum).unwrap_or(u64::MAX);
    let highest = u16::try_from(allowed.saturating_sub(1)).unwrap_or(u16::MAX);
    // Without it the gate works all the same.
    let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), highest.into());
    usize::try_from(allowed).unwrap_or(usize::MAX)
}

/// Keeps an eighth of the descriptors spare for new connections to backends, and for files.
fn bounds(limits: &Limits, memory: usize, descriptors: usize) -> Bounds {
    Bounds {
        connections: limits.connections(memory),
        per_network: limits
            .max_connections_per_network
            .map_or(usize::MAX, NonZeroUsize::get),
        handshakes: limits.max_handshakes.get(),
        descriptors: descriptors - descriptors / 8,
    }
}

fn runtime(threads: Option<u16>) -> Result<Runtime> {
    // This follows a container's CPU quota.
    let available = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let threads = threads.map_or_else(|| available().min(MAX_DEFAULT_THREADS), usize::from);
    let mut runtime = match threads {
        1 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    runtime
        .worker_threads(threads)
        .thread_name("proxy")
        .max_io_events_per_tick(SOCKETS_AT_ONCE)
        .event_interval(SOCKETS_AT_ONCE as u32 * POLLS_OF_A_REFUSAL)
        .enable_all()
        .build()
        .into_diagnostic()
}
