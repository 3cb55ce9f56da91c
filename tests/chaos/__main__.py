"""`make chaos`. See docs/testing.md."""

import argparse
import asyncio
import logging
import secrets
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.plan import full_plan
from tests.chaos.run import chaos


async def main(seed, count, folder):
    waves, started = full_plan(seed, count), time.monotonic()
    print(f"Seed {seed}: {count} disturbances in {len(waves)} waves. Logs: {folder / 'logs'}", flush=True)
    async with chaos(folder, seed) as run:
        await run.disturb(waves)
        findings, tally = await run.findings(), await run.tally()
    print(", ".join(f"{name}: {number}" for name, number in tally.items()))
    if waits := run.recovery_seconds:
        print(
            f"A new pod ran {statistics.median(waits):.1f} s after a wave (median), at worst {max(waits):.1f} s."
        )
    for finding in findings:
        print(": ".join(finding))
    verdict = f"FAILED, and {folder} is kept" if findings else "Passed"
    print(f"{verdict}: seed {seed}, {time.monotonic() - started:.0f} s.")
    return findings


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Kill, freeze and restart Berth and its servers under load.")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(1_000_000))
    parser.add_argument("--count", type=int, default=100, help="how many disturbances")
    arguments = parser.parse_args()
    if arguments.count < 1:
        parser.error("--count must be 1 or more")
    logging.disable(logging.WARNING)  # The load's own retries.
    folder = Path(tempfile.mkdtemp(prefix="berth-chaos-"))
    if asyncio.run(main(arguments.seed, arguments.count, folder)):
        sys.exit(1)
    shutil.rmtree(folder)
