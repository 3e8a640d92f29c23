"""A real Kubernetes cluster in a container: control plane, kubelet, kube-proxy and containerd."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shell import ROOT, Shell, quoted, until

TOOLS = ROOT / ".tools/kube"


@contextmanager
def machine(options: str, command: str) -> Iterator[tuple[str, list[str]]]:
    """A container that may mount and make namespaces, and has no way out to any network.

    Gives its id, and a command that leads into its network.
    """
    host = Shell()
    container = host(
        "docker run --detach --network none --cgroupns private --tmpfs /run:exec"
        " --cap-add SYS_ADMIN --cap-add NET_ADMIN --cap-add SYS_PTRACE"
        " --security-opt seccomp=unconfined --security-opt apparmor=unconfined"
        f" {options} tidegate-test/machine {command}"
    )
    try:
        pid = host(f"docker inspect --format '{{{{.State.Pid}}}}' {container}")
        yield container, ["nsenter", f"--net=/proc/{pid}/ns/net"]
    finally:
        host(f"docker rm --force --volumes {container}")


class Cluster(Shell):
    """A shell in the node's network, with `kubectl` and `helm` pointed at it."""

    def get(self, what: str) -> Any:
        return json.loads(self(f"kubectl get --output json {what}"))

    def create(self, manifest: Any, flags: str = "") -> Any:
        command = f"kubectl create --output json --filename - {flags}"
        return json.loads(self(command, json.dumps(manifest)))

    def pods(self, what: str) -> list[Any]:
        """Those that are not being deleted."""
        pods = self.get(f"pods {what}")["items"]
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def address(self, service: str) -> str:
        return f"http://{self.get(f'service {service}')['spec']['clusterIP']}"

    def ask_admin(self, pod: Any, path: str) -> str:
        return self(f"curl -sf http://{pod['status']['podIP']}:9180{path}")


@contextmanager
def cluster(folder: Path, binaries: Path, images: list[str]) -> Iterator[Cluster]:
    work = folder / "node"
    work.mkdir()
    options = (
        f"--hostname node -v {quoted(TOOLS)}:/kube:ro -v {quoted(work)}:/work"
        f" -v {quoted(Path(__file__).with_name('node'))}:/node:ro"
        " -v /var/lib/containerd -v /var/lib/kubelet"
    )
    print(f"\nThe cluster's logs are in {work}")
    with machine(options, "/node") as (container, through):
        variables = {
            "PATH": f"{binaries}:{TOOLS / 'bin'}:{os.environ['PATH']}",
            "KUBECONFIG": str(work / "kubeconfig"),
            "HOME": str(folder),
        }
        shell = Cluster(folder, variables, through)
        ctr = f"docker exec --interactive {container} ctr --namespace k8s.io"
        until("containerd", lambda: shell(f"{ctr} version"))
        shell(f"docker save tidegate-test/pause {' '.join(images)} | {ctr} images import -")
        until("the kubeconfig", (work / "kubelet.yaml").exists)
        until("the node", lambda: shell("kubectl wait node/node --for condition=Ready"))
        yield shell
