"""What the deployment tests share. `make test-deploy` installs what they need."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest
from shell import ROOT, Shell, quoted

pytest.register_assert_rewrite("traffic", "cluster", "server")


@pytest.fixture(scope="session")
def binaries(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with `tidegate` and `tidegate-kube`."""
    built = ROOT / os.environ.get("TIDEGATE_BINARIES", "target/debug")
    folder = tmp_path_factory.mktemp("image") / "binaries"
    folder.mkdir()
    for name in ["tidegate", "tidegate-kube"]:
        Shell()(f"strip -o {quoted(folder / name)} {quoted(built / name)}")
    return folder


@pytest.fixture(scope="session")
def image(binaries: Path) -> Iterator[str]:
    """The Dockerfile's image, with binaries that are already built in place of its first stage."""
    name, shell = f"tidegate-test/gate:{os.getpid()}", Shell()
    shell(f"BASE_IMAGE=tidegate-test/machine deploy/packages/image {quoted(binaries)} {name}")
    yield name
    shell(f"docker image rm {name}")


@pytest.fixture(scope="session")
def compose_plugin(tmp_path_factory: pytest.TempPathFactory) -> dict[str, str]:
    """The variables under which `docker compose` exists."""
    plugins = tmp_path_factory.mktemp("docker") / "cli-plugins"
    plugins.mkdir()
    (plugins / "docker-compose").symlink_to(ROOT / ".tools/kube/bin/docker-compose")
    return {"DOCKER_CONFIG": str(plugins.parent)}
