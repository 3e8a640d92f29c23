"""`cargo install`, outside the checkout.

The builds are unoptimised, and share the checkout's compiled dependencies.
"""

import tarfile
from pathlib import Path

from shell import ROOT, Shell, quoted

BUILD_SECONDS = 3600
PROGRAMS = ["tidegate", "tidegate-kube"]
LIBRARIES = [
    "tidegate-engine",
    "tidegate-live",
    "tidegate-plan",
    "tidegate-policy",
    "tidegate-proxy",
    "tidegate-sim",
    "tidegate-transport",
    "tidegate-weblog",
]

# A package carries no profiles. These are the workspace's, for dependencies.
PROFILE = """
[profile.dev]
debug = "line-tables-only"
[profile.dev.package."*"]
debug = false
"""


def shell_in(folder: Path) -> Shell:
    variables = {
        "CARGO_INSTALL_ROOT": str(folder),
        "CARGO_TARGET_DIR": str(ROOT / "target"),
        "REPOSITORY": ROOT.as_uri(),
    }
    return Shell(folder, variables, stand_ins={"cargo install": "cargo install --debug"})


def check_programs(shell: Shell) -> None:
    shell("bin/tidegate init site --preset api")
    shell("bin/tidegate policy verify site/policy.yaml --trust site/key.pub.pem")
    example = (ROOT / "deploy/kubernetes/example.yaml").read_text()
    inject = "bin/tidegate-kube inject --image gate --trust site/key.pub.pem"
    assert "TIDEGATE_CAPTURE_PORT" in shell(inject, example)


def test_it_installs_from_a_git_url(tmp_path: Path) -> None:
    shell = shell_in(tmp_path)
    shell.follow("install.md", "From source", BUILD_SECONDS)
    check_programs(shell)


def test_it_installs_from_its_packages(tmp_path: Path) -> None:
    packages = " ".join(f"-p {name}" for name in LIBRARIES + PROGRAMS)
    out = tmp_path / "out"
    Shell()(
        f"cargo package --locked --no-verify --allow-dirty --target-dir {quoted(out)} {packages}"
    )
    folders = {}
    for crate in out.glob("package/*.crate"):
        with tarfile.open(crate) as archive:
            archive.extractall(tmp_path)
        folders[crate.stem.rsplit("-", 1)[0]] = crate.stem
    # A registry would supply the libraries. Here their packages do.
    patches = "".join(f'{name}.path = "{folders[name]}"\n' for name in LIBRARIES)
    (tmp_path / ".cargo").mkdir()
    (tmp_path / ".cargo/config.toml").write_text(f"[patch.crates-io]\n{patches}{PROFILE}")
    shell = shell_in(tmp_path)
    for name in PROGRAMS:
        shell(f"cargo update --workspace --manifest-path {folders[name]}/Cargo.toml")
        shell(f"cargo install --debug --locked --path {folders[name]}", seconds=BUILD_SECONDS)
    check_programs(shell)
