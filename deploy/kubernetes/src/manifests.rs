//! `tidegate-kube inject`
//!
//! A document that needs no change is printed as it came, comments and all.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::PathBuf;

use k8s_openapi::api::core::v1::ConfigMap;
use miette::{Context, IntoDiagnostic, Result, ensure};
use serde_json::Value;
use tidegate_policy::document::text;

use crate::inject::{self, Mounted, Namespace, POLICY, Pod, Settings};

const MAX_BYTES: u64 = 64 << 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The manifest, in YAML or JSON; - is standard input
    #[arg(default_value = "-")]
    file: PathBuf,

    /// The lowest policy version that a new pod accepts
    #[arg(long, value_name = "N", default_value = "1")]
    min_version: u64,

    #[command(flatten)]
    settings: Settings,
}

struct Job<'a> {
    args: &'a Args,
    /// The manifest's policies that have `defer` routes.
    deferring: Vec<ConfigMap>,
}

pub fn run(args: &Args) -> Result<()> {
    let input = read(args).wrap_err_with(|| format!("cannot read {}", args.file.display()))?;
    let output = inject_all(&input, args)?;
    match io::stdout().write_all(output.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.into_diagnostic(),
    }
}

fn read(args: &Args) -> Result<String> {
    let source: Box<dyn Read> = if args.file.as_os_str() == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(&args.file).into_diagnostic()?)
    };
    let mut bytes = Vec::new();
    source
        .take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)
        .into_diagnostic()?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than 64 MiB");
    // Windows PowerShell redirects output as UTF-16.
    String::from_utf8(bytes).or_else(|error| text::decode(error.as_bytes()).into_diagnostic())
}

fn inject_all(input: &str, args: &Args) -> Result<String> {
    let documents = documents(input.trim_start_matches('\u{feff}'));
    let job = Job {
        args,
        deferring: deferring(&documents, &args.settings),
    };
    let mut output = String::new();
    let mut line = 1;
    for document in documents {
        let injected = inject_document(document, &job);
        output +=
            &injected.wrap_err_with(|| format!("cannot inject the document at line {line}"))?;
        line += document.lines().count();
    }
    Ok(output)
}

/// Cuts before each `---` that starts a line, as kubectl does.
fn documents(input: &str) -> Vec<&str> {
    let is_marker = |at: &usize| {
        input[at + 3..]
            .chars()
            .next()
            .is_none_or(char::is_whitespace)
    };
    let markers = input
        .match_indices("\n---")
        .map(|(at, _)| at + 1)
        .filter(is_marker);
    let cuts: Vec<_> = [0]
        .into_iter()
        .chain(markers)
        .chain([input.len()])
        .collect();
    cuts.windows(2).map(|cut| &input[cut[0]..cut[1]]).collect()
}

/// A document that cannot be read is reported when its turn comes.
fn deferring(documents: &[&str], settings: &Settings) -> Vec<ConfigMap> {
    let trust = settings.trust.clone().unwrap_or_default();
    let objects = documents.iter().filter_map(|document| parse(document).ok());
    let objects = objects.flat_map(|object| match object["items"].as_array() {
        Some(items) => items.clone(),
        None => vec![object],
    });
    let config_maps = objects.filter_map(|object| serde_json::from_value(object).ok());
    config_maps.filter(|found| trust.defers(found)).collect()
}

fn parse(document: &str) -> Result<Value> {
    // Kubernetes reads YAML 1.1, in which a file mode of 0644 is octal.
    let options = serde_saphyr::options! { legacy_octal_numbers: true };
    serde_saphyr::from_str_with_options(document, options).into_diagnostic()
}

fn inject_document(document: &str, job: &Job) -> Result<String> {
    let before = parse(document)?;
    let mut after = before.clone();
    inject_object(&mut after, job)?;
    if after == before {
        return Ok(document.into());
    }
    let marker = if document.starts_with("---") {
        "---\n"
    } else {
        ""
    };
    Ok(marker.to_owned() + &serde_saphyr::to_string(&after).into_diagnostic()?)
}

