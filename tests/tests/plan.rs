//! `tidegate plan`, as its page runs it.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;
use tidegate_tests::tidegate;

const PAGE: &str = include_str!("../../docs/planning.md");

/// The first block of this kind on the page.
fn block(kind: &str) -> &'static str {
    let rest = PAGE.split(&format!("```{kind}\n")).nth(1).unwrap();
    rest.split("```").next().unwrap()
}

/// The page's files, with a made-up history of four weeks.
fn folder() -> TempDir {
    let row = |hour: u32| {
        let demand = |size: f64, noon: u32| {
            let day = f64::from((hour + noon) % 24) / 24.0 * std::f64::consts::TAU;
            let noise = f64::from(hour * 7919 % 101) / 1000.0;
            size * (1.0 + f64::from(hour) / 5000.0) * (1.0 - 0.5 * day.cos() + noise)
        };
        let demands = [demand(4.0, 0), demand(3.0, 1), demand(6.0, 16)];
        let [central, west, east] = demands.map(|demand| format!("{demand:.2}"));
        format!("{},{central},{west},{east}\n", 1_772_409_600 + 3600 * hour)
    };
    let rows: String = (0..4 * 168).map(row).collect();
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        (
            "history.csv",
            format!("time,eu-central,eu-west,us-east\n{rows}"),
        ),
        ("regions.yaml", block("yaml regions").into()),
        (
            "policy.yaml",
            format!("service: shop\nversion: 1\n{}", block("yaml")),
        ),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

fn run(folder: &Path, arguments: &str) -> (bool, String, String) {
    let mut command = tidegate(folder).into_std();
    let output = command.args(arguments.split(' ')).output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    (output.status.success(), out, errors)
}

#[test]
fn the_pages_example_prints_what_the_page_shows() {
    let (folder, (command, shown)) = (folder(), block("console").split_once('\n').unwrap());
    let (passed, out, errors) = run(folder.path(), command.strip_prefix("$ tidegate ").unwrap());
    assert!(passed, "{errors}");
    assert!(out == shown, "{out}");
    let svg = fs::read_to_string(folder.path().join("forecast.svg")).unwrap();
    assert!(svg.starts_with("<svg") && svg.contains("us-east"));
}

#[test]
fn a_loss_that_must_be_survived_and_cannot_fails_and_names_the_rule() {
    let arguments = "plan --csv history.csv --regions regions.yaml --survive 2 --json";
    let (passed, out, errors) = run(folder().path(), arguments);
    assert!(
        !passed && errors.contains("the residency rule `gdpr`"),
        "{errors}"
    );
    let plan: Value = serde_json::from_str(&out).unwrap();
    assert_eq!(plan["blocked"][0]["rules"][0], "gdpr");
    let replicas = &plan["regions"][0]["replicas"];
    assert!(replicas["two_lost"].is_null() && replicas["one_lost"].is_u64());
}

#[test]
fn one_region_has_a_plan_unless_it_must_survive_its_own_loss() {
    let (folder, arguments) = (folder(), "plan --csv history.csv --column us-east");
    assert!(run(folder.path(), arguments).0);
    for survive in [1, 2] {
        let (passed, _, errors) = run(folder.path(), &format!("{arguments} --survive {survive}"));
        assert!(!passed && errors.contains("no other region"), "{errors}");
    }
}

#[test]
fn two_regions_are_not_told_that_both_cannot_be_lost_unless_they_ask() {
    let arguments = "plan --csv history.csv --column us-east --column eu-west";
    let (passed, out, _) = run(folder().path(), arguments);
    assert!(passed && !out.contains("No plan survives"), "{out}");
    let (passed, _, errors) = run(folder().path(), &format!("{arguments} --survive 2"));
    assert!(!passed && errors.contains("no other region"), "{errors}");
}

#[test]
fn the_chart_never_overwrites_an_input() {
    let folder = folder();
    std::os::unix::fs::symlink("history.csv", folder.path().join("link")).unwrap();
    let inputs = "--csv history.csv --policy policy.yaml --regions regions.yaml";
    for svg in ["history.csv", "link", "./policy.yaml", "regions.yaml"] {
        let read = || fs::read(folder.path().join(svg)).unwrap();
        let before = read();
        let (passed, _, errors) = run(folder.path(), &format!("plan {inputs} --svg {svg}"));
        assert!(!passed && errors.contains("would overwrite"), "{errors}");
        assert!(read() == before);
    }
}

#[test]
fn a_mistake_is_named() {
    let folder = folder();
    for (arguments, cause) in [
        ("plan", "--csv"),
        ("plan --csv absent.csv", "absent.csv"),
        ("plan --csv regions.yaml", "no header"),
        (
            "plan --csv history.csv --column asia",
            "eu-central, eu-west",
        ),
        ("plan --csv history.csv --growth 30", "30%"),
        ("plan --csv history.csv --replica-capacity 0", "above zero"),
        ("plan --csv history.csv --svg absent/a.svg", "cannot write"),
        ("plan --prometheus prometheus", "http://"),
    ] {
        let (passed, _, errors) = run(folder.path(), arguments);
        assert!(!passed && errors.contains(cause), "{arguments}: {errors}");
    }
}
