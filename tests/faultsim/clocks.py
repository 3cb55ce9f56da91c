"""Clocks that jump by an hour for a few seconds."""

import asyncio

from tests.faultsim.stage import EPOCH_SECONDS

HOUR_SECONDS = 3600


async def jump(run, owner):
    """`owner` is a process or Postgres. Nothing that is recorded meanwhile, or soon after, may show the jump."""
    seconds, start = run.random.choice((HOUR_SECONDS, -HOUR_SECONDS)), len(run.postgres.log)
    owner.clock_skew += seconds
    await asyncio.sleep(run.random.random() * 10)
    owner.clock_skew -= seconds
    await asyncio.sleep(2)
    for header, _ in run.postgres.log[start:]:
        if abs(header.now_ms / 1000 - EPOCH_SECONDS - run.loop.now) > HOUR_SECONDS / 2:
            run.fail("wrong time", f"the {header.writer}'s batch at position {header.first} is an hour off")
