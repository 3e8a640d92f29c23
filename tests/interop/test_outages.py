"""Backends that die, hang and move, and a gate that is stopped, all under load.

The times are reported and not asserted, since they depend on the machine.
"""

import os
import signal
import subprocess
import sys
import time

import pytest
from conftest import free_port, report, until
from traffic import Traffic, get


@pytest.mark.parametrize("outage", ["killed", "hung", "hung and then replaced"])
def test_service_returns_with_the_backend_and_no_seat_leaks(lab, outage):
    port = free_port()
    backend = lab.gunicorn(port, "--threads", "8")
    gate = lab.gate(port)
    with Traffic(gate.port, "/work", clients=32) as traffic:
        until("traffic", lambda: len(traffic.results) > 500)
        assert set(traffic.statuses()) == {200}
        if outage == "killed":
            lab.end(backend)
            until("the breaker", lambda: gate.status()["upstreams"][0]["breaker"] != "closed")
        else:
            os.killpg(backend.pid, signal.SIGSTOP)
            time.sleep(4)  # The outage's length.
        if outage == "hung":
            os.killpg(backend.pid, signal.SIGCONT)
        else:
            if backend.returncode is None:
                lab.end(backend)
            lab.gunicorn(port, "--threads", "8")
        until("the backend", lambda: get(port, "/") == 200)
        returned = time.monotonic()
        until("unbroken service", lambda: traffic.statuses(returned)[-500:] == [200] * 500)
    first = min(at for at, status in traffic.results if at > returned and status == 200)
    whole = max([first] + [at for at, status in traffic.results if status != 200])
    report(f"{outage}: no failure later than {whole - returned:.2f} s after the backend's return")
    gate.until_idle()


def test_sigterm_loses_no_accepted_request(lab):
    port = free_port()
    lab.gunicorn(port, "--threads", "8", "--access-logfile", "access.log")
    gate = lab.gate(port, "--shutdown-grace", "1s")
    with Traffic(gate.port, "/work", clients=32) as traffic:
        until("traffic", lambda: len(traffic.results) > 500)
        signalled = time.monotonic()
        gate.process.terminate()
        assert gate.process.wait(60) == 0
        took = time.monotonic() - signalled
    served, late = traffic.statuses().count(200), traffic.statuses(signalled).count(200)
    report(f"{served} served, {late} of them after SIGTERM; exit after {took:.2f} s")

    # The kernel resets a connection that it completes just as the listener closes.
    never_accepted = {"ConnectionRefusedError", "ConnectionResetError", "BrokenPipeError"}
    failures = [(at, status) for at, status in traffic.results if status != 200]
    assert all(at >= signalled + 1 and status in never_accepted for at, status in failures)
    log = lab.folder / "access.log"
    until("as many in the backend's log", lambda: log.read_text().count("/work") == served)


def test_a_name_is_followed_from_unknown_to_one_address_and_to_another(lab):
    """The gate runs in namespaces of its own, with a hosts file that the test writes."""
    hosts = lab.folder / "hosts"
    hosts.write_text("")
    lab.folder.joinpath("nsswitch.conf").write_text("hosts: files\n")
    port = free_port()
    mounts = 'mount --bind hosts /etc/hosts && mount --bind nsswitch.conf /etc/nsswitch.conf && exec "$@"'
    gate = lab.gate(
        f"app.test:{port}",
        under=["unshare", "--map-root-user", "--mount", "sh", "-c", mounts, "sh"],
    )
    assert get(gate.port, "/") == 502
    for address in ["127.0.0.2", "127.0.0.3"]:
        backend = lab.spawn(
            sys.executable,
            "-m",
            "http.server",
            "--bind",
            address,
            str(port),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        hosts.write_text(f"{address} app.test\n")
        until(address, lambda: get(gate.port, "/") == 200)
        assert [entry["address"] for entry in gate.status()["upstreams"][0]["addresses"]] == [
            f"{address}:{port}"
        ]
        lab.end(backend)
