"""A machine that has booted systemd, with a checkout, and an application on 127.0.0.1:3000."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cluster import machine
from shell import ROOT, Shell, quoted, until
from traffic import traffic

BOOT = "sh -c 'mount -t cgroup2 none /sys/fs/cgroup && mount --make-rshared / && exec /lib/systemd/systemd'"


@dataclass
class Server:
    root: Shell
    # This machine's programs, in the server's network.
    client: Shell
    authority: str

    def property(self, name: str) -> str:
        return self.root(f"systemctl show tidegate --value --property {name}")

    def install_binary(self) -> None:
        self.root("install target/release/tidegate /usr/local/bin/")

    def install_by_hand(self) -> None:
        self.install_binary()
        self.root.follow("edge.md", "Install the service")

    @contextmanager
    def losing_no_connection(self) -> Iterator[None]:
        """Requests and one slow download go through the gate during the block, and none may fail."""
        drip = "https://localhost/drip?duration=20&numbytes=40&delay=0"
        curl = ["curl", "-sfN", "--cacert", self.authority, drip]
        with (
            traffic(self.client, "https://localhost/get", 8, self.authority) as outcomes,
            subprocess.Popen([*self.client.through, *curl], stdout=subprocess.PIPE) as download,
        ):
            assert download.stdout and download.stdout.read(1) == b"*"
            yield
            assert download.stdout.read() == b"*" * 39
        assert set(outcomes) == {"200"}


@contextmanager
def booted(binaries: Path, folder: Path) -> Iterator[Server]:
    """`folder` is the checkout. It gets a certificate for localhost."""
    host = Shell()
    options = (
        f"--env container=docker --workdir /checkout -v {quoted(folder)}:/checkout"
        f" -v {quoted(ROOT / 'deploy')}:/checkout/deploy:ro"
        f" -v {quoted(binaries)}:/checkout/target/release:ro"
    )
    with machine(options, BOOT) as (container, through):
        app = host(
            f"docker run --detach --network container:{container} tidegate-test/app"
            " gunicorn --bind 127.0.0.1:3000 --threads 16 httpbin:app"
        )
        try:
            root = Shell(through=["docker", "exec", "--interactive", container])
            until("the boot", lambda: root("systemctl is-active multi-user.target"))
            until("the application", lambda: root("curl -sf 127.0.0.1:3000/get"))
            root(
                "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost"
                " -addext subjectAltName=DNS:localhost -keyout privkey.pem -out fullchain.pem"
            )
            yield Server(root, Shell(through=through), str(folder / "fullchain.pem"))
        finally:
            host(f"docker rm --force {app}")
