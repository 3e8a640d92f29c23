//! Finds the commit that `tidegate --version` names.

use std::path::Path;
use std::process::Command;

fn main() {
    // For sources that come without their repository, as in a container's build.
    println!("cargo::rerun-if-env-changed=TIDEGATE_COMMIT");
    let given = std::env::var("TIDEGATE_COMMIT").ok();
    let commit = given.filter(|it| !it.is_empty()).or_else(checked_out);
    let commit = commit.unwrap_or_else(|| "unknown".into());
    println!("cargo::rustc-env=BUILT_FROM={commit:.12}");
}

fn checked_out() -> Option<String> {
    // Unpacked sources may lie inside some other repository.
    git(&["ls-files", "--error-unmatch", "build.rs"])?;
    // The log changes with each commit, which HEAD itself does not.
    for name in ["HEAD", "logs/HEAD"] {
        let file = git(&["rev-parse", "--git-path", name])?;
        if Path::new(&file).exists() {
            println!("cargo::rerun-if-changed={file}");
        }
    }
    git(&["rev-parse", "HEAD"])
}

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim().into())
}
