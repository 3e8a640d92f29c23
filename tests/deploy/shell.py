"""Runs commands, and the commands of the manual's pages."""

import os
import re
import shlex
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[2]

# Only a test that is going to fail waits this long.
PATIENCE_SECONDS = 240

T = TypeVar("T")


class Failed(Exception):
    """A command's failure, with all that it printed."""


@dataclass
class Shell:
    folder: Path = ROOT
    variables: dict[str, str] = field(default_factory=dict)
    # A command that leads into a container or its network.
    through: list[str] = field(default_factory=list)
    # What stands here for a text of the manual, such as a public image or a fixed port.
    stand_ins: dict[str, str] = field(default_factory=dict)

    def __call__(self, script: str, stdin: str = "", seconds: int = PATIENCE_SECONDS) -> str:
        done = subprocess.run(
            [*self.through, "bash", "-euo", "pipefail", "-c", script],
            cwd=self.folder,
            env=os.environ | self.variables,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=seconds,
            check=False,
        )
        if done.returncode != 0:
            raise Failed(f"{done.stdout}{done.stderr}")
        return done.stdout.strip()

    def refusal(self, script: str, stdin: str = "") -> str:
        """What a command that must fail printed."""
        try:
            printed = self(script, stdin)
        except Failed as failure:
            return str(failure)
        raise AssertionError(f"`{script}` succeeded: {printed}")

    def follow(self, page: str, heading: str, seconds: int = PATIENCE_SECONDS) -> str:
        """Runs the `sh` blocks under a heading of a page in docs/."""
        text = (ROOT / "docs" / page).read_text()
        section = text.split(f"## {heading}\n")[1].split("\n##")[0]
        script = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
        assert script, f"{page} has no commands under {heading}"
        for written, stand_in in self.stand_ins.items():
            script = script.replace(written, stand_in)
        return self(script, seconds=seconds)


def until(what: str, look: Callable[[], T]) -> T:
    """Waits for a true result. A command that fails counts as a false one."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        last: object
        try:
            if result := look():
                return result
            last = result
        except Failed as failure:
            last = failure
        assert time.monotonic() < deadline, f"gave up waiting for {what}: {last}"
        time.sleep(0.3)


def quoted(path: Path) -> str:
    return shlex.quote(str(path))


def remove_image(name: str, stage_label: str) -> str:
    """A command that also removes the earlier stages, which the classic builder keeps as images."""
    return f"docker image rm {name} && docker image prune --force --filter label={stage_label}"
