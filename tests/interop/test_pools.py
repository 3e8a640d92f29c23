"""A flood of reports beside critical writes, on an application with four database connections.

The times are reported and not asserted, since they depend on the machine.
"""

import http.client
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, nullcontext
from pathlib import Path

import psycopg
import pytest
from conftest import HERE, Lab, free_port, report, run, until
from traffic import Traffic

WRITES = 40
POLICY = """
pools: {reports: {concurrency: 2}}
routes:
  - {name: pay, match: {path: /pay}, class: control_plane, max_wait: 30s}
  - {name: report, match: {path: /report}, class: background, pool: reports}
"""


def postgres_program(name: str) -> str:
    """Debian keeps the server's programs off the PATH."""
    found = shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return str(found)


@pytest.fixture(scope="module")
def database() -> Iterator[str]:
    """A new cluster in a folder of its own, and how to connect to it."""
    # PostgreSQL refuses to run as root.
    user = "postgres" if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        port = free_port()
        run(postgres_program("initdb"), "-D", "data", "-U", "shop", "-N", user=user, cwd=folder)
        options = ["-D", "data", "-p", str(port), "-h", "", "-k", folder]
        command = [postgres_program("postgres"), *options]
        server = subprocess.Popen(command, user=user, cwd=folder, stderr=subprocess.DEVNULL)
        try:
            conninfo = f"host={folder} port={port} user=shop dbname=postgres"
            is_ready = [postgres_program("pg_isready"), "-q", "-d", conninfo]
            until("PostgreSQL", lambda: subprocess.run(is_ready, check=False).returncode == 0)
            with psycopg.connect(conninfo) as connection:
                connection.execute(
                    "CREATE TABLE payments AS SELECT 0 AS amount FROM generate_series(1, 20000)"
                )
            yield conninfo
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait()


def paid(conninfo: str) -> int:
    with psycopg.connect(conninfo) as connection:
        [(total,)] = connection.execute("SELECT sum(amount) FROM payments")
        return int(total)


def pay(port: int) -> tuple[float, bool]:
    """How long a write took, and whether it had to wait for a connection to the database."""
    began = time.monotonic()
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("POST", "/pay")
        response = connection.getresponse()
        assert response.status == 200
        return time.monotonic() - began, response.headers["X-Waited"] == "1"


@pytest.mark.parametrize("setup", ["no flood", "no gate", "no pool", "pool"])
def test_a_pool_keeps_reports_from_delaying_writes(lab: Lab, database: str, setup: str) -> None:
    port = free_port()
    lab.server(port, sys.executable, str(HERE / "ledger_app.py"), str(port), database)
    if setup != "no gate":
        policy = POLICY.replace(", pool: reports", "") if setup == "no pool" else POLICY
        port = lab.gate(port, policy=policy).port
    before, flood = paid(database), Traffic(port, "/report", clients=24)
    is_flooded = setup != "no flood"
    with flood if is_flooded else nullcontext():
        until("the flood", lambda: not is_flooded or flood.statuses().count(200) >= 20)
        began, writes = time.monotonic(), []
        for _ in range(WRITES):
            writes.append(pay(port))
            time.sleep(0.1)  # The writer's pace.
        until("a report", lambda: not is_flooded or 200 in flood.statuses(began))
        reports = flood.statuses(began).count(200) / (time.monotonic() - began)

    times, waited = [1000 * seconds for seconds, _ in writes], sum(waited for _, waited in writes)
    report(
        f"{setup}: {waited} of {WRITES} writes waited for a connection; median "
        f"{statistics.median(times):.1f} ms, worst {max(times):.1f} ms; {reports:.1f} reports/s"
    )
    assert paid(database) - before == WRITES
    assert (waited > 0) == (setup in ("no gate", "no pool"))
