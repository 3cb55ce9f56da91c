"""Prometheus metrics. Counters follow the events that a process appends; gauges are read at a scrape."""
