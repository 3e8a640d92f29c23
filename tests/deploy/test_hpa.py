"""deploy/monitoring/hpa.yaml in Kubernetes' own controller. The test stands in for the adapter."""

import http.server
import json
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from control_plane import ControlPlane, control_plane
from shell import ROOT, until

GROUP, VERSION = "custom.metrics.k8s.io", "v1beta2"
METRIC = "tidegate_demand_ratio"


def answer(path: str, demand: dict[str, str]) -> Any:
    if path == f"/apis/{GROUP}/{VERSION}":
        resource = {"name": f"pods/{METRIC}", "namespaced": True, "kind": "MetricValueList"}
        found = {"groupVersion": f"{GROUP}/{VERSION}", "resources": [resource | {"verbs": ["get"]}]}
        return {"apiVersion": "v1", "kind": "APIResourceList", **found}
    if not path.endswith(f"/{METRIC}"):
        return None
    items = [
        {
            "describedObject": {"kind": "Pod", "namespace": "shop", "name": pod},
            "metric": {"name": METRIC},
            "timestamp": datetime.now(UTC).isoformat(),
            "value": value,
        }
        for pod, value in demand.items()
    ]
    return {"apiVersion": f"{GROUP}/{VERSION}", "kind": "MetricValueList", "items": items}


@contextmanager
def adapter(plane: ControlPlane, demand: dict[str, str]) -> Iterator[None]:
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            document = answer(self.path.split("?")[0], demand)
            self.send_response_only(200 if document else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(plane.folder / "api.crt", plane.folder / "api.key")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        plane("kubectl create service externalname adapter --external-name localhost")
        service = {"namespace": "tidegate", "name": "adapter", "port": server.server_port}
        spec = {"group": GROUP, "version": VERSION, "service": service}
        spec |= {"insecureSkipTLSVerify": True, "groupPriorityMinimum": 1, "versionPriority": 1}
        kind = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService"}
        plane.create(kind | {"metadata": {"name": f"{VERSION}.{GROUP}"}, "spec": spec})
        until("the adapter", lambda: plane(f"kubectl get --raw /apis/{GROUP}/{VERSION}"))
        yield
        server.shutdown()


def test_it_holds_at_the_target_and_doubles_in_a_flood(tmp_path: Path, binaries: Path) -> None:
    demand = {"shop-0": "500m", "shop-1": "700m"}
    with control_plane(tmp_path, binaries) as plane, adapter(plane, demand):
        for file in ["kubernetes/example.yaml", "monitoring/hpa.yaml"]:
            plane(f"kubectl -n shop apply --validate=strict -f '{ROOT}/deploy/{file}'")
        ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        for pod in demand:
            plane(f"kubectl -n shop run {pod} --image none --labels app=shop")
            patch = f"--subresource status --patch '{json.dumps({'status': ready})}'"
            plane(f"kubectl -n shop patch pod {pod} {patch}")
        controller = """kube-controller-manager --controllers horizontalpodautoscaling --secure-port 0
            --leader-elect=false --horizontal-pod-autoscaler-sync-period 1s --kubeconfig"""
        plane.start("controller", [*controller.split(), plane.variables["KUBECONFIG"]])

        def replicas() -> int:
            return int(plane.get("-n shop deployment shop")["spec"]["replicas"])

        until("a reading", lambda: "600m/600m" in plane("kubectl -n shop get hpa shop"))
        assert replicas() == 2
        demand |= dict.fromkeys(demand, "2400m")
        until("more replicas", lambda: replicas() > 2)
        assert replicas() == 4
