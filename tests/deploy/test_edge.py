"""docs/edge.md on a machine that has booted systemd: each test goes on from the one before."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import pytest
from server import Server, booted
from shell import until

PAGE = "edge.md"


@pytest.fixture(scope="module")
def server(binaries: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    with booted(binaries, tmp_path_factory.mktemp("edge")) as server:
        yield server


def test_it_serves_tls_on_port_443_without_root(server: Server) -> None:
    server.install_by_hand()
    server.root.follow(PAGE, "Run it under systemd")
    get = "curl -sf --cacert fullchain.pem https://localhost/get?show_env=1"
    assert json.loads(server.root(get))["headers"]["X-Forwarded-Proto"] == "https"
    assert server.root(f"ps -o user= -p {server.property('MainPID')}") == "tidegate"
    assert '"shop"' in server.root("curl -sf 127.0.0.1:9180/status")


def test_systemd_finds_the_unit_sound_and_hardened(server: Server) -> None:
    assert server.root("systemd-analyze verify tidegate.service 2>&1") == ""
    report = server.root("systemd-analyze security tidegate --threshold 20")
    print("\n" + report.splitlines()[-1])
    inside = f"nsenter --mount --target {server.property('MainPID')}"
    assert "Read-only" in server.root.refusal(f"{inside} touch /etc/tidegate/new")


def test_upgrades_drop_no_connection(server: Server) -> None:
    processes = {server.property("MainPID")}
    with server.losing_no_connection():
        for _ in range(3):
            server.install_binary()
            server.root.follow(PAGE, "Upgrade")
            processes.add(server.property("MainPID"))
    assert len(processes) == 4
    newest = server.property("MainPID")
    until("the old ones to end", lambda: server.root("pgrep -x tidegate") == newest)
    assert server.root(f"readlink /proc/{newest}/exe") == "/usr/local/bin/tidegate"
    assert server.property("NRestarts") == "0"


def test_a_failed_upgrade_is_reported_and_changes_nothing(server: Server) -> None:
    before = server.property("MainPID")
    for damage in [
        "install /bin/false /usr/local/bin/tidegate",
        "chmod 0 /etc/tidegate/tls/privkey.pem",
    ]:
        server.root(damage)
        server.root.refusal("systemctl reload tidegate")
        assert server.property("MainPID") == before
        server.root("curl -sf --cacert fullchain.pem https://localhost/get")
        server.install_binary()
    cause = re.compile("upgrade failed.*privkey.pem")
    until("the cause", lambda: cause.search(server.root("journalctl -u tidegate")))
    server.root("chmod 640 /etc/tidegate/tls/privkey.pem")


def test_systemd_restarts_a_successor_that_dies_while_the_old_process_lives(server: Server) -> None:
    hold = "exec 3<>/dev/tcp/127.0.0.1/443 && systemctl reload tidegate"
    crash = "kill -9 $(systemctl show tidegate --value --property MainPID)"
    noticed = (
        "until [ $(systemctl show tidegate --value --property NRestarts) = 1 ]; do sleep 0.2; done"
    )
    server.root(f"{hold} && {crash} && {noticed}")
    until("the gate", lambda: server.root("tidegate health"))
    server.root("systemctl stop tidegate")
    assert server.property("Result") == "success"
