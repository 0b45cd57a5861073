//! W3C trace context, carried in the headers `traceparent` and `tracestate`.
//!
//! Written directly rather than through the global propagator, which does nothing by default.

use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::headers;

const PARENT: &[u8] = b"traceparent";
const STATE: &[u8] = b"tracestate";

/// Appends the current span's context to encoded headers, unless they carry one already.
pub fn inject(encoded: &mut Vec<u8>) {
    let context = tracing::Span::current().context();
    let span = context.span();
    let span = span.span_context();
    if !span.is_valid() || text(encoded, PARENT).is_some() {
        return;
    }
    let flags = span.trace_flags().to_u8();
    let parent = format!("00-{}-{}-{flags:02x}", span.trace_id(), span.span_id());
    headers::push(encoded, PARENT, Some(parent.as_bytes()));
    let state = span.trace_state().header();
    if !state.is_empty() {
        headers::push(encoded, STATE, Some(state.as_bytes()));
    }
}

/// Makes `span`, which must not have been entered yet, a child of the context in encoded headers.
pub fn adopt(span: &tracing::Span, encoded: &[u8]) {
    if let Some(parent) = extract(encoded) {
        // Fails only if no OpenTelemetry layer records this span.
        let _ = span.set_parent(opentelemetry::Context::new().with_remote_span_context(parent));
    }
}

fn extract(encoded: &[u8]) -> Option<SpanContext> {
    let mut parts = text(encoded, PARENT)?.split('-');
    let mut next = |digits| parts.next().filter(|part| part.len() == digits);
    next(2).filter(|version| *version != "ff")?;
    let trace = TraceId::from_hex(next(32)?).ok()?;
    let span = SpanId::from_hex(next(16)?).ok()?;
    let flags = TraceFlags::new(u8::from_str_radix(next(2)?, 16).ok()?);
    let state = text(encoded, STATE).and_then(|state| state.parse::<TraceState>().ok());
    let context = SpanContext::new(trace, span, flags, true, state.unwrap_or_default());
    context.is_valid().then_some(context)
}

fn text<'a>(encoded: &'a [u8], wanted: &[u8]) -> Option<&'a str> {
    let named = headers::decode(encoded)
        .flatten()
        .filter(|(name, _)| *name == wanted);
    str::from_utf8(named.last()?.1?).ok()
}
