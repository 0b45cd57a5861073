//! W3C trace context, carried in the headers `traceparent` and `tracestate`.
//!
//! The propagator is our own, since the global one does nothing by default.

use opentelemetry::{
    Context,
    propagation::{Extractor, Injector, TextMapPropagator},
    trace::TraceContextExt,
};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::headers;

/// Appends the current span's context to encoded headers, unless they carry one already.
pub fn inject(encoded: &mut Vec<u8>) {
    if Stored(encoded).get("traceparent").is_none() {
        let context = tracing::Span::current().context();
        TraceContextPropagator::new().inject_context(&context, &mut Appended(encoded));
    }
}

/// Makes `span`, which must not have been entered yet, a child of the context in encoded headers.
pub fn adopt(span: &tracing::Span, encoded: &[u8]) {
    let parent =
        TraceContextPropagator::new().extract_with_context(&Context::new(), &Stored(encoded));
    if parent.has_active_span() {
        // Fails only if no OpenTelemetry layer records this span.
        let _ = span.set_parent(parent);
    }
}

struct Stored<'a>(&'a [u8]);

impl Extractor for Stored<'_> {
    fn get(&self, wanted: &str) -> Option<&str> {
        str::from_utf8(headers::last(self.0, wanted)?).ok()
    }

    fn keys(&self) -> Vec<&str> {
        let names = headers::decode(self.0).flatten();
        names
            .filter_map(|(name, _)| str::from_utf8(name).ok())
            .collect()
    }
}

struct Appended<'a>(&'a mut Vec<u8>);

impl Injector for Appended<'_> {
    fn set(&mut self, name: &str, value: String) {
        if !value.is_empty() {
            headers::push(self.0, name.as_bytes(), Some(value.as_bytes()));
        }
    }
}
