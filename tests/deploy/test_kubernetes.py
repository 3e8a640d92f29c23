"""docs/kubernetes.md on a real cluster: each test goes on from the one before."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pytest
from cluster import Cluster, cluster
from shell import ROOT, until
from traffic import POLICY, check_flood, traffic

PAGE = "kubernetes.md"
APP = "tidegate-test/app"
CAPTURED = ["tidegate-capture", "tidegate"]
SHOP = "-n shop -l app=shop"
WEBHOOKS = "-n tidegate -l app.kubernetes.io/component=webhook"
DRY_RUN = "--dry-run=server"
OPT_IN, OPT_OUT = {"tidegate.io/inject": "enabled"}, {"tidegate.io/inject": "disabled"}
UPGRADE = "helm upgrade tidegate helm/tidegate -n tidegate --reuse-values --wait"


@pytest.fixture(scope="module")
def kube(image: str, binaries: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    folder = tmp_path_factory.mktemp("kubernetes")
    (folder / "helm").symlink_to(ROOT / "helm")
    example = Path("deploy/kubernetes/example.yaml")
    (folder / example).parent.mkdir(parents=True)
    (folder / example).write_text((ROOT / example).read_text().replace("kennethreitz/httpbin", APP))
    with cluster(folder, binaries, [image, APP]) as shell:
        name, tag = image.split(":")
        shell.stand_ins = {
            "repository=registry.example.com/tidegate": f"repository={name} --set-string image.tag={tag}",
            "registry.example.com/tidegate:0.2.0": image,
        }
        yield shell


def pod(namespace: str, labels: dict[str, str], **annotations: str) -> Any:
    ours = {f"tidegate.io/{name}": value for name, value in annotations.items()}
    app = {
        "name": "app",
        "image": APP,
        "imagePullPolicy": "Never",
        "ports": [{"name": "http", "containerPort": 80}],
        "readinessProbe": {"httpGet": {"path": "/status/200", "port": "http"}, "periodSeconds": 1},
    }
    metadata = {"name": "lone", "namespace": namespace, "labels": labels, "annotations": ours}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [app]}}


def refusal_of(kube: Cluster, manifest: Any) -> str:
    return kube.refusal(f"kubectl create -f - {DRY_RUN}", json.dumps(manifest))


def sidecars(pod: Any) -> list[str]:
    return [container["name"] for container in pod["spec"].get("initContainers", [])]


def min_version(pod: Any) -> str:
    variables = pod["spec"]["initContainers"][-1]["env"]
    return str(next(v["value"] for v in variables if v["name"] == "TIDEGATE_MIN_VERSION"))


def store(file: str, name: str) -> str:
    made = (
        f"kubectl create configmap {name} --from-file=tidegate.yaml={file} --dry-run=client -o yaml"
    )
    return f"{made} | kubectl -n shop create -f -"


def versions(kube: Cluster) -> set[int]:
    statuses = [json.loads(kube.ask_admin(pod, "/status")) for pod in kube.pods(SHOP)]
    return {status["policy"]["version"] for status in statuses}


def settle(kube: Cluster, what: str) -> None:
    """Waits until the pods that are being deleted have gone."""
    until("old pods to go", lambda: len(kube.get(f"pods {what}")["items"]) == len(kube.pods(what)))


def test_the_chart_installs_under_the_restricted_standard(kube: Cluster) -> None:
    kube("kubectl create namespace tidegate")
    kube("kubectl label namespace tidegate pod-security.kubernetes.io/enforce=restricted")
    kube.follow(PAGE, "Install")
    assert len(kube.pods(WEBHOOKS)) == 2
    # kube-proxy hears of the endpoints a moment after Helm does.
    until("the webhook", lambda: sidecars(kube.create(pod("default", OPT_IN), DRY_RUN)))
    assert kube.get("-n tidegate pdb tidegate-webhook")["spec"]["maxUnavailable"] == 1
    can = "kubectl auth can-i --as system:serviceaccount:tidegate:tidegate-webhook"
    for right in ["list secrets -n tidegate", "patch pods -A", "create configmaps -n tidegate"]:
        assert kube.refusal(f"{can} {right}").strip() == "no"


def test_a_service_leads_through_the_gate_which_dials_the_pods_address(kube: Cluster) -> None:
    kube.follow(PAGE, "Protect a workload")
    pods = kube.pods(SHOP)
    slices = "-n shop endpointslices -l kubernetes.io/service-name=shop"

    def endpoints() -> list[tuple[int, int]]:
        found = [s for s in kube.get(slices)["items"] if s["endpoints"]]
        return [(s["ports"][0]["port"], len(s["endpoints"])) for s in found]

    until("both pods' endpoints", lambda: endpoints() == [(80, 2)])
    seen = until("a reply", lambda: kube(f"curl -sf {kube.address('-n shop shop')}/headers"))
    assert json.loads(seen)["headers"]["Tidegate-Class"] == "interactive"
    address = pods[0]["status"]["podIP"]
    assert f"{address}:80" in kube.ask_admin(pods[0], "/status")
    mounts = [mount for ours in pods[0]["spec"]["initContainers"] for mount in ours["volumeMounts"]]
    assert not [mount for mount in mounts if mount["name"].startswith("kube-api-access")]


def test_only_what_opted_in_is_injected(kube: Cluster) -> None:
    for namespace, labels, expected in [
        ("default", {}, []),
        ("default", OPT_IN, CAPTURED),
        ("shop", {}, CAPTURED),
        ("shop", OPT_OUT, []),
        ("kube-system", OPT_IN, []),
    ]:
        assert sidecars(kube.create(pod(namespace, labels), DRY_RUN)) == expected
    assert "enabled or disabled" in refusal_of(kube, pod("default", {"tidegate.io/inject": "true"}))
    assert "no ConfigMap absent" in refusal_of(kube, pod("shop", {}, policy="absent"))


def test_the_sidecar_meets_the_restricted_standard(kube: Cluster) -> None:
    kube("kubectl create namespace strict")
    kube("kubectl label namespace strict pod-security.kubernetes.io/enforce=restricted")
    strict = pod("strict", OPT_IN)
    strict["spec"]["containers"][0]["securityContext"] = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    assert sidecars(until("admission", lambda: kube.create(strict, DRY_RUN))) == ["tidegate"]


def test_an_update_reaches_running_gates(kube: Cluster) -> None:
    before = [pod["metadata"]["uid"] for pod in kube.pods(SHOP)]
    kube("cat > policy.yaml", POLICY)
    kube.follow("cluster-policies.md", "Change the policy")
    until("version 2", lambda: versions(kube) == {2})
    assert [pod["metadata"]["uid"] for pod in kube.pods(SHOP)] == before


def test_protected_requests_survive_a_flood(kube: Cluster) -> None:
    check_flood(kube, kube.address("-n shop shop"))


def test_a_rolling_update_and_its_undoing_lose_no_request(kube: Cluster) -> None:
    with traffic(kube, f"{kube.address('-n shop shop')}/get", 4) as outcomes:
        for change in ["set env deployment/shop RELEASE=2", "rollout undo deployment/shop"]:
            kube(f"kubectl -n shop {change} && kubectl -n shop rollout status deployment/shop")
            settle(kube, SHOP)
    assert set(outcomes) == {"200"}
    assert {min_version(pod) for pod in kube.pods(SHOP)} == {"2"}


def test_the_command_injects_as_the_webhook_does(kube: Cluster) -> None:
    kube.follow("injection.md", "Without the webhook")
    render = "kubectl create --dry-run=client -o json -f"
    template = json.JSONDecoder().raw_decode(kube(f"{render} injected.yaml"))[0]["spec"]["template"]
    template["metadata"] |= {"name": "lone", "namespace": "shop"}
    twice = kube.create({"apiVersion": "v1", "kind": "Pod"} | template, DRY_RUN)
    once = kube.create(pod("shop", {}, policy="shop-policy"), DRY_RUN)
    token = re.compile(r'PROBE_TOKEN", "value": "[^"]+')
    gates = [token.sub("", json.dumps(made["spec"]["initContainers"])) for made in [once, twice]]
    assert gates[0] == gates[1]
    assert twice["spec"]["terminationGracePeriodSeconds"] == 35


def test_the_command_reads_and_writes_yaml_as_kubectl_does(kube: Cluster) -> None:
    manifest = """
        apiVersion: v1
        kind: Pod
        metadata: {name: lone}
        spec:
          enableServiceLinks: no
          volumes: [{name: keys, secret: {secretName: keys, defaultMode: 0440}}]
          containers:
            - &app {name: app, image: app, args: ["no", "0440", "1e3", "1:30", "~", " a\\n\\n", "2027-01-01"]}
            - {<<: *app, name: web, ports: [{name: http, containerPort: 80}]}
    """
    read = "kubectl create --dry-run=client -o json -f -"
    before = json.loads(kube(read, manifest))["spec"]
    after = json.loads(kube(f"tidegate-kube inject --image gate | {read}", manifest))["spec"]
    assert after["initContainers"]
    assert after["enableServiceLinks"] is False
    assert after["volumes"][0] == before["volumes"][0]
    assert [c["args"] for c in after["containers"]] == [c["args"] for c in before["containers"]]


def test_an_upgrade_keeps_the_certificate_and_nothing_drifts(kube: Cluster) -> None:
    secret = "-n tidegate secret tidegate-webhook-tls"
    before = kube.get(secret)["data"]
    kube(f"{UPGRADE} --set sidecar.pauseSeconds=6,networkPolicy.enabled=true")
    settle(kube, WEBHOOKS)
    assert kube.get(secret)["data"] == before
    kube("helm get manifest tidegate -n tidegate | kubectl diff -f -")


def test_an_emptied_secret_gets_a_new_certificate_that_is_trusted(kube: Cluster) -> None:
    hooks = "mutatingwebhookconfiguration tidegate-webhook"
    before = kube.get(hooks)["webhooks"][0]["clientConfig"]
    kube("""kubectl -n tidegate patch secret tidegate-webhook-tls -p '{"data": null}'""")
    until("a new caBundle", lambda: kube.get(hooks)["webhooks"][0]["clientConfig"] != before)
    kube(
        "kubectl -n tidegate get secret tidegate-webhook-tls -o 'jsonpath={.data.tls\\.crt}' | base64 -d > webhook.pem"
    )
    host = "tidegate-webhook.tidegate.svc:9443"
    for replica in kube.pods(WEBHOOKS):
        curl = f"curl -s --cacert webhook.pem --resolve {host}:{replica['status']['podIP']} https://{host}"
        until("the replica to serve it", partial(kube, curl))
    assert sidecars(kube.create(pod("shop", {}), DRY_RUN)) == CAPTURED


def test_edge_mode_serves_the_signed_policy(kube: Cluster) -> None:
    kube.stand_ins["shop.shop.svc"] = kube.address("-n shop shop").removeprefix("http://")
    kube.follow(PAGE, "Edge mode")
    edge = kube.address("-n shop front-tidegate-edge")
    until("a reply", lambda: kube(f"curl -sf {edge}/get"))
    for replica in kube.pods("-n shop -l app.kubernetes.io/component=edge"):
        assert sidecars(replica) == []
        assert json.loads(kube.ask_admin(replica, "/status"))["policy"]["version"] == 2

    kube(
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=shop.test -keyout edge.key -out edge.crt"
    )
    kube("kubectl -n shop create secret tls edge --cert edge.crt --key edge.key")
    kube("helm upgrade front helm/tidegate -n shop --reuse-values --wait --set edge.tlsSecret=edge")
    resolve = f"--resolve shop.test:443:{edge.removeprefix('http://')}"
    until("TLS", lambda: kube(f"curl -sf -m 5 --cacert edge.crt {resolve} https://shop.test/get"))
    kube("helm uninstall front -n shop")


def test_an_outage_blocks_only_what_opted_in(kube: Cluster) -> None:
    kube("kubectl -n tidegate scale deployment tidegate-webhook --replicas 0")
    until("the outage", lambda: not kube.get(f"pods {WEBHOOKS}")["items"])
    assert "failed calling webhook" in refusal_of(kube, pod("shop", {}))
    assert "failed calling webhook" in refusal_of(kube, pod("default", OPT_IN))
    assert "failed calling webhook" in kube.refusal(store("policy.yaml", "new"))
    for namespace, labels in [("default", {}), ("shop", OPT_OUT), ("kube-system", OPT_IN)]:
        kube.create(pod(namespace, labels), DRY_RUN)
    kube("kubectl -n shop create configmap settings --from-literal a=b")
    kube(f"curl -sf {kube.address('-n shop shop')}/get")
    kube("kubectl label namespace tidegate tidegate.io/inject=enabled")
    kube("kubectl -n tidegate scale deployment tidegate-webhook --replicas 2")
    kube("kubectl -n tidegate rollout status deployment tidegate-webhook")


def test_uninstalling_leaves_no_webhook_and_no_right(kube: Cluster) -> None:
    kube("helm uninstall tidegate -n tidegate --wait")
    left = "mutatingwebhookconfigurations,validatingwebhookconfigurations,clusterroles,secrets"
    assert "tidegate" not in kube(f"kubectl -n tidegate get {left} -o name")
