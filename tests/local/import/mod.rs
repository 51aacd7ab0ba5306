//! `wakegate import`.

mod cloud_run;
mod keda;
mod losses;
mod services;

use std::io::Write;
use std::process::Stdio;

use serde_json::Value;

use crate::support;

struct Imported {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Imported {
    /// As a YAML reader other than wakegate's own sees them.
    #[track_caller]
    fn objects(&self) -> Vec<Value> {
        assert_eq!(self.code, Some(0), "{}", self.err);
        self.out.split("\n---\n").map(|text| serde_saphyr::from_str(text).unwrap()).collect()
    }

    /// The pod of the first Deployment.
    #[track_caller]
    fn pod(&self) -> Value {
        self.objects()[0]["spec"]["template"]["spec"].take()
    }

    /// The spec of the last App.
    #[track_caller]
    fn app(&self) -> Value {
        self.objects().pop().unwrap()["spec"].take()
    }

    /// The fields that are listed as not carried over.
    fn lost(&self) -> Vec<&str> {
        let notes = self.err.lines().filter_map(|line| line.strip_prefix("not carried over: "));
        notes.map(|note| note.split(": ").nth(1).unwrap()).collect()
    }
}

fn run(args: &[&str], input: impl AsRef<[u8]>) -> Imported {
    let mut command = support::command();
    command.current_dir(env!("CARGO_MANIFEST_DIR")).arg("import").args(args);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Imported { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
}

fn import(input: impl AsRef<[u8]>) -> Imported {
    run(&["-f", "-", "--domain", "example.com"], input)
}

/// Its `spec` is on line 5.
fn service(metadata: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: serving.knative.dev/v1\nkind: Service\nmetadata: {{{metadata}}}\nspec: {{{spec}}}\n"
    )
}

/// The Service `shop`, with these annotations under Knative's autoscaling prefix.
fn annotated(annotations: &[(&str, &str)]) -> String {
    let pairs = annotations.iter().map(|(k, v)| format!("autoscaling.knative.dev/{k}: '{v}'"));
    let annotations = pairs.collect::<Vec<_>>().join(", ");
    let pod = "spec: {containers: [{image: shop}]}";
    service(
        "name: shop",
        &format!("template: {{metadata: {{annotations: {{{annotations}}}}}, {pod}}}"),
    )
}

/// The Service `shop`, with these fields in its template's spec.
fn with_pod(pod: &str) -> String {
    service("name: shop", &format!("template: {{spec: {{{pod}}}}}"))
}

const TEMPLATE: &str = "template: {spec: {containers: [{image: shop}]}}";
