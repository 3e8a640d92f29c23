"""Thousands of connections that do little, beside work that matters."""

import asyncio
import contextlib
import http.client
import socket

import pytest
from conftest import free_port, report, until
from traffic import Traffic, get
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve
from wsgi_app import BLOCK

CROWD = 10_000
POLICY = "routes: [{name: revoke, match: {prefix: /revoke}, class: critical_security}]"


@pytest.fixture
def dial():
    with contextlib.ExitStack() as sockets:
        yield lambda gate: sockets.enter_context(
            socket.create_connection(("127.0.0.1", gate.port), 60)
        )


def all_succeed(critical, count=50):
    """Waits for more requests, and checks all so far."""
    wanted = len(critical.results) + count
    until("critical requests", lambda: len(critical.results) >= wanted)
    assert set(critical.statuses()) == {200}


def test_idle_keep_alive_connections_cost_little(lab, dial):
    port = free_port()
    lab.nginx(port, "return 200;")
    gate = lab.gate(port, policy=POLICY)
    with Traffic(gate.port, "/revoke") as critical:
        for _ in range(CROWD):
            client = dial(gate)
            client.sendall(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
            assert client.recv(4096).startswith(b"HTTP/1.1 200")
        all_succeed(critical)
    assert gate.status()["connections"] >= CROWD
    report(f"{gate.peak_resident_mib():.0f} MiB resident with {CROWD} idle connections")
    assert gate.peak_resident_mib() <= 100


@pytest.mark.parametrize(
    ("start", "drop"),
    [
        (b"GET / HTTP/1.1\r\nHost: a\r\nX: ", b"x"),
        (b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9999999\r\n\r\n", b"x"),
        (b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n", b"1\r\nx\r\n"),
    ],
    ids=["head", "body", "chunks"],
)
def test_dripping_connections_leave_a_small_server_to_critical_work(lab, dial, start, drop):
    port = free_port()
    lab.gunicorn(port, "--workers", "4")
    gate = lab.gate(port, "--header-timeout", "5m", policy=POLICY)
    with Traffic(gate.port, "/revoke") as critical:
        crowd = [dial(gate) for _ in range(CROWD)]
        for piece in [start, drop, drop]:
            for client in crowd:
                client.sendall(piece)
            all_succeed(critical, 20)
    report(
        f"{len(critical.results)} critical requests, all served; {gate.peak_resident_mib():.0f} MiB resident"
    )


def test_a_gate_short_of_descriptors_still_lets_critical_work_in(lab, dial):
    port = free_port()
    lab.nginx(port, "return 200 ok;")
    gate = lab.gate(port, policy=POLICY, under=["prlimit", "--nofile=1024"])
    with Traffic(gate.port, "/revoke") as critical:
        for _ in range(20):
            for _ in range(CROWD // 20):
                dial(gate)
            all_succeed(critical, 4)
    assert gate.status()["connections"] < 1024


def test_slow_readers_leave_critical_work_alone_in_bounded_memory(lab, dial):
    lab.folder.joinpath("revoke").write_text("ok")
    lab.folder.joinpath("small").write_bytes(BLOCK[:900_000])
    lab.folder.joinpath("large").write_bytes(BLOCK * 50)
    port = free_port()
    lab.nginx(port, "sendfile on;")
    gate = lab.gate(port, policy=f"{POLICY}\ncapacity: {{concurrency: 32}}")
    with Traffic(gate.port, "/revoke") as critical:
        for path in [b"small", b"large"] * 500:
            dial(gate).sendall(b"GET /%s HTTP/1.1\r\nHost: a\r\n\r\n" % path)
        all_succeed(critical, 300)
    report(
        f"{len(critical.results)} critical requests, all served; {gate.peak_resident_mib():.0f} MiB resident"
    )
    assert gate.peak_resident_mib() <= 100


def test_open_websockets_neither_starve_short_requests_nor_move_the_limit(lab):
    async def echo(websocket):
        async for message in websocket:
            await websocket.send(message)

    def answer_short(connection, request):
        return connection.respond(200, "ok") if request.path == "/short" else None

    async def scenario():
        async with serve(echo, "127.0.0.1", 0, process_request=answer_short) as server:
            gate = lab.gate(
                server.sockets[0].getsockname()[1], policy="capacity: {concurrency: {max: 16}}"
            )
            before = gate.status()["limit"]
            clients = [
                await connect(f"ws://127.0.0.1:{gate.port}/", open_timeout=60) for _ in range(200)
            ]
            for message in ["text", BLOCK[:100_000]]:
                for client in clients:
                    await client.send(message)
                    assert await client.recv() == message
            status = gate.status()
            assert (status["sessions"], status["in_flight"], status["limit"]) == (200, 0, before)
            for _ in range(100):
                assert await asyncio.to_thread(get, gate.port, "/short") == 200
            await asyncio.gather(*(client.close() for client in clients))
            assert {client.close_code for client in clients} == {1000}
            await asyncio.to_thread(gate.until_idle)

    asyncio.run(scenario())


def test_open_event_streams_neither_starve_short_requests_nor_move_the_limit(lab):
    port = free_port()
    lab.gunicorn(port, "--threads", "220")
    gate = lab.gate(port)
    before = gate.status()["limit"]
    streams = []
    for _ in range(200):
        client = http.client.HTTPConnection("127.0.0.1", gate.port, timeout=60)
        client.request("GET", "/events")
        streams.append(client.getresponse())
        assert streams[-1].readline() == b"data: first\n"
    status = gate.status()
    assert (status["sessions"], status["in_flight"], status["limit"]) == (200, 0, before)
    assert {get(gate.port, "/") for _ in range(100)} == {200}
