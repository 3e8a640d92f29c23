"""`tidegate plan` against a real Prometheus, loaded with a made-up history."""

import json
import math
import subprocess
import time
import urllib.error
import urllib.request

from conftest import BINARY, free_port, run, until

HOURS = 3 * 168
METRIC = "job:tidegate_demand_ratio:sum"
SHOP = f'{METRIC}{{job="shop"}}'


def samples():
    """Each five minutes. A region's demand doubles in the middle of each hour."""
    end = int(time.time()) // 3600 * 3600
    for region, size in [("eu", 3), ("us", 5)]:
        for at in range(end - HOURS * 3600 + 60, end, 300):
            day = 1 - 0.5 * math.cos(at // 3600 / 24 * math.tau)
            yield region, at, round(size * day * (2 if at % 3600 == 1860 else 1), 4)


def prometheus(lab, history, *flags):
    lines = [f'{METRIC}{{job="shop",region="{r}"}} {value} {at}' for r, at, value in history]
    lines.append(f'{METRIC}{{job="blog",region="us"}} 1 {history[-1][1]}')
    (lab.folder / "history.txt").write_text("\n".join([*lines, "# EOF\n"]))
    load = "promtool tsdb create-blocks-from --max-block-duration 1000h openmetrics history.txt"
    run(*load.split(), cwd=lab.folder)
    (lab.folder / "prometheus.yml").write_text("{}")
    port = free_port()
    command = "prometheus --config.file prometheus.yml --storage.tsdb.path data"
    places = [f"--web.listen-address=127.0.0.1:{port}", "--storage.tsdb.retention.time=1y"]
    lab.server(port, *command.split(), *places, *flags)
    return port


def plan(lab, *flags):
    command = [BINARY, "plan", "--json", *flags]
    return subprocess.run(command, cwd=lab.folder, capture_output=True, text=True, check=False)


def is_ready(url):
    try:
        return urllib.request.urlopen(f"{url}/-/ready").status == 200
    except urllib.error.HTTPError:
        return False


def test_prometheus_and_a_csv_of_the_same_history_give_the_same_plan(lab):
    history = list(samples())
    url = f"http://127.0.0.1:{prometheus(lab, history)}"
    until("Prometheus", lambda: is_ready(url))
    rows = [f"{at},{region},{value}\n" for region, at, value in history]
    (lab.folder / "history.csv").write_text("".join(["time,region,demand\n", *rows]))
    from_csv = json.loads(plan(lab, "--csv", "history.csv").stdout)
    from_server = json.loads(plan(lab, "--prometheus", url, "--query", SHOP).stdout)
    sizes = [{r["name"]: r["replicas"] for r in it["regions"]} for it in (from_csv, from_server)]
    assert sizes[0] == sizes[1]
    # Twice 1.5 times the size, at a load of 65%.
    assert [sizes[1][region]["peak"] for region in ("eu", "us")] == [14, 24]

    for flags, cause in [
        ([], "are of one region"),
        (["--query", "absent"], "no series matches"),
        (["--query", "sum("], "parse error"),
        (["--query", SHOP, "--region-label", "zone"], "--region-label"),
    ]:
        refused = plan(lab, "--prometheus", url, *flags)
        assert refused.returncode != 0 and cause in refused.stderr


def test_a_server_behind_tls_and_a_password(lab):
    lab.certificate()
    # The bcrypt hash of "secret".
    (lab.folder / "web.yml").write_text("""
        tls_server_config: {cert_file: tls.pem, key_file: tls.key}
        basic_auth_users: {planner: "$2b$04$neSVyaBWiXg3z05uruUvS.6e32MfTXD0x99zsY6sGVjS7/34EfmA2"}
    """)
    (lab.folder / "authorization").write_text("Basic cGxhbm5lcjpzZWNyZXQ=\n")
    port = prometheus(lab, list(samples()), "--web.config.file=web.yml")
    server = ["--prometheus", f"https://127.0.0.1:{port}", "--query", SHOP]
    trust, login = ["--prometheus-ca", "tls.pem"], ["--authorization-file", "authorization"]
    until("a plan", lambda: plan(lab, *server, *trust, *login).returncode == 0)
    assert "401" in plan(lab, *server, *trust).stderr
    assert "certificate" in plan(lab, *server, *login).stderr
