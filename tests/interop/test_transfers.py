"""Large bodies and heavy load, with curl, nghttp and h2load."""

import hashlib
import json
import re
import subprocess

import pytest
from conftest import free_port, report, run, until
from wsgi_app import BLOCK

MEBIBYTES = 1024


@pytest.fixture(scope="module")
def expected_digest():
    digest = hashlib.sha256()
    for _ in range(MEBIBYTES):
        digest.update(BLOCK)
    return digest.hexdigest()


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_gibibyte_passes_intact_each_way_in_little_memory(lab, version, expected_digest):
    port = free_port()
    lab.gunicorn(port, "--timeout", "600")
    gate = lab.gate(port, *lab.certificate())
    curl = ["curl", "-sS", version, "--cacert", "tls.pem"]
    url = f"https://localhost:{gate.port}"

    download = lab.spawn(*curl, f"{url}/mebibytes?{MEBIBYTES}", stdout=subprocess.PIPE)
    assert hashlib.file_digest(download.stdout, "sha256").hexdigest() == expected_digest
    assert download.wait() == 0

    upload = lab.spawn(*curl, "-T-", f"{url}/upload", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    for _ in range(MEBIBYTES):
        upload.stdin.write(BLOCK)
    assert json.loads(upload.communicate()[0])["sha256"] == expected_digest

    report(f"{gate.peak_resident_mib():.0f} MiB resident at most, over TLS with {version}")
    assert gate.peak_resident_mib() < 50


@pytest.mark.parametrize("upstream", ["http", "h2c", "https"])
@pytest.mark.parametrize("client", [["--h1"], ["-m", "32"]], ids=["http1", "http2"])
def test_a_healthy_backend_under_heavy_load_sees_nothing_refused(lab, upstream, client):
    port, flags = free_port(), lab.certificate()
    listen = {"http": "", "h2c": "http2", "https": "ssl http2"}[upstream]
    lab.nginx(port, "ssl_certificate tls.pem; ssl_certificate_key tls.key; return 200 ok;", listen)
    if upstream == "https":
        flags += ("--upstream-ca", "tls.pem")
    gate = lab.gate(f"{upstream}://localhost:{port}", *flags)
    # nginx takes 128 streams on a connection, so this also needs several to the backend.
    summary = run(
        "h2load", "-n", "20000", "-c", "8", *client, f"https://localhost:{gate.port}/", text=True
    )
    assert re.search(r"status codes: 20000 2xx", summary), summary
    gate.until_idle()


def test_nghttp_loads_a_page_with_its_assets_and_uploads(lab):
    lab.folder.joinpath("page.html").write_text("".join(f'<img src="/a?{n}">' for n in range(150)))
    lab.folder.joinpath("a").write_bytes(BLOCK[:200_000])
    port = free_port()
    lab.nginx(port, "types { text/html html; } location /post { return 200 ok; }")
    gate = lab.gate(port)
    page = run("nghttp", "-nas", f"{gate.url}/page.html", text=True)
    assert len(re.findall(r" 200 +\S+ /", page)) == 151, page
    assert run("nghttp", "-d", lab.folder / "a", "--expect-continue", f"{gate.url}/post") == b"ok"


def test_haproxy_names_the_client_by_the_proxy_protocol(lab):
    port, balancer = free_port(), free_port()
    lab.gunicorn(
        port, "--access-logfile", "access.log", "--access-logformat", "%({x-forwarded-for}i)s"
    )
    gate = lab.gate(port, *lab.certificate(), "--proxy-protocol", "--trusted-proxies", "127.0.0.1")
    lab.folder.joinpath("haproxy.cfg").write_text(f"""
        listen both
            bind 127.0.0.1:{balancer}
            balance roundrobin
            server one 127.0.0.1:{gate.port} send-proxy
            server two 127.0.0.1:{gate.port} send-proxy-v2
    \n""")
    lab.server(balancer, "haproxy", "-f", "haproxy.cfg")
    for client in ["127.0.0.7", "127.0.0.8"]:
        run(
            "curl",
            "-fsS",
            "--cacert",
            "tls.pem",
            "--interface",
            client,
            f"https://127.0.0.1:{balancer}",
            cwd=lab.folder,
        )
        until(client, lambda client=client: client in lab.folder.joinpath("access.log").read_text())


def test_promtool_accepts_the_metrics(lab):
    port = free_port()
    lab.nginx(port, "return 200 ok;")
    policy = (
        "quotas: [{scope: anonymous, rate: 1/h, burst: 1}]\npools: {reports: {concurrency: 1}}\n"
    )
    gate = lab.gate(
        port, policy=policy + "routes: [{name: r, match: {path: /r}, class: bulk, pool: reports}]"
    )
    run("curl", "-s", gate.url, gate.url, "--next", "-s", "-H", "Host: a/b", gate.url)
    page = gate.admin("/metrics")
    assert b"tidegate_refusals_total{" in page and b"tidegate_errors_total{" in page
    run("promtool", "check", "metrics", input=page)
