"""Clients that repeat one request, in a process that can be put in a container's network."""

import http.client
import json
import ssl
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from shell import PATIENCE_SECONDS, Shell, until

PAUSE_SECONDS = 0.05

# httpbin answers /delay/N after N seconds.
POLICY = """service: shop
version: 1
routes:
  - {name: revoke, match: {prefix: /status/204}, class: critical_security}
  - {name: export, match: {prefix: /delay}, class: bulk}
"""


@contextmanager
def traffic(shell: Shell, url: str, clients: int, authority: str = "") -> Iterator[Counter[str]]:
    """Runs during the block. Afterwards the result counts each status, and each kind of error.

    Half of the clients keep their connections alive. None retries.
    """
    command = [*shell.through, sys.executable, __file__, url, str(clients), authority]
    outcomes: Counter[str] = Counter()
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout and process.stdout.readline() == "begun\n"
        try:
            yield outcomes
        finally:
            outcomes.update(json.loads(process.communicate()[0]))
            print(f"\n{url}: {dict(outcomes)}")


def check_flood(shell: Shell, base: str) -> None:
    """Floods httpbin behind a gate that has POLICY, with far more clients than it has workers."""
    status = f"curl -s -o /dev/null -w '%{{http_code}}\\n' {base}"
    with traffic(shell, f"{base}/delay/0.2", 100) as flood:
        until("a refusal", lambda: shell(f"{status}/delay/0.2") == "503")
        protected = shell(f"for _ in $(seq 20); do {status}/status/204; done")
    assert protected.split() == ["204"] * 20
    assert set(flood) == {"200", "503"}


def repeat(
    url: str, keep_alive: bool, authority: str, done: threading.Event, seen: list[str]
) -> None:
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    if authority:
        context = ssl.create_default_context(cafile=authority)
        connection = http.client.HTTPSConnection(parts.netloc, timeout=60, context=context)
    for _ in range(int(PATIENCE_SECONDS / PAUSE_SECONDS)):
        try:
            connection.request("GET", parts.path)
            response = connection.getresponse()
            response.read()
            seen.append(str(response.status))
        except (OSError, http.client.HTTPException) as error:
            seen.append(type(error).__name__)
            connection.close()
        if not keep_alive:
            connection.close()
        if done.wait(PAUSE_SECONDS):
            return


def main(url: str, clients: str, authority: str) -> None:
    done = threading.Event()
    seen: list[str] = []
    threads = [
        threading.Thread(target=repeat, args=(url, n % 2 == 0, authority, done, seen))
        for n in range(int(clients))
    ]
    for thread in threads:
        thread.start()
    while not seen:
        time.sleep(PAUSE_SECONDS)
    print("begun", flush=True)
    sys.stdin.read()
    done.set()
    for thread in threads:
        thread.join()
    print(json.dumps(Counter(seen)))


if __name__ == "__main__":
    main(*sys.argv[1:])
