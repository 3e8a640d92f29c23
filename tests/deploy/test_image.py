"""The Dockerfile, compiling for real."""

import json
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from shell import ROOT, Shell, quoted, remove_image, until

BUILD_SECONDS = 2 * 3600
COMMIT = "0123abc"


@pytest.fixture(scope="module")
def built(compose_plugin: dict[str, str]) -> Iterator[str]:
    name = f"tidegate-test/built:{os.getpid()}"
    shell = Shell(ROOT / "deploy/compose", compose_plugin | {"TIDEGATE_IMAGE": name})
    # Through Compose, as its page has the image built.
    arguments = f"--build-arg RUST_IMAGE=tidegate-test/rust --build-arg TIDEGATE_COMMIT={COMMIT}"
    shell(f"docker compose build {arguments}", seconds=BUILD_SECONDS)
    yield name
    shell(remove_image(name, "tidegate.stage"))


def test_it_is_small_and_holds_no_shell_and_no_key(built: str, tmp_path: Path) -> None:
    shell, archive = Shell(), tmp_path / "image.tar"
    size = json.loads(shell(f"docker image inspect {built}"))[0]["Size"]
    print(f"\nThe image has {size / 1e6:.1f} MB")
    assert size <= 40e6
    container = shell(f"docker create {built}")
    shell(f"docker export -o {quoted(archive)} {container} && docker rm {container}")
    with tarfile.open(archive) as files:
        names = [file.name for file in files if file.isfile() and file.size]
        programs = [name for name in names if "bin/" in name]
        assert programs == [
            f"usr/local/bin/{name}" for name in ["nft", "tidegate", "tidegate-kube"]
        ]
        for name in set(names) - set(programs):
            content = files.extractfile(name)
            assert content and b"PRIVATE KEY" not in content.read(), name


def test_it_runs_without_root_or_a_writable_root_and_reports_its_health(built: str) -> None:
    shell = Shell()
    run = "docker run --rm --network none --read-only --cap-drop ALL"
    assert "inject" in shell(f"{run} --entrypoint tidegate-kube {built} --help")
    assert COMMIT in shell(f"{run} {built} --version")
    assert "no gate answers" in shell.refusal(f"{run} {built} health")
    container = shell(f"{run} --detach {built} run --upstream 127.0.0.1:3000")
    try:
        health = f"docker inspect --format '{{{{.State.Health.Status}}}}' {container}"
        until("the health check", lambda: shell(health) == "healthy")
        assert shell(f"docker top {container} -o uid,pid").split()[2] == "65532"
    finally:
        shell(f"docker stop {container}")
