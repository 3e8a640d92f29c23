"""docs/compose.md, from top to bottom: each test goes on from the one before."""

import json
import os
import shutil
import socket
from collections.abc import Iterator
from typing import Any

import pytest
from shell import ROOT, Shell, until
from traffic import POLICY, check_flood

PAGE = "compose.md"


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


GATE, PROMETHEUS = free_address(), free_address()


@pytest.fixture(scope="module")
def shell(
    image: str, compose_plugin: dict[str, str], tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Shell]:
    folder = tmp_path_factory.mktemp("checkout") / "deploy/compose"
    own = shutil.ignore_patterns("policy", "compose.override.yaml", "*.pem")
    shutil.copytree(ROOT / "deploy/compose", folder, ignore=own)
    variables = compose_plugin | {
        "COMPOSE_PROJECT_NAME": f"tidegate-test-{os.getpid()}",
        "TIDEGATE_IMAGE": image,
        "APP_IMAGE": "tidegate-test/app",
        "PROMETHEUS_IMAGE": "tidegate-test/prometheus",
        "TIDEGATE_PUBLISH": GATE,
        "PROMETHEUS_PUBLISH": PROMETHEUS,
    }
    shell = Shell(folder, variables, stand_ins={"localhost:8080": GATE})
    yield shell
    shell("docker compose --profile monitoring down --volumes --timeout 0")


def inspect(shell: Shell, service: str) -> Any:
    return json.loads(shell(f"docker inspect $(docker compose ps -aq {service})"))[0]


def address(shell: Shell, service: str) -> str:
    [network] = inspect(shell, service)["NetworkSettings"]["Networks"].values()
    return str(network["IPAddress"])


def policy(shell: Shell) -> Any:
    status = shell(f"curl -sf http://{address(shell, 'gate')}:9180/status")
    return json.loads(status)["policy"]


def test_one_command_puts_the_gate_in_front_and_publishes_nothing_else(shell: Shell) -> None:
    assert '"Tidegate-Class"' in shell.follow(PAGE, "Start")
    gate, app = inspect(shell, "gate"), inspect(shell, "app")
    assert list(gate["HostConfig"]["PortBindings"]) == ["8080/tcp"]
    assert not app["HostConfig"]["PortBindings"]
    assert gate["State"]["Health"]["Status"] == "healthy"
    assert gate["HostConfig"]["ReadonlyRootfs"]


def test_the_gate_gets_the_public_key_and_not_the_private_one(shell: Shell) -> None:
    shell.follow(PAGE, "Sign a policy")
    assert policy(shell)["service"] == "shop"
    assert "PRIVATE" not in shell("docker compose cp gate:/etc/tidegate - | tar -xO")


def test_an_update_applies_without_a_restart(shell: Shell) -> None:
    started = inspect(shell, "gate")["State"]["StartedAt"]
    shell("cp policy/policy.yaml first.yaml && cat > policy/policy.yaml", POLICY)
    shell.follow(PAGE, "Change the policy")
    until("version 2", lambda: policy(shell)["version"] == 2)
    assert inspect(shell, "gate")["State"]["StartedAt"] == started


def test_protected_requests_survive_a_flood(shell: Shell) -> None:
    check_flood(shell, f"http://{GATE}")


def test_the_profile_adds_a_prometheus_that_scrapes_the_gate(shell: Shell) -> None:
    shell.follow(PAGE, "Prometheus")
    query = f"curl -sf http://{PROMETHEUS}/api/v1/query?query=tidegate_policy_version"
    [series] = until("a scrape", lambda: json.loads(shell(query))["data"]["result"])
    assert series["value"][1] == "2"


def test_a_new_container_refuses_a_rollback(shell: Shell) -> None:
    before = inspect(shell, "gate")["Id"]
    shell("cp first.yaml policy/policy.yaml")
    shell("docker compose up --wait --force-recreate --no-deps gate")
    assert inspect(shell, "gate")["Id"] != before
    status = policy(shell)
    assert (status["version"], status["refused"]["reason"]) == (2, "older")


def test_the_gate_follows_a_backend_to_its_new_address(shell: Shell) -> None:
    old, started = address(shell, "app"), inspect(shell, "gate")["State"]["StartedAt"]
    # While both exist, the second cannot get the first one's address.
    first = inspect(shell, "app")["Id"]
    shell("docker compose up --detach --no-deps --no-recreate --scale app=2 app")
    shell(f"docker rm --force {first}")
    assert address(shell, "app") != old
    until("the new backend", lambda: shell(f"curl -sf http://{GATE}/get"))
    assert inspect(shell, "gate")["State"]["StartedAt"] == started


def test_two_lines_adapt_it_to_another_service(shell: Shell) -> None:
    file = shell.folder / "compose.yaml"
    text = file.read_text()
    image, upstream = [line for line in text.splitlines() if "# CHANGE" in line]
    text = text.replace(image, "    image: tidegate-test/prometheus")
    file.write_text(text.replace(upstream, upstream.replace(":80", ":9090")))
    shell("docker compose up --wait")
    until("the service", lambda: "Healthy" in shell(f"curl -sf http://{GATE}/-/healthy"))