fn inject_object(object: &mut Value, job: &Job) -> Result<()> {
    let field = |pointer| {
        object
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
    };
    let title = format!("{} {}", field("/kind"), field("/metadata/name"));
    let place = match (field("/apiVersion"), field("/kind")) {
        ("v1", "Pod") => "",
        ("v1", "ReplicationController")
        | ("apps/v1", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
        | ("batch/v1", "Job") => "/spec/template",
        ("batch/v1", "CronJob") => "/spec/jobTemplate/spec/template",
        ("v1", "List") => {
            let items = object.get_mut("items").and_then(Value::as_array_mut);
            return items
                .into_iter()
                .flatten()
                .try_for_each(|item| inject_object(item, job));
        }
        _ => return Ok(()),
    };
    let owner = object.clone();
    if let Some(template) = object.pointer_mut(place) {
        for warning in inject_pod(template, &owner, job).wrap_err(title.clone())? {
            eprintln!("warning: {title}: {warning}");
        }
    }
    Ok(())
}

fn inject_pod(template: &mut Value, owner: &Value, job: &Job) -> Result<Vec<String>> {
    let args = job.args;
    let mut pod: Pod = serde_json::from_value(template.clone()).into_diagnostic()?;
    if !inject::is_wanted(&pod).into_diagnostic()? {
        let why = "left alone, since it opted out or has no port named http";
        return Ok(vec![why.into()]);
    }
    let claims = owner["spec"]["volumeClaimTemplates"].as_array();
    pod.claim_templates = (claims.into_iter().flatten())
        .filter_map(|claim| Some(claim["metadata"]["name"].as_str()?.to_owned()))
        .collect();
    let namespace = owner["metadata"]["namespace"].as_str();
    let policy = pod.annotation(POLICY).map(|name| Mounted {
        config_map: name.into(),
        min_version: args.min_version,
        defers: job.deferring.iter().any(|ConfigMap { metadata, .. }| {
            // Whichever of the two names no namespace gets kubectl's, which may be the other's.
            let namespaces = metadata.namespace.as_deref().zip(namespace);
            metadata.name.as_deref() == Some(name) && namespaces.is_none_or(|(a, b)| a == b)
        }),
    });
    let warnings = inject::inject(
        &mut pod,
        &Namespace::default(),
        &args.settings,
        policy.as_ref(),
    );
    let warnings = warnings.into_diagnostic()?;
    *template = serde_json::to_value(pod).into_diagnostic()?;
    Ok(warnings)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        args: Args,
    }

    fn injected(input: &str) -> Result<String> {
        inject_all(input, &Line::parse_from(["inject", "--image", "gate"]).args)
    }

    const OTHERS: &str = "# Notes\n---\nkind: Service # kept\napiVersion: v1\n---\n\n--- # last\nkind: Note\ntext: |\n  ---\n----: 1\n";
    const POD: &str = "apiVersion: v1\nkind: Pod\nmetadata:\nspec:\n  containers: [{name: app, ports: [{name: http, containerPort: 80}]}]\n";

    #[test]
    fn other_documents_keep_every_byte_and_a_second_pass_changes_nothing() {
        let once = injected(&format!("{OTHERS}---\n{POD}")).unwrap();
        assert!(once.starts_with(&format!("{OTHERS}---\n")), "{once}");
        assert!(once.contains("name: tidegate\n"), "{once}");
        assert_eq!(injected(&once).unwrap(), once);
    }

    #[test]
    fn pods_are_found_in_lists_and_cron_jobs_and_in_json() {
        let pod: Value = serde_saphyr::from_str(POD).unwrap();
        let spec =
            serde_json::json!({"jobTemplate": {"spec": {"template": {"spec": pod["spec"]}}}});
        let job = serde_json::json!({"apiVersion": "batch/v1", "kind": "CronJob", "spec": spec});
        let list = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": [pod, job]});
        let output = injected(&list.to_string()).unwrap();
        assert_eq!(output.matches("name: tidegate\n").count(), 2, "{output}");
    }

    #[test]
    fn an_error_names_the_document_and_the_workload() {
        let broken = "---\napiVersion: v1\nkind: Pod\nmetadata: {name: shop}\nspec: []\n";
        let error = format!("{:#}", injected(&format!("{POD}{broken}")).unwrap_err());
        assert!(
            error.contains("line 6") && error.contains("Pod shop"),
            "{error}"
        );
    }
}
