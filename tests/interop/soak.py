"""`make soak`: floods, reloads and backend faults, round after round, under a memory cap.

Each round ends at rest, where memory and descriptors are read. The first third of the rounds is
warm-up. It fails if the last third holds more memory than the second, or if any round leaves a
descriptor, a seat or a deferred request behind.
"""

import itertools
import os
import re
import signal
import statistics
import time
from pathlib import Path

from conftest import BINARY, free_port, report, run, until
from crowd import CALM, FLOOD, SHOP, Crowd
from traffic import get

MINUTES = float(os.environ.get("SOAK_MINUTES", "30"))
LEAST_ROUNDS = 6
# On all that the gate may write to, touched or not. An allocation past it ends the process.
CAP_MIB = 256
# The allocator's own ebb and flow.
SLACK_MIB = 2

# A learned limit and a quota, so that their state is soaked too.
POLICY = SHOP.replace("concurrency: 10", "concurrency: {max: 24}").replace(
    "routes:", "quotas: [{scope: tenant, rate: 100/s}]\nroutes:"
)
MIXED = CALM | {"GET /mebibytes?1": 2, "GET /status?500": 5, "POST /report": 5, "BAD": 5}


def growth(readings):
    third = len(readings) // 3
    return statistics.median(readings[-third:]) - statistics.median(readings[-2 * third : -third])


def test_a_leak_counts_as_growth_and_a_warm_up_or_a_spike_does_not():
    assert growth([10 + 0.2 * number for number in range(60)]) > SLACK_MIB
    assert growth([5, 8, 9, 10, 10, 10, 10, 30, 10]) == 0


class Soak:
    def __init__(self, lab):
        self.lab, self.port, self.version = lab, free_port(), 1
        # Rounds of returning tenants, which raise incidents, and of ever new ones.
        self.tenants = itertools.cycle([150, 10**9])
        self.start_backend()
        # By default the allocator returns free pages late, which blurs a reading by 5 MiB either way.
        cap = ["env", "MIMALLOC_PURGE_DELAY=0", "prlimit", f"--data={CAP_MIB << 20}"]
        flags = ["--threads", "2", "--incident-after", "2s", "--access-log", "access.jsonl"]
        self.gate = lab.gate(self.port, *flags, policy=POLICY, under=cap)
        self.process = Path(f"/proc/{self.gate.process.pid}")

    def start_backend(self):
        self.backend = self.lab.gunicorn(self.port, "--threads", "8", "--keep-alive", "1")

    def reload(self):
        """A forged policy, and then a good one with a route that no other has had."""
        self.version += 1
        route = f"  - {{name: new-{self.version}, match: {{prefix: /new}}}}\n"
        text = f"service: shop\nversion: {self.version}\n{POLICY}{route}"
        draft, file = self.lab.folder / "draft.yaml", self.lab.folder / "policy.yaml"
        draft.write_text(text)
        draft.replace(file)
        until("the refusal", lambda: self.gate.status()["policy"]["refused"])
        draft.write_text(text)
        run(BINARY, "policy", "sign", draft, "--key", "key.pem", cwd=self.lab.folder)
        draft.replace(file)
        until("the reload", lambda: self.gate.status()["policy"]["version"] == self.version)

    def round(self):
        """Gives the count of each result. The sleeps are the phases' lengths."""
        with Crowd(self.gate.port, MIXED, tenants=next(self.tenants)) as crowd:
            time.sleep(2)
            crowd.rates = MIXED | FLOOD | {"GET /new": 5}
            for _ in range(2):
                time.sleep(2)
                self.reload()
            for page in ["/", "/metrics", "/status.txt"]:
                self.gate.admin(page)

            # The backend hangs, and clients give up.
            os.killpg(self.backend.pid, signal.SIGSTOP)
            crowd.patience = 0.3
            time.sleep(2)
            os.killpg(self.backend.pid, signal.SIGCONT)
            crowd.rates = MIXED | {"GET /events": 2}
            time.sleep(2)

            crowd.patience, crowd.rates = 10, MIXED | {"POST /outbox": 2}
            self.lab.end(self.backend)
            time.sleep(1)
            self.start_backend()
            until("service to return", lambda: get(self.gate.port, "/") == 200)
        until(
            "deferred work to be delivered", lambda: not self.gate.status()["deferral"]["waiting"]
        )
        self.gate.until_idle()
        (self.lab.folder / "access.jsonl").replace(self.lab.folder / "access.1.jsonl")
        return crowd.results

    def descriptors(self):
        return len(list((self.process / "fd").iterdir()))

    def memory_mib(self):
        """Pages of the binary come and go as the system pleases, so they are left out."""
        status = (self.process / "status").read_text()
        sizes = re.findall(r"^(?:RssAnon|VmSwap):\s+(\d+)", status, re.MULTILINE)
        return sum(map(int, sizes)) / 1024


def test_memory_and_descriptors_stay_flat(lab):
    soak, began = Soak(lab), time.monotonic()
    at_start, memory, requests = soak.descriptors(), [], 0
    print("\nround  minute  requests  served  refused  memory MiB")
    while time.monotonic() - began < 60 * MINUTES or len(memory) < LEAST_ROUNDS:
        results = soak.round()
        assert soak.gate.process.poll() is None, "the gate has died"
        assert results["200"] and results["503"] and results["502"], results
        until(f"the {at_start} descriptors of the start", lambda: soak.descriptors() <= at_start)
        memory.append(soak.memory_mib())
        requests += results.total()
        print(
            f"{len(memory):5} {(time.monotonic() - began) / 60:7.1f} {results.total():9}"
            f" {results['200']:7} {results['503']:8} {memory[-1]:11.1f}",
            flush=True,
        )
    report(
        f"{requests} requests and {soak.version - 1} reloads: memory grew {growth(memory):+.2f} MiB,"
        f" and peaked at {soak.gate.peak_resident_mib():.1f} MiB resident;"
        f" every round came back to {at_start} descriptors"
    )
    assert growth(memory) <= SLACK_MIB
