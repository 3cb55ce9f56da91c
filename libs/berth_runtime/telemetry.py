"""Logs and traces."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opentelemetry import trace

from berth_model.batch import Batch

_tracer = trace.get_tracer("berth")


def start_telemetry(service: str) -> None:
    """Tracing follows the standard OTEL_* variables, and is off until they name an endpoint."""
    logging.basicConfig(level=logging.INFO, format=f"%(asctime)s %(levelname)s {service}: %(message)s")
    if {"OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"}.isdisjoint(os.environ):
        return
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    name = os.environ.get("OTEL_SERVICE_NAME", f"berth-{service}")
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


@contextmanager
def trace_append(service: str) -> Iterator[Callable[[Batch], None]]:
    """A span for one append. Call the result with the batch once it has its positions."""
    with _tracer.start_as_current_span(f"{service} append") as span:

        def describe(batch: Batch) -> None:
            if span.is_recording():
                span.set_attribute("berth.position.first", batch.header.first)
                span.set_attribute("berth.position.last", batch.header.last)
                span.set_attribute("berth.event.types", sorted({event.type for event in batch.events}))

        yield describe
