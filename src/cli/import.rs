//! `wakegate import`: prints the manifests of Knative, Cloud Run and KEDA as Apps.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::Value;

use super::output::{fail, print};
use crate::app::import::{Options, import};
use crate::control::files::read_text;

const EXAMPLES: &str = "\
The manifests go to standard output, and what could not be carried over to standard error.

Examples:
  wakegate import -f service.yaml --domain example.com > shop.yaml
  kubectl get ksvc,revision,domainmapping -o yaml | wakegate import -f -
  kubectl get httpscaledobject,service -o yaml | wakegate import -f -";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A file of Knative Services or HTTPScaledObjects, or - for standard input. Repeatable
    #[arg(short, long = "file", value_name = "PATH", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    /// The namespace of objects that name none
    #[arg(short, long)]
    namespace: Option<String>,
    /// Public hosts are NAME.NAMESPACE.DOMAIN [default: the URL in the Service's status]
    #[arg(long)]
    domain: Option<String>,
}

pub fn run(Args { files, namespace, domain }: Args) -> ExitCode {
    let texts = files.iter().map(|file| {
        let (name, text) = match file.as_os_str() == "-" {
            true => (Path::new("<stdin>"), read_text(Ok(io::stdin()))),
            false => (file.as_path(), read_text(File::open(file))),
        };
        text.map(|text| (name, text)).map_err(|error| error.describe(name))
    });
    let mut imported = match texts.collect::<Result<Vec<_>, _>>() {
        Ok(texts) => import(&texts, &Options { namespace, domain }),
        Err(error) => return fail(error),
    };
    if imported.objects.is_empty() && imported.errors.is_empty() {
        let remedy = "a Service has `apiVersion: serving.knative.dev/v1` and `kind: Service`";
        imported.errors.push(format!(
            "no Knative Service was found, and no HTTPScaledObject or InterceptorRoute; {remedy}"
        ));
    }

    let notes = imported.notes.iter().map(|note| format!("not carried over: {note}\n"));
    let errors = imported.errors.iter().map(|error| format!("error: {error}\n"));
    let _ = io::stderr().write_all(notes.chain(errors).collect::<String>().as_bytes());
    // After an error no manifest is printed, so that a pipe into kubectl cannot apply only some.
    if !imported.errors.is_empty() {
        return ExitCode::FAILURE;
    }
    match imported.objects.iter().map(yaml).collect::<Result<Vec<_>, _>>() {
        Ok(documents) => print(documents.join("---\n").as_bytes()),
        Err(error) => fail(error),
    }
}

fn yaml(object: &Value) -> Result<String, impl std::error::Error + use<>> {
    // Long text stays on one line, where a search finds it.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(object, options)
}
