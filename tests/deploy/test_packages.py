"""docs/install.md: each package, in a container that has no compiler and no network."""

import json
import os
import platform
import re
import shutil
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from cluster import machine
from server import Server, booted
from shell import ROOT, Shell, quoted, until
from traffic import POLICY, check_flood

PAGE = "install.md"
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
ARCH = platform.machine()
RELEASE = os.environ.get("TIDEGATE_PACKAGES")
PACK_SECONDS = 1200
RUN = "run --listen 127.0.0.1:8080 --upstream 127.0.0.1:80"
SIGNED = "--policy policy.yaml --trust key.pub.pem --state-dir state"

only_a_release = pytest.mark.skipif(not RELEASE, reason="needs TIDEGATE_PACKAGES, from `make dist`")


@pytest.fixture(scope="module")
def packages(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    if RELEASE:
        return ROOT / RELEASE
    binaries, out = request.getfixturevalue("binaries"), tmp_path_factory.mktemp("dist")
    shell = Shell(variables={"BASE_IMAGE": "tidegate-test/debian"})
    shell(f"deploy/packages/pack {quoted(binaries)} {ARCH} {quoted(out)}", seconds=PACK_SECONDS)
    return out


@pytest.fixture(scope="module")
def unpacked(packages: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The folder in the archive."""
    folder, name = tmp_path_factory.mktemp("unpacked"), f"tidegate-{VERSION}-linux-{ARCH}"
    shutil.unpack_archive(packages / f"{name}.tar.gz", folder)
    return folder / name


@contextmanager
def container(arguments: str) -> Iterator[str]:
    name = Shell()(f"docker run --detach {arguments}")
    try:
        yield name
    finally:
        Shell()(f"docker rm --force --volumes {name}")


class Site:
    """httpbin on port 80 of a network of its own, and a folder with a policy for it."""

    def __init__(self, network: str, through: list[str], packages: Path, folder: Path) -> None:
        self.client = Shell(through=through)
        self.options = f"--network container:{network} -v {quoted(folder)}:/work --workdir /work"
        shutil.copytree(packages, folder, dirs_exist_ok=True)
        (folder / "policy.yaml").write_text(POLICY)

    @contextmanager
    def clean(self, image: str, options: str = "") -> Iterator[Shell]:
        with container(f"{self.options} {options} tidegate-test/{image} sleep infinity") as name:
            shell = Shell(through=["docker", "exec", "--interactive", name])
            shell.refusal("command -v cc gcc cargo tidegate")
            yield shell

    def check_protected_by(self, shell: Shell, tidegate: str) -> None:
        assert shell(f"{tidegate} --version").split()[:2] == ["tidegate", VERSION]
        shell(f"{tidegate} key generate --out key.pem")
        shell(f"{tidegate} policy sign policy.yaml --key key.pem")
        shell(f"{tidegate} {RUN} {SIGNED} </dev/null >gate.log 2>&1 &")
        until("the gate", lambda: self.client("curl -sf 127.0.0.1:8080/get"))
        check_flood(self.client, "http://127.0.0.1:8080")


@pytest.fixture
def site(packages: Path, tmp_path: Path) -> Iterator[Site]:
    with (
        machine("", "sleep infinity") as (network, through),
        container(f"--network container:{network} tidegate-test/app"),
    ):
        yield Site(network, through, packages, tmp_path)


def test_the_checksums_cover_every_file_and_catch_damage(packages: Path, tmp_path: Path) -> None:
    shutil.copytree(packages, tmp_path, dirs_exist_ok=True)
    shell = Shell(tmp_path)
    files = [path.name for path in packages.iterdir() if path.name != "SHA256SUMS"]
    assert set(shell.follow(PAGE, "Verify").splitlines()) == {f"{name}: OK" for name in files}
    shell(f"echo >>{files[0]}")
    assert f"{files[0]}: FAILED" in shell.refusal("sha256sum --check SHA256SUMS")


def test_the_archive_protects_a_backend(site: Site) -> None:
    with site.clean("debian") as shell:
        shell.follow(PAGE, "Any Linux")
        assert "inject" in shell("tidegate-kube --help")
        site.check_protected_by(shell, "tidegate")


def test_the_demo_needs_only_the_binary(site: Site) -> None:
    with site.clean("debian") as shell:
        shell.follow(PAGE, "Any Linux")
        rows = shell("tidegate demo", seconds=300).split("Side by side")[1].splitlines()
    without, within = (
        [float(share) for share in re.findall(r"([\d.]+)%", row)] for row in rows if "%" in row
    )
    assert max(without) < 5 and min(within) > 90, rows


def test_each_package_has_the_licences_of_its_crates(packages: Path, unpacked: Path) -> None:
    notices = (unpacked / "NOTICES").read_text()
    assert "======== pingora-core " in notices and "Tokio Contributors" in notices
    shell = Shell(packages)
    assert "usr/share/doc/tidegate/NOTICES.gz" in shell(
        "dpkg-deb --contents ./*_$(dpkg --print-architecture).deb"
    )
    assert "licenses/NOTICES" in shell(f"python3 -m zipfile --list ./*_{ARCH}.whl")


def test_the_wheel_protects_a_backend(site: Site) -> None:
    with site.clean("python") as shell:
        shell("python3 -m venv /venv")
        shell.stand_ins = {"pip ": "/venv/bin/pip "}
        shell.follow(PAGE, "With pip")
        site.check_protected_by(shell, "/venv/bin/tidegate")


def test_uvx_runs_the_wheel(site: Site) -> None:
    with site.clean("python", f"-v {quoted(ROOT / '.tools/pack')}:/tools:ro") as shell:
        shell.stand_ins = {"uvx ": "/tools/bin/uvx "}
        assert shell.follow(PAGE, "With uv").split()[:2] == ["tidegate", VERSION]


def test_the_deb_protects_a_backend_without_systemd_running(site: Site) -> None:
    with site.clean("machine") as shell:
        shell.follow(PAGE, "Debian and Ubuntu")
        site.check_protected_by(shell, "tidegate")


def test_the_image_protects_a_backend(site: Site, tmp_path: Path) -> None:
    shell, image = Shell(tmp_path), f"tidegate:{VERSION}"
    shell.follow(PAGE, "The image")
    label = f"tidegate.test-{os.getpid()}"
    try:
        size = int(shell(f"docker image inspect --format '{{{{.Size}}}}' {image}"))
        print(f"\nThe image has {size / 1e6:.1f} MB")
        run = f"docker run --rm --label {label} --user {os.getuid()} {site.options} {image}"
        site.check_protected_by(shell, run)
        assert "Side by side" in shell(f"{run} demo", seconds=300)
        assert not RELEASE or size <= 40e6
    finally:
        shell(f"docker ps --quiet --filter label={label} | xargs -r docker rm --force")
        shell(f"docker image rm --force {image}")


def test_the_chart_runs_the_image_of_its_version(packages: Path, unpacked: Path) -> None:
    shell = Shell(unpacked.parent)
    shell(f"{quoted(unpacked / 'tidegate')} key generate --out chart.pem")
    rendered = shell(
        f"{quoted(ROOT / '.tools/pack/bin/helm')} template"
        f" {quoted(packages / f'tidegate-{VERSION}.tgz')} --kube-version 1.34.0"
        " --set image.repository=gate --set-file trustedKeys=chart.pub.pem"
    )
    assert f"gate:{VERSION}" in rendered


def test_lintian_finds_no_fault(packages: Path) -> None:
    Shell(packages)("lintian --allow-root --fail-on error,warning ./*.deb", seconds=PACK_SECONDS)


@contextmanager
def server_with(packages: Path, unpacked: Path, folder: Path) -> Iterator[Server]:
    for deb in packages.glob("*.deb"):
        shutil.copy(deb, folder)
    with booted(unpacked, folder) as server:
        yield server


@pytest.fixture(scope="class")
def server(
    packages: Path, unpacked: Path, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Server]:
    with server_with(packages, unpacked, tmp_path_factory.mktemp("server")) as server:
        yield server


def make_later_deb(server: Server, suffix: str, change: str = "true") -> str:
    server.root(
        f"""rm -rf /later && dpkg-deb --raw-extract tidegate_*_$(dpkg --print-architecture).deb /later
        sed -i '/^Version:/s/$/{suffix}/' /later/DEBIAN/control && {change}
        dpkg-deb --build -Znone /later /later{suffix}.deb"""
    )
    return f"/later{suffix}.deb"


def running_binary(server: Server) -> str:
    """Its path, which ends in `(deleted)` if the file has been replaced since."""
    return server.root(f"readlink /proc/{server.property('MainPID')}/exe")


class TestTheDebUnderSystemd:
    """Each test goes on from the one before."""

    def test_installing_starts_nothing(self, server: Server) -> None:
        server.root.follow(PAGE, "Debian and Ubuntu")
        assert server.property("UnitFileState") == "disabled"
        assert server.property("ActiveState") == "inactive"
        for name in [
            "man/man1/tidegate.1.gz",
            "man/man1/tidegate-run.1.gz",
            "bash-completion/completions/tidegate",
            "zsh/vendor-completions/_tidegate",
            "fish/vendor_completions.d/tidegate.fish",
        ]:
            assert "tidegate" in server.root(f"zcat --force /usr/share/{name}")

    def test_it_serves_once_configured(self, server: Server) -> None:
        server.root.follow("edge.md", "Run it under systemd")
        server.root("curl -sf --cacert fullchain.pem https://localhost/get")
        assert server.root(f"ps -o user= -p {server.property('MainPID')}") == "tidegate"

    def test_an_upgrade_loses_no_connection_and_no_setting(self, server: Server) -> None:
        before, later = server.property("MainPID"), make_later_deb(server, "+1")
        server.root("echo '# mine' >>/etc/tidegate/config.yaml")
        with server.losing_no_connection():
            server.root(f"apt-get install -y {later}")
        assert server.property("MainPID") != before
        assert running_binary(server) == "/usr/bin/tidegate"
        assert server.property("UnitFileState") == "enabled"
        assert server.root("tail -1 /etc/tidegate/config.yaml") == "# mine"

    def test_a_version_that_cannot_start_leaves_the_old_one_serving(self, server: Server) -> None:
        before = server.property("MainPID")
        broken = make_later_deb(server, "+2", "cp /bin/false /later/usr/bin/tidegate")
        assert "old version" in server.root(f"apt-get install -y {broken} 2>&1")
        assert server.property("MainPID") == before
        server.root("curl -sf --cacert fullchain.pem https://localhost/get")

    def test_removing_stops_it_and_keeps_its_state(self, server: Server) -> None:
        server.root("apt-get remove -y tidegate")
        until("its end", lambda: server.root("pgrep -x tidegate || echo none") == "none")
        server.root("test -f /etc/tidegate/config.yaml && ls /var/lib/tidegate/*")

    def test_purging_leaves_only_the_operators_files(self, server: Server) -> None:
        server.root("apt-get purge -y tidegate")
        assert server.root("ls /etc/tidegate").split() == ["key.pub.pem", "policy.yaml", "tls"]
        assert server.root("find /var/lib /etc/systemd -maxdepth 3 -name 'tidegate*'") == ""


def test_the_deb_takes_over_from_an_install_by_hand(
    packages: Path, unpacked: Path, tmp_path: Path
) -> None:
    with server_with(packages, unpacked, tmp_path) as server:
        server.install_by_hand()
        server.root.follow("edge.md", "Run it under systemd")
        server.root("echo '# mine' >>/etc/tidegate/config.yaml")
        later = make_later_deb(server, "+1")
        with server.losing_no_connection():
            server.root.follow(PAGE, "Debian and Ubuntu")
            server.root.follow(PAGE, "Move from /usr/local/bin")
            assert running_binary(server) == "/usr/bin/tidegate"
            server.root(f"apt-get install -y {later}")
        assert running_binary(server) == "/usr/bin/tidegate"
        assert server.property("FragmentPath").endswith("/lib/systemd/system/tidegate.service")
        assert server.property("UnitFileState") == "enabled"
        assert server.root("tail -1 /etc/tidegate/config.yaml") == "# mine"


@only_a_release
def test_the_sboms_list_what_is_shipped_and_not_what_tests_it(packages: Path) -> None:
    def listed(name: str) -> set[str]:
        components = json.loads((packages / f"{name}.cdx.json").read_text())["components"]
        return {component["name"] for component in components}

    crates = listed(f"tidegate-{VERSION}-linux-{ARCH}")
    assert {"tidegate", "tidegate-kube", "rustls", "aws-lc-sys", "kube"} <= crates
    assert not {"tidegate-loadtest", "proptest", "ring"} & crates
    assert crates | {"libc6", "nftables"} <= listed(f"tidegate-image-{VERSION}-{ARCH}")


@only_a_release
@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_a_release_protects_a_backend_on_glibc_2_17(site: Site, tmp_path: Path, arch: str) -> None:
    name = f"tidegate-{VERSION}-linux-{arch}"
    if not (tmp_path / f"{name}.tar.gz").exists():
        pytest.skip(f"needs `make dist ARCH={arch}`")
    sysroot = Shell()(f"deploy/packages/portable {arch} printenv QEMU_LD_PREFIX", seconds=1200)
    mounts = f"-v {quoted(Path(sysroot))}:/old:ro"
    start = "/old/lib64/ld-2.17.so --library-path /old/lib64"
    if arch != ARCH:
        mounts += f" -v {shutil.which(f'qemu-{arch}-static')}:/qemu:ro"
        start = f"/qemu {start}"
    with site.clean("debian", mounts) as shell:
        shell(f"tar -xzf {name}.tar.gz")
        assert "inject" in shell(f"{start} {name}/tidegate-kube --help")
        site.check_protected_by(shell, f"{start} {name}/tidegate")
