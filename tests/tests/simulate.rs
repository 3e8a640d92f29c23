//! `tidegate simulate`, as an operator runs it.

use std::process::Output;

use serde_json::Value;
use tidegate_tests::tidegate;

const POLICY: &str = "service: bank
version: 1
scopes:
  tenant: {header: X-Customer, from: [10.0.0.0/8]}
routes:
  - {name: freeze, match: {pattern: '/cards/{id}/freeze', methods: [POST]}, class: critical_security}
  - {name: statements, match: {prefix: /statements, suffix: .pdf}, class: background}
";

const SCENARIO: &str = "name: mine
duration: 8s
backend: {workers: 4, service_time: 20ms}
traffic:
  - {name: small, role: small, tenants: 2, rate: 20/s}
  - {name: noisy, tenants: 1, rate: 600/s}
";

fn simulate(arguments: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [("policy.yaml", POLICY), ("mine.yaml", SCENARIO)] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    tidegate(folder.path())
        .arg("simulate")
        .args(arguments.split(' '))
        .as_std_mut()
        .output()
        .unwrap()
}

#[test]
fn a_built_in_scenario_reaches_the_routes_of_the_policy() {
    let output = simulate("--policy policy.yaml --scenario upload-storm --json");
    let results: Value = serde_json::from_slice(&output.stdout).unwrap();
    let rows = results[0]["rows"].as_array().unwrap();
    assert_eq!(rows[0]["class"], "critical_security");
    assert_eq!(rows[0]["refused"], 0);
    assert_eq!(rows.last().unwrap()["class"], "background");
}

#[test]
fn a_scenario_file_gets_a_table_with_the_policys_own_tenant_header() {
    let text =
        String::from_utf8(simulate("--policy policy.yaml --scenario mine.yaml").stdout).unwrap();
    let small = text.lines().find(|line| line.contains("small-1")).unwrap();
    assert!(
        small.contains("100.0%") && text.contains("Score "),
        "{text}"
    );
}

#[test]
fn bad_input_is_named() {
    for (arguments, cause) in [
        (
            "--scenario nothing",
            "neither a file nor a built-in scenario",
        ),
        (
            "--scenario policy.yaml",
            "policy.yaml is not a valid scenario",
        ),
        ("--policy mine.yaml", "mine.yaml:1:1"),
    ] {
        let output = simulate(arguments);
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(cause), "{error}");
    }
}
