//! Sends spans to a collector, as OTLP over HTTP. The SDK calls it from a thread of its own.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::Uri;
use http::uri::Scheme;
use hyper_rustls::HttpsConnectorBuilder;
use metrics::{Counter, counter};
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_otlp::{ExporterBuildError, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use tokio::runtime::Runtime;
use tracing::{info, warn};

use crate::tls::tls_provider;

/// The default of `OTEL_EXPORTER_OTLP_TIMEOUT`.
const TIMEOUT_MILLIS: u64 = 10_000;

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("the OTLP endpoint is not a URL; write one such as http://collector:4318")]
    Endpoint,
    #[error(
        "the OTLP protocol {0:?} is not supported; set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to \
         http/protobuf, and use the collector's HTTP port, 4318"
    )]
    Protocol(String),
    #[error("the collector cannot be verified: {0}; name its CA in SSL_CERT_FILE")]
    Roots(std::io::Error),
    #[error(transparent)]
    Settings(#[from] ExporterBuildError),
    #[error(transparent)]
    System(#[from] std::io::Error),
}

#[derive(Debug)]
pub struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    runtime: Runtime,
    failing: AtomicBool,
    exported: Counter,
}

impl Exporter {
    /// Returns `None` unless the variables name an endpoint.
    pub fn from_env() -> Result<Option<Self>, SetupError> {
        let off = variable("OTEL_SDK_DISABLED").is_some_and(|v| v.eq_ignore_ascii_case("true"))
            || variable("OTEL_TRACES_EXPORTER").is_some_and(|names| !names.contains("otlp"));
        let Some(endpoint) = setting("ENDPOINT").filter(|_| !off) else { return Ok(None) };
        if let Some(protocol) = setting("PROTOCOL").filter(|name| name != "http/protobuf") {
            return Err(SetupError::Protocol(protocol));
        }
        let timeout = setting("TIMEOUT").and_then(|millis| millis.parse().ok());
        let timeout = Duration::from_millis(timeout.unwrap_or(TIMEOUT_MILLIS));

        let otlp = opentelemetry_otlp::SpanExporter::builder().with_http();
        let otlp = match endpoint.parse::<Uri>().ok().and_then(|uri| uri.into_parts().scheme) {
            // A plain connector loads no root certificates, which a minimal image does not have.
            Some(scheme) if scheme == Scheme::HTTP => {
                otlp.with_http_client(HyperClient::with_default_connector(timeout, None))
            }
            Some(scheme) if scheme == Scheme::HTTPS => {
                let tls = HttpsConnectorBuilder::new()
                    .with_provider_and_platform_verifier(tls_provider())
                    .map_err(SetupError::Roots)?;
                let connector = tls.https_only().enable_http1().build();
                otlp.with_http_client(HyperClient::new(connector, timeout, None))
            }
            _ => return Err(SetupError::Endpoint),
        };
        Ok(Some(Self {
            otlp: otlp.build()?,
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
            failing: AtomicBool::new(false),
            exported: counter!("wakegate_spans_exported_total"),
        }))
    }
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let count = batch.len() as u64;
        let result = self.runtime.block_on(self.otlp.export(batch));
        match (&result, self.failing.swap(result.is_err(), Relaxed)) {
            (Err(error), false) => {
                warn!("spans are being lost; check the OTLP endpoint and its collector: {error}");
            }
            (Ok(()), true) => info!("spans are being delivered again"),
            _ => {}
        }
        result.inspect(|()| self.exported.increment(count))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

/// The OTLP variable `name` for traces, or else the one for all signals.
fn setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// OpenTelemetry reads an empty variable as one that is not set.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
