"""`make bench-untuned`: random floods over sockets, through Tidegate and its peers.

It reads the scenarios that `survey flood --print` draws, and takes the first that two cores can drive.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import yaml

PROXIES = "tidegate,nginx,haproxy,envoy"
MOST_SECONDS, MOST_GATES, MOST_RATE = 22, 3, 900
# Floods run beside each other while their rates, for each proxy, add up to no more than this.
RATE_AT_ONCE = 2000
# A run is repeated if its driver sent over 1% of the requests this late.
DISTURBED_MS = 20
ATTEMPTS = 3


@dataclass
class Flood:
    name: str
    text: str
    rate: float


@dataclass
class Run:
    flood: Flood
    seed: int
    attempt: int = 1


def drivable(text: str) -> Flood | None:
    scenario = yaml.safe_load(text)
    gates, traffic = scenario["gates"], scenario["traffic"]
    rate = sum(float(source["rate"].removesuffix("/s")) for source in traffic)
    suits = (
        int(scenario["duration"].removesuffix("ms")) <= 1000 * MOST_SECONDS
        and gates["count"] <= MOST_GATES
        and not (gates["own_backend"] and gates["count"] > 1)
        and "join" not in gates
        and rate <= MOST_RATE
        and not any({"clients", "upload", "aside"} & source.keys() for source in traffic)
    )
    return Flood(scenario["name"], text, rate) if suits else None


def start(run: Run, command: list[str], folder: Path) -> subprocess.Popen[bytes]:
    folder.mkdir()
    (folder / "flood.yaml").write_text(run.flood.text)
    flags = ["--through", PROXIES, "--seed", str(run.seed), "--out", str(folder)]
    with (folder / "log").open("w") as log:
        line = [*command, str(folder / "flood.yaml"), *flags]
        return subprocess.Popen(line, stdout=log, stderr=log)


def measure(waiting: list[Run], command: list[str], scratch: Path) -> dict[str, dict[str, list]]:
    """Each proxy's scores in each flood."""
    scores: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    running: dict[subprocess.Popen[bytes], tuple[Run, Path]] = {}
    while waiting or running:
        room = RATE_AT_ONCE - sum(run.flood.rate for run, _ in running.values())
        if run := next((run for run in waiting if run.flood.rate <= room), None):
            waiting.remove(run)
            folder = scratch / f"{run.flood.name}-{run.seed}-{run.attempt}"
            running[start(run, command, folder)] = run, folder
        # Starting several at once would make the drivers of the others late.
        time.sleep(1)
        for process in [process for process in running if process.poll() is not None]:
            run, folder = running.pop(process)
            entries = (
                [] if process.returncode else json.loads((folder / "results.json").read_text())
            )
            if entries and all(it["driver_lateness_p99_ms"] <= DISTURBED_MS for it in entries):
                for entry in entries:
                    scores[entry["proxy"]][run.flood.name].append(entry["score"])
            elif run.attempt < ATTEMPTS:
                print(f"Repeating {run.flood.name} with seed {run.seed}", file=sys.stderr)
                waiting.append(Run(run.flood, run.seed, run.attempt + 1))
            else:
                print(f"Left out:\n{(folder / 'log').read_text()}", file=sys.stderr)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--floods", type=int, default=30)
    parser.add_argument("--runs", type=int, default=5, help="of each, with other requests")
    parser.add_argument("command", nargs="+", help="tidegate-loadtest run, with any flags")
    options = parser.parse_args()
    drawn = sys.stdin.read().split("---\n")[1:]
    floods = [flood for text in drawn if (flood := drivable(text))][: options.floods]
    runs = [Run(flood, seed) for seed in range(1, options.runs + 1) for flood in floods]
    with tempfile.TemporaryDirectory() as scratch:
        scores = measure(runs, options.command, Path(scratch))
    print("| Proxy | Floods | Runs | Median score | Worst score | Floods under 0.9 | Worst run |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for proxy, by_flood in scores.items():
        medians = [statistics.median(of_flood) for of_flood in by_flood.values()]
        every = [score for of_flood in by_flood.values() for score in of_flood]
        print(
            f"| {proxy} | {len(medians)} | {len(every)} | {statistics.median(medians):.2f} "
            f"| {min(medians):.2f} | {sum(it < 0.9 for it in medians)} | {min(every):.2f} |"
        )


if __name__ == "__main__":
    main()
