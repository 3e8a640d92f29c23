use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::desk::{Desk, policy};

const VERIFY: &str = "policy verify policy.yaml --trust key.pub.pem";

fn openssl(desk: &Desk, line: &str) -> String {
    let output = std::process::Command::new("openssl")
        .args(line.split(' '))
        .current_dir(desk.folder())
        .output();
    let output = output.expect("these tests need OpenSSL 3");
    assert!(output.status.success(), "openssl {line}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn signing_an_edited_file_replaces_its_signature_and_bump_raises_its_version() {
    let desk = Desk::new(9, "# kept").await;
    desk.write("policy.yaml", desk.read("policy.yaml") + "mode: observe\n");
    desk.fails(VERIFY, "changed after it was signed").await;
    desk.ok("policy sign policy.yaml --key key.pem --bump")
        .await;
    desk.ok(VERIFY).await;
    desk.fails(&format!("{VERIFY} --min-version 11"), "below the minimum")
        .await;
    let text = desk.read("policy.yaml");
    let (body, signature) = text.split_once("# tidegate-signature: ").unwrap();
    assert_eq!(
        (body, signature.lines().count()),
        (policy(10, "# kept\nmode: observe").as_str(), 1)
    );
}

#[tokio::test]
async fn signing_keeps_line_ends_permissions_and_symlinks() {
    let desk = Desk::new(1, "").await;
    desk.write("real/p.yaml", policy(1, "# a").replace('\n', "\r\n"));
    fs::set_permissions(desk.path("real/p.yaml"), Permissions::from_mode(0o664)).unwrap();
    symlink("real/p.yaml", desk.path("link.yaml")).unwrap();
    desk.ok("policy sign link.yaml --key key.pem").await;
    assert!(desk.path("link.yaml").is_symlink());
    assert_eq!(desk.read("real/p.yaml").matches("\r\n").count(), 4);
    assert_eq!(
        desk.path("real/p.yaml")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o664
    );
}

#[tokio::test]
async fn a_failed_signing_names_its_cause_and_leaves_the_file_alone() {
    let desk = Desk::new(1, "").await;
    openssl(
        &desk,
        "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out ec.pem",
    );
    openssl(
        &desk,
        "genpkey -algorithm ed25519 -aes256 -pass pass:test -out locked.pem",
    );
    desk.write("invalid.yaml", policy(1, "mode: dry"));
    let files = || ["policy.yaml", "invalid.yaml", "key.pem"].map(|name| desk.read(name));
    let before = files();
    for (line, said) in [
        ("invalid.yaml --key key.pem", "unknown mode"),
        (
            "policy.yaml --bump --key key.pub.pem",
            "this is a public key",
        ),
        ("policy.yaml --bump --key ec.pem", "not an Ed25519 key"),
        ("policy.yaml --bump --key locked.pem", "encrypted"),
        (
            "policy.yaml --bump --key absent.pem",
            "cannot read absent.pem",
        ),
        ("policy.yaml --bump --export key.pem", "is not an export"),
        (
            "policy.yaml --attach key.pem --signer key.pub.pem",
            "not an Ed25519 signature",
        ),
    ] {
        desk.fails(&format!("policy sign {line}"), said).await;
    }
    assert_eq!(files(), before);
    desk.fails(
        "policy verify policy.yaml --trust key.pem",
        "this is a private key",
    )
    .await;
}

#[tokio::test]
async fn openssl_signs_with_a_key_that_tidegate_never_sees() {
    let desk = Desk::new(1, "").await;
    openssl(&desk, "genpkey -algorithm ed25519 -out vault.pem");
    openssl(&desk, "pkey -in vault.pem -pubout -out vault.pub.pem");
    desk.ok("policy sign policy.yaml --bump --export policy.bytes")
        .await;
    openssl(
        &desk,
        "pkeyutl -sign -rawin -inkey vault.pem -in policy.bytes -out policy.sig",
    );
    openssl(&desk, "base64 -in policy.sig -out policy.b64");
    desk.fails(
        "policy sign policy.yaml --attach policy.sig --signer key.pub.pem",
        "signature of this policy",
    )
    .await;
    for signature in ["policy.sig", "policy.b64"] {
        desk.ok(&format!(
            "policy sign policy.yaml --attach {signature} --signer vault.pub.pem"
        ))
        .await;
        assert_eq!(
            desk.json("policy verify policy.yaml --trust vault.pub.pem")
                .await["version"],
            2
        );
    }
    assert_eq!(desk.json(VERIFY).await["reason"], "untrusted");

    // Ed25519 is deterministic, so both tools make the very same signature with one key.
    let attached = desk.read("policy.yaml");
    desk.ok("policy sign policy.yaml --key vault.pem").await;
    assert_eq!(desk.read("policy.yaml"), attached);
    assert_eq!(
        openssl(&desk, "pkey -in key.pem -pubout"),
        desk.read("key.pub.pem")
    );
}
