//! Follows a request from its arrival to its end, and hands it to the access log and the traces.

use std::sync::OnceLock;
use std::time::SystemTime;

use http::request::Parts;
use opentelemetry::trace::Span as _;
use opentelemetry_sdk::trace::Span;

use super::access::AccessLog;
use super::record::{ClientInfo, RequestEnd, RequestHead, RequestStart};
use super::traces::Traces;

/// This stays unset while the access log and the traces are both off.
static SINKS: OnceLock<Sinks> = OnceLock::new();

struct Sinks {
    access: Option<AccessLog>,
    traces: Option<Traces>,
}

/// Flushes queued lines and spans when it is dropped, and gives up soon on a stalled reader.
pub struct Guard(());

/// Turns on the access log if one is given, and traces if the `OTEL_*` variables name an endpoint.
pub fn start(access: Option<AccessLog>) -> Guard {
    // The variables may be meant for a whole cluster, so a bad one does not stop the traffic.
    let traces = Traces::from_env().unwrap_or_else(|error| {
        tracing::error!("traces are off: {error}");
        None
    });
    if access.is_some() || traces.is_some() {
        SINKS.get_or_init(|| Sinks { access, traces });
    }
    Guard(())
}

impl Drop for Guard {
    fn drop(&mut self) {
        super::process_output::flush();
        let Some(Sinks { access, traces }) = SINKS.get() else { return };
        access.iter().for_each(AccessLog::flush);
        traces.iter().for_each(Traces::flush);
    }
}

pub struct RequestTelemetry {
    sinks: &'static Sinks,
    start: RequestStart,
    span: Option<Span>,
}

impl RequestTelemetry {
    /// Returns `None` if the access log and traces are both off. With traces on, it sets the
    /// `traceparent` header in `head` to this request's span.
    #[inline]
    pub fn begin(
        client: impl FnOnce() -> ClientInfo,
        head: Option<&mut Parts>,
    ) -> Option<Box<Self>> {
        SINKS.get().map(|sinks| Self::new(sinks, client(), head))
    }

    #[cold]
    fn new(sinks: &'static Sinks, client: ClientInfo, parts: Option<&mut Parts>) -> Box<Self> {
        let time = SystemTime::now();
        let with_query = sinks.access.as_ref().is_some_and(|access| access.with_queries);
        let head = parts.as_deref().map(|parts| RequestHead::of(parts, client.trusted, with_query));
        let span =
            sinks.traces.as_ref().zip(parts).map(|(traces, parts)| traces.begin(time, parts));
        Box::new(Self { sinks, start: RequestStart { time, client, head }, span })
    }

    #[cold]
    pub fn end(mut self: Box<Self>, end: &RequestEnd<'_>) {
        let span = self.span.take();
        if let Some(access) = &self.sinks.access {
            let trace_id = span.as_ref().map(|span| span.span_context().trace_id());
            access.write(&self.start, end, trace_id);
        }
        if let (Some(traces), Some(span)) = (&self.sinks.traces, span) {
            traces.end(span, &self.start, end);
        }
    }
}
