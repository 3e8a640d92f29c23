"""An ordinary application, for gunicorn to serve."""

import gzip
import hashlib
import json
import time

BLOCK = hashlib.shake_128(b"block").digest(1 << 20)
GATES_OWN = ("HTTP_X_FORWARDED_", "HTTP_TIDEGATE_", "HTTP_CONNECTION")


def describe(environ):
    digest = hashlib.sha256()
    while block := environ["wsgi.input"].read(1 << 16):
        digest.update(block)
    seen = {
        name: value
        for name, value in sorted(environ.items())
        if name.startswith(("HTTP_", "CONTENT_")) and not name.startswith(GATES_OWN)
    }
    seen |= {"method": environ["REQUEST_METHOD"], "target": environ["RAW_URI"]}
    return json.dumps(seen | {"sha256": digest.hexdigest()}).encode()


def events():
    yield b"data: first\n\n"
    time.sleep(300)


def application(environ, start_response):
    path, argument = environ["PATH_INFO"], environ["QUERY_STRING"]
    headers = [("Content-Type", "application/json"), ("X-Mixed-CASE", "kept")]
    status, body = "200 OK", b""
    if path == "/mebibytes":
        start_response(status, headers)
        return (BLOCK for _ in range(int(argument)))
    if path == "/events":
        start_response(status, [("Content-Type", "text/event-stream")])
        return events()
    if path.endswith("/status"):
        status = f"{argument} Some Reason"
        headers += [("Location", "http://elsewhere.test/?a=b"), ("Retry-After", "7")]
    elif path == "/cookies":
        headers += [
            ("Set-Cookie", f"c{n}=1; Expires=Wed, 01 Jan 2031 00:00:00 GMT") for n in range(9)
        ]
        headers += [("X-Empty", ""), ("X-Latin", "caf\xe9"), ("X-Long", "x" * 20000)]
    elif path == "/gzip":
        headers.append(("Content-Encoding", "gzip"))
        body = gzip.compress(BLOCK, mtime=0)
    else:
        if path == "/work":
            time.sleep(0.01)
        elif path.endswith("/sleep"):
            time.sleep(int(argument) / 1000)
        body = describe(environ)
    if not status.startswith(("204", "304")):
        headers.append(("Content-Length", str(len(body))))
    start_response(status, headers)
    return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]
