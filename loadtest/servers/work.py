"""WSGI applications that spend the microseconds that a request names in X-Work."""

import time
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIEnvironment


def sleep(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    """Waits, as a handler does for its database."""
    time.sleep(_seconds(environ))
    return _done(start_response)


def compute(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    """Computes, so that the threads contend for the interpreter's lock."""
    end = time.thread_time() + _seconds(environ)
    while time.thread_time() < end:
        sum(range(1000))
    return _done(start_response)


def _seconds(environ: WSGIEnvironment) -> float:
    return int(environ.get("HTTP_X_WORK", 0)) / 1e6


def _done(start_response: StartResponse) -> Iterable[bytes]:
    body = b"done\n"
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
