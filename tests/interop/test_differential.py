"""curl gets the same from a server directly and through the gate."""

import itertools

import pytest
from conftest import free_port, report, run
from wsgi_app import BLOCK

HOP_BY_HOP = (b"connection", b"keep-alive", b"transfer-encoding")

TARGETS = [
    "/", "/a/b.c", "/a//b/./../c", "/%7Euser/%2f%2F%20%00", "/a;jsessionid=1/b;x", "/é/日本", "/?",
    "/?a=1&a=2&b", "/?q=a+b%26c&url=http://x/y?z", '/?json={"a":[1,"<b>"]}', "/a|b^c`d", "/%",
    "/" + "long/" * 700,
]  # fmt: skip
HEADERS = [
    ["Accept: */*;q=0.8, text/html"], ["Accept-Encoding: gzip, br"], ["Authorization: Bearer a.b.c"],
    ["Cookie: a=1; b=2; " + "c" * 6000], ["X-Twice: 1", "X-Twice: 2"], ["X-Empty;"], ["X-Text: naïve"],
    ["If-None-Match: W/\"a\", \"b\""], ["Origin: https://a.test", "Access-Control-Request-Method: PUT"],
    ["traceparent: 00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"], ["User-Agent:"],
    ["Proxy-Authorization: Basic YTpi"], ["Via: 1.1 cache"], [f"X-{n}: {n}" for n in range(90)],
]  # fmt: skip
BODIES = [
    ["-d", ""], ["-d", "a=1&b=2"], ["--json", '{"a": "é"}'], ["--data-binary", "@small.bin"],
    ["--data-binary", "@large.bin", "-H", "Expect:"],
    ["-T", "large.bin", "-H", "Expect: 100-continue"],
]  # fmt: skip
METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND", "QUERY"]
STATUSES = [201, 202, 204, 206, 301, 302, 304, 307, 400, 401, 404, 418, 429, 500, 503, 599]

APPLICATION = [
    *([target] for target in TARGETS),
    *(["/", *itertools.chain(*(("-H", line) for line in lines))] for lines in HEADERS),
    *(["/send", *body] for body in BODIES),
    *(["/", "-X", method, "-d", "x"] for method in METHODS),
    *([f"/status?{status}"] for status in STATUSES),
    ["/cookies"], ["/gzip"], ["/mebibytes?3"], ["/mebibytes?0"], ["/", "--head"],
]  # fmt: skip
FILES = [
    ["/small.bin"], ["/large.bin"], ["/large.bin", "--head"], ["/missing"], ["/folder"], ["/folder/"],
    ["/large.bin", "-r", "5-70000"], ["/large.bin", "-r", "999999999-"], ["/small.bin", "-d", "x"],
    ["/small.bin", "-H", "If-None-Match: *"], ["/small.bin", "-H", "If-Match: \"no\""],
    ["/text.html", "-H", "Accept-Encoding: gzip"],
]  # fmt: skip


def fetch(lab, port, version, target, *flags):
    """The status, the end-to-end headers and the body."""
    body = lab.folder / "received"
    body.write_bytes(b"")
    heads = run(
        "curl", "-sS", version, "--request-target", target, "-H", "Host: shop.test", "-D-",
        "-o", body, *flags, f"http://127.0.0.1:{port}/x", cwd=lab.folder,
    )  # fmt: skip
    first, *lines = heads.rstrip(b"\r\n").split(b"\r\n\r\n")[-1].split(b"\r\n")
    fields = [
        (name.lower(), value.strip()) for name, _, value in (line.partition(b":") for line in lines)
    ]
    # The two requests may fall in different seconds.
    kept = [
        (name, b"" if name == b"date" else value)
        for name, value in fields
        if name not in HOP_BY_HOP
    ]
    return first.split()[1], sorted(kept), b"" if "--head" in flags else body.read_bytes()


@pytest.mark.parametrize("server", ["gunicorn", "nginx"])
def test_ordinary_requests_give_the_same_response(lab, server):
    lab.folder.joinpath("small.bin").write_bytes(BLOCK[:1000])
    lab.folder.joinpath("large.bin").write_bytes(BLOCK * 3)
    lab.folder.joinpath("text.html").write_text("words " * 10000)
    lab.folder.joinpath("folder").mkdir()
    port = free_port()
    if server == "gunicorn":
        lab.gunicorn(port, "--threads", "4", "--limit-request-fields", "200")
    else:
        lab.nginx(port, "gzip on; autoindex on;")
    gate = lab.gate(port)

    corpus = APPLICATION if server == "gunicorn" else FILES
    compared = 0
    for case, version in itertools.product(
        corpus, ["--http1.1", "--http1.0", "--http2-prior-knowledge"]
    ):
        # HTTP/1.0 has no gzip in nginx and no 100 Continue. HTTP/2 has no bare quotes in a target.
        if version == "--http1.0" and ("Expect: 100-continue" in case or "/text.html" in case):
            continue
        if "http2" in version and set('"<`') & set(case[0]):
            continue
        direct = fetch(lab, port, version.replace("2-prior-knowledge", "1.1"), *case)
        assert fetch(lab, gate.port, version, *case) == direct, (version, case)
        compared += 1
    report(f"{compared} requests to {server} were the same directly and through the gate")
