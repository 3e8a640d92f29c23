"""grpcio on both sides of the gate."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from conftest import until


class Service(grpc.GenericRpcHandler):
    def __init__(self):
        self.holding, self.cancelled = threading.Event(), threading.Event()

    def service(self, handler_call_details):
        return {
            "/t.T/Echo": grpc.unary_unary_rpc_method_handler(self.echo),
            "/t.T/Fail": grpc.unary_unary_rpc_method_handler(self.fail),
            "/t.T/Hold": grpc.unary_unary_rpc_method_handler(self.hold),
            "/t.T/Chat": grpc.stream_stream_rpc_method_handler(self.chat),
            "/grpc.health.v1.Health/Check": grpc.unary_unary_rpc_method_handler(self.echo),
        }.get(handler_call_details.method)

    def echo(self, request, context):
        sent = dict(context.invocation_metadata())
        left = f"{context.time_remaining():.0f}"
        context.set_trailing_metadata([("seen-bin", sent.get("sent-bin", b"")), ("left", left)])
        return request

    def fail(self, _request, context):
        context.abort(grpc.StatusCode.NOT_FOUND, "no such café")

    def hold(self, _request, context):
        context.add_callback(self.cancelled.set)
        self.holding.set()
        self.cancelled.wait(60)
        return b""

    def chat(self, requests, context):
        yield b"the server speaks first"
        yield from requests
        context.abort(grpc.StatusCode.ABORTED, "in the trailers")


@pytest.fixture
def backend():
    service = Service()
    server = grpc.server(ThreadPoolExecutor(32), handlers=[service])
    service.port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield service
    server.stop(0)


def connect(gate):
    return grpc.insecure_channel(f"127.0.0.1:{gate.port}")


def failure(call):
    with pytest.raises(grpc.RpcError) as raised:
        call()
    return raised.value


@pytest.mark.parametrize("scheme", ["", "h2c://"])
def test_unary_calls_keep_their_metadata_deadline_and_status(lab, backend, scheme):
    gate = lab.gate(f"{scheme}127.0.0.1:{backend.port}", *lab.certificate())
    credentials = grpc.ssl_channel_credentials(lab.folder.joinpath("tls.pem").read_bytes())
    channel = grpc.secure_channel(f"127.0.0.1:{gate.port}", credentials)
    for message in [b"", b"x" * 3_000_000]:
        reply, call = channel.unary_unary("/t.T/Echo").with_call(
            message, timeout=500, metadata=[("sent-bin", b"\0\xff")]
        )
        trailers = dict(call.trailing_metadata())
        assert (reply, trailers["seen-bin"]) == (message, b"\0\xff")
        assert 400 < int(trailers["left"]) < 510
    error = failure(lambda: channel.unary_unary("/t.T/Fail")(b""))
    assert (error.code(), error.details()) == (grpc.StatusCode.NOT_FOUND, "no such café")
    gate.until_idle()


def test_a_two_way_stream_flows_message_by_message(lab, backend):
    gate = lab.gate(backend.port)
    outgoing = queue.SimpleQueue()
    replies = connect(gate).stream_stream("/t.T/Chat")(iter(outgoing.get, None), timeout=60)
    assert next(replies) == b"the server speaks first"
    for number in range(500):
        outgoing.put(b"%d" % number)
        assert next(replies) == b"%d" % number
    outgoing.put(None)
    assert failure(lambda: next(replies)).details() == "in the trailers"
    gate.until_idle()


def test_refusals_are_grpc_statuses_and_cancelling_reaches_the_backend(lab, backend):
    policy = """capacity: {concurrency: 1, queue: {age: 50ms}}
quotas: [{scope: anonymous, rate: 1/h, burst: 2}]"""
    gate = lab.gate(backend.port, policy=policy)
    channel = connect(gate)
    held = channel.unary_unary("/t.T/Hold").future(b"")
    until("the call to arrive", backend.holding.is_set)

    for code in [grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED]:
        assert failure(lambda: channel.unary_unary("/t.T/Echo")(b"")).code() == code
    assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"probe") == b"probe"

    held.cancel()
    until("the backend to be cancelled", backend.cancelled.is_set)
    gate.until_idle()
