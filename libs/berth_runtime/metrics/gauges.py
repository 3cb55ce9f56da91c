"""Gauges that exist for one scrape."""

from collections.abc import Iterable, Sequence

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.samples import Sample

MIB = 2**20

Row = tuple[Sequence[str], float]


def gauge(name: str, meaning: str, labels: Sequence[str], rows: Iterable[Row]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, meaning, labels=labels)
    for values, number in rows:
        family.add_metric([str(value) for value in values], number)
    return family


def late_gauge(name: str, meaning: str, labels: Sequence[str], rows: Iterable[Row]) -> GaugeMetricFamily:
    """The rows are read once, by the thread that writes the text, so they must refer to nothing that changes."""
    family = GaugeMetricFamily(name, meaning, labels=labels)
    samples = (Sample(name, dict(zip(labels, values, strict=True)), number) for values, number in rows)
    family.samples = samples  # type: ignore[assignment]
    return family


def single(name: str, meaning: str, number: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(name, meaning, value=number)
