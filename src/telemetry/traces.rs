//! A span for each request, with a child span for the time that it was held. The names follow
//! OpenTelemetry's conventions for HTTP servers.

use std::time::{Duration, SystemTime};

use http::Method;
use http::request::Parts;
use http::uri::Authority;
use metrics::{Counter, counter};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{
    Span as _, SpanBuilder, SpanKind, Status, TraceContextExt, TracerProvider,
};
use opentelemetry::{Context, Key, KeyValue};
use opentelemetry_http::HeaderExtractor;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, Span};

use super::exporter::{Exporter, SetupError};
use super::record::{RequestEnd, RequestStart};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
    ended: Counter,
}

impl Traces {
    pub fn from_env() -> Result<Option<Self>, SetupError> {
        let Some(exporter) = Exporter::from_env()? else { return Ok(None) };
        let provider = SdkTracerProvider::builder().with_resource(resource());
        let provider = provider.with_batch_exporter(exporter).build();
        let tracer = provider.tracer("wakegate");
        Ok(Some(Self { provider, tracer, ended: counter!("wakegate_spans_total") }))
    }

    /// Continues the trace in the request's `traceparent`, or starts a new one, and points that
    /// header at the new span.
    pub fn begin(&self, at: SystemTime, Parts { method, headers, .. }: &mut Parts) -> Span {
        let method = known_method(method);
        let parent = TraceContextPropagator::new()
            .extract_with_context(&Context::new(), &HeaderExtractor(headers));
        let mut span = SpanBuilder::from_name(method.unwrap_or("HTTP"))
            .with_kind(SpanKind::Server)
            .with_start_time(at)
            .start_with_context(&self.tracer, &parent);
        span.set_attribute(KeyValue::new("http.request.method", method.unwrap_or("_OTHER")));

        // The propagator would also rewrite `tracestate`, which is best passed on as it came.
        let own = span.span_context();
        let flags = u8::from(own.is_sampled());
        let value = format!("00-{}-{}-{flags:02x}", own.trace_id(), own.span_id());
        if let Ok(value) = value.try_into() {
            headers.insert("traceparent", value);
        }
        if !parent.has_active_span() {
            headers.remove("tracestate");
        }
        span
    }

    pub fn end(&self, mut span: Span, start: &RequestStart, end: &RequestEnd<'_>) {
        if !span.is_recording() {
            return;
        }
        if let Some(held) = end.held {
            let parent = Context::new().with_remote_span_context(span.span_context().clone());
            let mut hold = SpanBuilder::from_name("hold")
                .with_start_time(start.time)
                .with_attributes(revision_attributes(end))
                .start_with_context(&self.tracer, &parent);
            if end.failed && end.pod.is_none() {
                hold.set_status(Status::error(end.outcome));
            }
            hold.end_with_timestamp(start.time + held);
            self.ended.increment(1);
        }
        span.set_attributes(request_attributes(start).chain(revision_attributes(end)));
        span.set_attribute(KeyValue::new("wakegate.outcome", end.outcome));
        if let Some(status) = end.status.map(|status| i64::from(status.as_u16())) {
            span.set_attribute(KeyValue::new("http.response.status_code", status));
        }
        if end.failed {
            span.set_attribute(KeyValue::new("error.type", end.outcome));
            span.set_status(Status::error(end.outcome));
        }
        span.end_with_timestamp(start.time + end.duration);
        self.ended.increment(1);
    }

    pub fn flush(&self) {
        // The exporter logs a failed export itself.
        _ = self.provider.shutdown_with_timeout(FLUSH_TIMEOUT);
    }
}

/// A client can make up any method, and the set of span names must stay small.
fn known_method(method: &Method) -> Option<&'static str> {
    ["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"]
        .into_iter()
        .find(|known| method == known)
}

/// The resource that the SDK detects, named `wakegate` unless the variables name the service.
fn resource() -> Resource {
    let name = Resource::builder().build().get(&Key::new("service.name"));
    let name = name.filter(|name| !name.as_str().starts_with("unknown_service"));
    Resource::builder()
        .with_service_name(name.unwrap_or_else(|| "wakegate".into()))
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .build()
}

fn request_attributes(start: &RequestStart) -> impl Iterator<Item = KeyValue> {
    let head = start.head.as_ref();
    let authority = head.and_then(|head| head.host.as_ref()?.parse::<Authority>().ok());
    string_attributes([
        ("url.scheme", Some(start.client.scheme())),
        ("url.path", head.map(|head| &*head.path)),
        ("server.address", authority.as_ref().map(Authority::host)),
        ("network.protocol.version", head.map(|head| head.version)),
        ("network.peer.address", Some(&start.client.peer.to_string())),
        ("user_agent.original", head.and_then(|head| head.user_agent.as_deref())),
    ])
}

fn revision_attributes(end: &RequestEnd<'_>) -> impl Iterator<Item = KeyValue> + use<> {
    string_attributes([
        ("wakegate.namespace", end.revision.map(|id| &*id.app.namespace)),
        ("wakegate.app", end.revision.map(|id| &*id.app.name)),
        ("wakegate.revision", end.revision.map(|id| &*id.name)),
        ("wakegate.pod", end.pod),
    ])
}

fn string_attributes<const N: usize>(
    pairs: [(&'static str, Option<&str>); N],
) -> impl Iterator<Item = KeyValue> + use<N> {
    pairs.map(|(key, text)| Some(KeyValue::new(key, text?.to_owned()))).into_iter().flatten()
}
