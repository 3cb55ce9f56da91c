"""Gauges that exist for one scrape."""

from collections.abc import Iterable, Sequence

from prometheus_client.core import GaugeMetricFamily

MIB = 2**20

Row = tuple[Sequence[str], float]


def gauge(name: str, meaning: str, labels: Sequence[str], rows: Iterable[Row]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, meaning, labels=labels)
    for values, number in rows:
        family.add_metric([str(value) for value in values], number)
    return family


def single(name: str, meaning: str, number: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(name, meaning, value=number)
