"""Prints each figure beside its target. Exits with 1 if one is missed."""

import argparse
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from multiprocessing import get_context
from pathlib import Path

import uvloop

from benchmarks.speed import backlog, churn, claims, deciding, flood, latency, race, restart, shared, takeover
from benchmarks.speed.figures import Figure, NotMeasured
from benchmarks.speed.rig import Clusters
from berth_cli.main import collect_seldom

Part = Callable[[argparse.Namespace], Iterator[Figure] | AsyncIterator[Figure | NotMeasured]]

PARTS: dict[str, Part] = {
    "gangs": lambda it: race.gangs(Clusters(it.clusters, it.stock), it.runs),
    "quarters": lambda it: race.shared_gpus(Clusters(it.clusters, it.stock), it.runs),
    "lone-jobs": lambda it: race.lone_jobs(Clusters(it.clusters, it.stock), it.runs),
    "backlog-1000": lambda it: backlog.measure(Clusters(it.clusters), it.runs, 1000, 5000, times=3),
    "backlog-5000": lambda it: backlog.measure(Clusters(it.clusters), it.runs, 5000, 10_000, times=2),
    "dra": lambda it: claims.measure(Clusters(it.clusters), it.runs, 1000, 2000),
    "latency": lambda it: latency.measure(Clusters(it.clusters), it.runs),
    "shared": lambda it: shared.measure(Clusters(it.clusters), it.runs),
    "restart": lambda it: restart.measure(Clusters(it.clusters), it.runs),
    "takeover": lambda it: takeover.measure(Clusters(it.clusters), it.runs),
    "openb": lambda it: deciding.on_trace(it.openb, it.runs),
    "scaling": lambda it: deciding.scaling(it.runs),
    "gang": lambda it: deciding.gang(it.runs),
    "reclaim": lambda it: deciding.reclaim(it.runs),
    "flood": lambda it: flood.measure(Clusters(it.clusters), it.runs),
    "churn": lambda it: churn.measure(churn.Sizes()),
}


def run_part(name: str, options: argparse.Namespace) -> list[Figure | NotMeasured]:
    collect_seldom()
    figures = PARTS[name](options)
    return list(figures) if isinstance(figures, Iterator) else uvloop.run(_collect(figures))


async def _collect(figures: AsyncIterator[Figure | NotMeasured]) -> list[Figure | NotMeasured]:
    return [figure async for figure in figures]


def main(scratch: Path) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.run", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all")
    parser.add_argument("--runs", type=int, default=3, help="of which the median is taken")
    parser.add_argument("--openb", type=Path, help="the folder of Alibaba's 2023 GPU trace")
    parser.add_argument(
        "--stock", type=lambda it: Path(it).resolve(), help="the folder of Volcano, KAI and HAMi"
    )
    parser.add_argument("--clusters", type=Path, default=scratch, help="keep the filled clusters here")
    options, missed = parser.parse_args(), False
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    if "openb" in options.parts and not options.openb:
        parser.error("the part openb needs --openb FOLDER")
    options.clusters.mkdir(parents=True, exist_ok=True)
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}, medians of {options.runs}")
    for name in options.parts or PARTS:
        if name == "openb" and not options.openb:
            print("Decisions/s on the openb trace are not measured: pass --openb FOLDER")
            continue
        # A process of its own, so that no part runs in the heap that another left.
        with get_context("spawn").Pool(1) as pool:
            for figure in pool.apply(run_part, (name, options)):
                print(figure, flush=True)
                missed |= figure.is_missed
    return int(missed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(folder)))
