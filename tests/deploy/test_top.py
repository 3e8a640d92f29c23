"""`tidegate-kube top` against the real API server, with real gates on loopback in place of pods.

The API server's proxy leads to no loopback address, so test_cluster_policies.py tries that way.
"""

import json
import re
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from control_plane import ControlPlane, control_plane, free_port
from releases import Team
from shell import until
from test_scaler import Server
from traffic import traffic

TOP = "tidegate-kube top --direct"


@pytest.fixture(scope="module")
def kube(binaries: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[ControlPlane]:
    with control_plane(tmp_path_factory.mktemp("top"), binaries) as plane:
        yield plane


def add_pods(kube: ControlPlane, namespace: str, ports: list[tuple[str, int]]) -> None:
    """For each Deployment's name and admin port, a running pod. Port 0 leaves it unscheduled."""
    pods: list[Any] = []
    for number, (deployment, port) in enumerate(ports):
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "uid": "1", "controller": True}
        metadata = {
            "name": f"{deployment}-{number}",
            "labels": {"tidegate.io/injected": "true", "pod-template-hash": "5f4d8"},
            "ownerReferences": [owner | {"name": f"{deployment}-5f4d8"}],
        }
        admin = {"name": "tidegate-admin", "containerPort": port or 9180}
        gate = {"name": "tidegate", "image": "registry.test:5000/gate:old", "ports": [admin]}
        status = {"phase": "Running", "podIP": "127.0.0.1"} if port else {}
        pod = {"metadata": metadata, "spec": {"containers": [gate]}, "status": status}
        pods.append({"apiVersion": "v1", "kind": "Pod"} | pod)
    together = json.dumps({"apiVersion": "v1", "kind": "List", "items": pods})
    kube(f"kubectl -n {namespace} create -f -", together)
    kube(f"kubectl -n {namespace} apply --server-side --subresource status -f -", together)


def start_gate(kube: ControlPlane, backend: Server, flags: str) -> tuple[int, int]:
    port, admin = free_port(), free_port()
    places = f"--listen 127.0.0.1:{port} --admin 127.0.0.1:{admin}"
    run = f"tidegate run --upstream 127.0.0.1:{backend.server_port} {places} {flags}"
    kube.start("gate", run.split())
    until("the gate", lambda: kube(f"curl -sf 127.0.0.1:{admin}/livez"))
    return port, admin


def services(kube: ControlPlane, flags: str) -> list[Any]:
    return list(json.loads(kube(f"{TOP} --json {flags}"))["services"])


def test_a_service_that_sheds_comes_first_and_each_shows_its_policy(kube: ControlPlane) -> None:
    assert kube(TOP) == "No pod has a gate."
    backend = Server(seconds=0.2)
    file = Team(kube, "shop").sign(3, body="capacity: {concurrency: 1}")
    port, busy = start_gate(kube, backend, f"--policy {file} --trust key.pub.pem --state-dir state")
    _, idle = start_gate(kube, backend, "--observe")
    add_pods(kube, "shop", [("blog", idle), ("shop", busy), ("shop", idle), ("shop", 0)])

    def shedding() -> Any:
        first = services(kube, "-n shop")[0]
        return first["shedding"] and first["demand"] > 1 and first

    with traffic(kube, f"http://127.0.0.1:{port}/", "flood"):
        shop = until("shedding", shedding)
    assert (shop["name"], shop["pods"], list(shop["unreachable"])) == ("shop", 3, ["shop-3"])
    assert [(one["name"], one["version"]) for one in shop["policies"]] == [
        ("built-in", 0),
        ("shop", 3),
    ]
    version = kube("tidegate --version").split()[1]
    row = rf"shop +blog +1/1 +0.00 +normal +0 +0% +built-in, observing +{version} \(old\)"
    assert re.search(row, kube(f"{TOP} --timeout-seconds 200"))
    backend.shutdown()


def test_two_hundred_services_that_cannot_be_reached_are_all_told_of(kube: ControlPlane) -> None:
    with socket.create_server(("127.0.0.1", 0), backlog=256) as mute:
        silent = [(f"app{number}", mute.getsockname()[1]) for number in range(200)]
        add_pods(kube, "default", silent)
        found, text = services(kube, "-n default"), kube(f"{TOP} -n default --timeout-seconds 1")
    assert len(found) == 200 and {one["demand"] for one in found} == {None}
    assert len(re.findall(r"0/1 +- +unreachable +- +- +- +old", text)) == 200
    assert "left out of the figures: 200. No answer in time. A NetworkPolicy" in text


def test_a_user_who_may_not_use_the_proxy_is_told_so(kube: ControlPlane) -> None:
    kube("kubectl create serviceaccount viewer")
    config = kube.kubeconfig("viewer", kube("kubectl create token viewer"))
    top = f"KUBECONFIG={config} tidegate-kube top -n tidegate"
    add_pods(kube, "tidegate", [("app", free_port())])
    assert "cannot list the pods" in kube.refusal(top)
    kube("kubectl create role viewer --verb list --resource pods")
    kube("kubectl create rolebinding viewer --role viewer --serviceaccount tidegate:viewer")
    until("the advice", lambda: "You need `get` on pods/proxy" in kube(top))
