//! `wakegate status`: what each revision is doing, and why.

use std::error::Error;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::address;
use super::output::{fail, print};
use crate::app::nearest;
use crate::status::{RevisionDocument, Status};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// NAME or NAMESPACE/NAME: show only this App, with its pods and recent decisions
    app: Option<String>,
    /// Print JSON, as at /status
    #[arg(long)]
    json: bool,
    /// The admin address of the running wakegate
    #[arg(long, env = "WAKEGATE_ADMIN", value_name = "ADDR", value_parser = address::parse)]
    #[arg(default_value = address::DEFAULT_ADMIN)]
    admin: SocketAddr,
}

pub fn run(args: Args) -> ExitCode {
    match report(&args) {
        Ok(text) => print(text.as_bytes()),
        Err(error) => fail(error),
    }
}

fn report(args: &Args) -> Result<String, Box<dyn Error>> {
    let admin = address::reachable(args.admin);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let fetched = runtime.block_on(async { tokio::time::timeout(TIMEOUT, fetch(admin)).await? });
    let mut status = fetched.map_err(|error| {
        format!(
            "no status from {admin}: {error}; start wakegate, or give its admin address with \
             --admin"
        )
    })?;
    if let Some(app) = &args.app {
        select(&mut status, app)?;
    }
    if args.json {
        return Ok(serde_json::to_string_pretty(&status)? + "\n");
    }

    let mut sections = vec![overview(&status.revisions), warnings_and_problems(&status)];
    if args.app.is_some() {
        sections.extend(status.revisions.iter().flat_map(|r| [pods(r), decisions(r)]));
    }
    sections.retain(|section| !section.is_empty());
    Ok(if sections.is_empty() { "There are no Apps.\n".into() } else { sections.join("\n") })
}

async fn fetch(admin: SocketAddr) -> Result<Status, Box<dyn Error>> {
    let stream = TokioIo::new(TcpStream::connect(admin).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    let request = http::Request::get("/status").header(http::header::HOST, admin.to_string());
    let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
    if !response.status().is_success() {
        return Err(format!("it answered {}", response.status()).into());
    }
    let body = response.collect().await?.to_bytes();
    Ok(serde_json::from_slice(&body).map_err(|_| "its answer is not wakegate's status")?)
}

fn select(status: &mut Status, wanted: &str) -> Result<(), String> {
    let (namespace, name) = wanted.split_once('/').map_or((None, wanted), |(a, b)| (Some(a), b));
    let guess = nearest(name, status.revisions.iter().map(|revision| &*revision.app));
    let remedy = match guess.filter(|guess| *guess != name) {
        Some(guess) => format!("did you mean `{guess}`?"),
        None => "`wakegate status` lists them".into(),
    };
    let is_wanted = |ns: &str, app: &str| app == name && namespace.is_none_or(|own| own == ns);
    status.revisions.retain(|revision| is_wanted(&revision.namespace, &revision.app));
    status.problems.retain(|p| p.subject().is_some_and(|id| is_wanted(&id.namespace, &id.name)));
    if status.revisions.is_empty() && status.problems.is_empty() {
        return Err(format!("there is no App `{wanted}`; {remedy}"));
    }
    Ok(())
}

fn overview(revisions: &[RevisionDocument]) -> String {
    let head = ["NAMESPACE", "APP", "REVISION", "READY", "IN FLIGHT", "HELD", "REASON"];
    let row = |revision: &RevisionDocument| {
        [
            revision.namespace.to_string(),
            revision.app.to_string(),
            revision.revision.to_string(),
            format!("{}/{}", revision.ready, revision.desired),
            revision.in_flight.to_string(),
            revision.held.to_string(),
            revision.reason.clone(),
        ]
    };
    table(head, revisions.iter().map(row))
}

fn warnings_and_problems(status: &Status) -> String {
    let warnings = status.revisions.iter().flat_map(|revision| {
        revision.warnings.iter().map(|text| format!("warning: {}: {text}", name(revision)))
    });
    let problems = status.problems.iter().map(|problem| match problem.subject() {
        Some(app) => format!("problem: {app}: {}", problem.message),
        None => format!("problem: {}", problem.message),
    });
    warnings.chain(problems).map(|line| printable(&line) + "\n").collect()
}

fn pods(revision: &RevisionDocument) -> String {
    let rows = revision.pods.iter().map(|pod| {
        [
            pod.name.to_string(),
            format!("{:?}", pod.state).to_lowercase(),
            pod.address.map_or("-".into(), |address| address.to_string()),
            pod.in_flight.to_string(),
        ]
    });
    titled("Pods", revision, table(["NAME", "STATE", "ADDRESS", "IN FLIGHT"], rows))
}

fn decisions(revision: &RevisionDocument) -> String {
    let decisions = revision.decisions.iter();
    let rows = decisions
        .map(|made| [made.time.clone(), made.desired.to_string(), made.reason.to_string()]);
    titled("Decisions", revision, table(["TIME", "SCALE", "REASON"], rows))
}

fn name(revision: &RevisionDocument) -> String {
    format!("{}/{}/{}", revision.namespace, revision.app, revision.revision)
}

fn titled(title: &str, revision: &RevisionDocument, table: String) -> String {
    if table.is_empty() { table } else { format!("{title} of {}:\n{table}", name(revision)) }
}

/// Returns an empty string, without the header, if there are no rows.
fn table<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = std::iter::once(head.map(String::from)).chain(rows).collect();
    if rows.len() == 1 {
        return String::new();
    }
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(|c| if c + 1 < N { width(c) + 2 } else { 0 });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
        printable(&cells.collect::<String>()) + "\n"
    };
    rows.iter().map(line).collect()
}

/// Reasons quote pods and manifests, which must not be able to drive the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
