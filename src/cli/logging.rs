//! The log, on standard error, and the switches for the access log.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use metrics::counter;
use tracing::Subscriber;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

use crate::panics;
use crate::sync::lock;
use crate::telemetry::{self, AccessLog, Writer};

const LEVELS: [&str; 5] = ["error", "warn", "info", "debug", "trace"];
/// An exit after a panic waits this long for the lines before it, and as long for its own.
const FATAL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(id = "logging")]
#[command(next_help_heading = "Logging")]
pub struct Args {
    /// Lines for people, or one JSON object a line
    #[arg(long, env = "WAKEGATE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: Format,
    /// The least that is logged; trace includes what libraries log
    #[arg(long, env = "WAKEGATE_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    #[arg(value_parser = PossibleValuesParser::new(LEVELS).try_map(|name| name.parse::<LevelFilter>()))]
    log_level: LevelFilter,
    /// Write a line for each request to standard output
    #[arg(long, env = "WAKEGATE_ACCESS_LOG", value_parser = BoolishValueParser::new())]
    access_log: bool,
    /// Keep query strings in the access log; they often hold secrets
    #[arg(long, env = "WAKEGATE_ACCESS_LOG_QUERIES", value_parser = BoolishValueParser::new())]
    access_log_queries: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Flushes the log, the access log and the traces when it is dropped, for a few seconds at most.
#[derive(Clone)]
pub struct Guard(Arc<Mutex<Option<(telemetry::Guard, LogGuard)>>>);

impl Drop for Guard {
    fn drop(&mut self) {
        lock(&self.0).take();
    }
}

struct LogGuard(Arc<Writer>);

impl Drop for LogGuard {
    fn drop(&mut self) {
        self.0.flush();
    }
}

/// Starts the log, the metrics recorder, the access log and the traces, and sets the panic hook.
pub fn start(args: &Args) -> io::Result<Guard> {
    let own = args.log_level;
    let libraries = if own == LevelFilter::TRACE { LevelFilter::DEBUG } else { LevelFilter::OFF };
    let targets = Targets::new().with_target("wakegate", own).with_default(libraries);
    // The recorder comes first, because the log has a counter.
    let recorder = telemetry::recorder::install();
    let log = Arc::new(Writer::start("log", io::stderr(), counter!("wakegate_log_dropped_total"))?);
    subscriber(args.log_format, log.clone()).with(targets).init();

    if let Err(error) = recorder {
        tracing::error!("process-wide metrics are off: {error}");
    }
    let json = matches!(args.log_format, Format::Json);
    let access = args.access_log.then(|| AccessLog::new(json, args.access_log_queries)).transpose();
    let access = access.inspect_err(|error| tracing::error!("the access log is off: {error}"));
    let writers = (telemetry::start(access.ok().flatten()), LogGuard(log));
    let guard = Guard(Arc::new(Mutex::new(Some(writers))));

    let (format, queued) = (args.log_format, guard.clone());
    panics::install(move |message| log_fatal(format, queued.clone(), message));
    Ok(guard)
}

fn subscriber(
    format: Format,
    writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
) -> impl Subscriber + Send + Sync {
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    tracing_subscriber::registry().with(match format {
        Format::Text if io::stderr().is_terminal() => lines.boxed(),
        Format::Text => lines.with_ansi(false).boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    })
}

/// Writes the message directly, bypassing the log's queue, which may be full or have lost its thread.
fn log_fatal(format: Format, queued: Guard, message: String) {
    write_with_timeout(move || drop(lock(&queued.0).take()));
    write_with_timeout(move || {
        let direct = subscriber(format, io::stderr);
        tracing::subscriber::with_default(direct, || tracing::error!("{message}"));
    });
}

/// Writes on another thread, so that a reader which has stalled cannot prevent the exit.
fn write_with_timeout(write: impl Fn() + Send + Sync + 'static) {
    let write = Arc::new(write);
    let ((done, finished), shared) = (mpsc::channel(), write.clone());
    let thread = std::thread::Builder::new().spawn(move || {
        shared();
        done.send(())
    });
    match thread {
        Ok(_) => _ = finished.recv_timeout(FATAL_TIMEOUT),
        Err(_) => write(),
    }
}
