"""Pods that come at a steady rate, timed from creation to bind."""

import asyncio
import os
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from benchmarks.speed.backlog import create_pod, whole_gpu_cluster
from benchmarks.speed.contenders import Berth, Contender
from benchmarks.speed.figures import Figure
from benchmarks.speed.meters import machine_idle_seconds
from benchmarks.speed.rig import Binds, Clusters, watching

NODES, PODS_PER_SECOND = 1000, 25
WARM_UP_SECONDS = 2


class Span(NamedTuple):
    waits_ms: list[float]
    busy_cores: float
    own_cores: float  # The scheduler's part of those.


class Waits(NamedTuple):
    median_ms: float
    p99_ms: float
    busy_cores: float
    own_cores: float


class Tenant:
    def __init__(self, contender: Contender, binds: Binds) -> None:
        self.api, self._contender, self._binds = contender.rig.api, contender, binds
        self.nats_share = 0.0  # Known once Berth has stopped.

    async def timed(self, seconds: int) -> Span:
        first, count = len(self._binds.at), seconds * PODS_PER_SECOND
        names = [f"steady-{first + at}" for at in range(count)]
        own_before, idle_before = self._own_seconds(), machine_idle_seconds()
        created_at = await paced(count, PODS_PER_SECOND, lambda at: create_pod(self.api, names[at]))
        await self._binds.reach(first + count)
        elapsed, idle = time.monotonic() - created_at[0], machine_idle_seconds() - idle_before
        return Span(
            [1000 * (self._binds.at[name] - start) for name, start in zip(names, created_at, strict=True)],
            (os.cpu_count() or 1) - idle / elapsed,
            (self._own_seconds() - own_before) / elapsed,
        )

    def _own_seconds(self) -> float:
        return sum(self._contender.cpu_seconds().values())


@asynccontextmanager
async def tenant_of(kind: type[Contender], clusters: Clusters) -> AsyncIterator[Tenant]:
    """On a cluster of its own, with the scheduler warmed up."""
    async with (
        whole_gpu_cluster(clusters, NODES, 1) as rig,
        watching(rig.api) as binds,
        kind.running(rig) as contender,
    ):
        await binds.reach(1)
        await (tenant := Tenant(contender, binds)).timed(WARM_UP_SECONDS)
        yield tenant
        if isinstance(contender, Berth):
            tenant.nats_share, _ = await contender.log_statistics()
            await contender.verify()


def summary(spans: list[Span]) -> Waits:
    waits_ms = [wait for span in spans for wait in span.waits_ms]
    return Waits(
        statistics.median(waits_ms),
        statistics.quantiles(waits_ms, n=100, method="inclusive")[-1],
        statistics.mean(span.busy_cores for span in spans),
        statistics.mean(span.own_cores for span in spans),
    )


def compared(
    title: str, ours: Waits, theirs: Waits, at_most: tuple[float | None, float | None]
) -> Iterator[Figure]:
    """The median and the 99th percentile, each with its own target."""
    times = f"{ours.median_ms:.1f} against {theirs.median_ms:.1f} ms"
    cores = (
        f"busy cores {ours.busy_cores:.2f} against {theirs.busy_cores:.2f}, "
        f"the scheduler's {ours.own_cores:.2f} against {theirs.own_cores:.2f}"
    )
    yield Figure(
        f"{title}, median", ours.median_ms / theirs.median_ms, "x", None, at_most[0], f"{times}; {cores}"
    )
    times = f"{ours.p99_ms:.1f} against {theirs.p99_ms:.1f} ms"
    yield Figure("  99th percentile", ours.p99_ms / theirs.p99_ms, "x", None, at_most[1], times)


async def paced(count: int, per_second: int, create: Callable[[int], Awaitable[None]]) -> list[float]:
    """Returns when each request was sent. A slow answer does not slow the pace."""
    start, sent_at, requests = time.monotonic(), [], []
    for at in range(count):
        await asyncio.sleep(start + at / per_second - time.monotonic())
        sent_at.append(time.monotonic())
        requests.append(asyncio.ensure_future(create(at)))
    await asyncio.gather(*requests)
    return sent_at
