"""docs/website.md on a machine with no network, where Pebble stands in for Let's Encrypt."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from server import booted
from shell import until

PAGE = "website.md"
AUTHORITY = "TIDEGATE_ACME_DIRECTORY=https://localhost:14000/dir TIDEGATE_ACME_CA=/etc/pebble.pem"
PEBBLE = {
    "listenAddress": "127.0.0.1:14000",
    "managementListenAddress": "127.0.0.1:15000",
    "certificate": "/checkout/fullchain.pem",
    "privateKey": "/checkout/privkey.pem",
    "httpPort": 80,
}
STAND_INS = f"""
    echo 127.0.0.1 wiki.example.org >>/etc/hosts
    install -m 644 fullchain.pem /etc/pebble.pem
    systemd-run --unit pebble -E PEBBLE_VA_NOSLEEP=1 -E PEBBLE_WFE_NONCEREJECT=0 \\
        /checkout/pebble -config /checkout/pebble.json
    mkdir /etc/systemd/system/tidegate.service.d
    printf '[Service]\\nEnvironment={AUTHORITY}\\n' >/etc/systemd/system/tidegate.service.d/pebble.conf
"""
ROOTS = (
    "curl -sf --cacert fullchain.pem https://localhost:15000/roots/0"
    " >/usr/local/share/ca-certificates/pebble.crt && update-ca-certificates"
)
GET = "curl -sf https://wiki.example.org/get?show_env=1"


def test_the_pages_commands_take_a_server_from_nothing_to_protected(
    binaries: Path, tmp_path: Path
) -> None:
    shutil.copy(shutil.which("pebble") or "pebble", tmp_path)
    tmp_path.joinpath("pebble.json").write_text(json.dumps({"pebble": PEBBLE}))
    with ThreadPoolExecutor() as terminal, booted(binaries, tmp_path) as server:
        root = server.root
        server.install_by_hand()
        root(STAND_INS)
        until("the authority", lambda: root(ROOTS))

        root.stand_ins = {"tidegate run": f"echo $$ >gate.pid; {AUTHORITY} exec tidegate run"}
        by_hand = terminal.submit(root.follow, PAGE, "Run the gate")
        seen = json.loads(until("the site", lambda: root(GET)))["headers"]
        assert (seen["Host"], seen["X-Forwarded-Proto"]) == ("wiki.example.org", "https")
        if root("ip -6 address show lo"):
            root(f"{GET} --resolve 'wiki.example.org:443:[::1]'")
        root("kill -INT $(cat gate.pid)")
        by_hand.result()

        root.follow(PAGE, "Keep it running")
        until("the site", lambda: root(GET))
        assert root(f"ps -o user= -p {server.property('MainPID')}") == "tidegate"
        stored = root("cksum /var/lib/tidegate/acme/certificate.pem")
        for command in ["reload", "restart"]:
            root(f"systemctl {command} tidegate && {GET}")
        assert root("cksum /var/lib/tidegate/acme/certificate.pem") == stored

        checked = root.follow(PAGE, "Check it")
        assert checked.startswith("https://wiki.example.org/\n")
        assert "mediawiki" in checked and "is its last day" in checked
