"""`python -m tests.faultsim FIRST LAST` runs those numbers. With one number, it tells that run's story."""

import argparse
import gc
import sys
import time
from collections import Counter

from berth_cli.main import collect_seldom
from tests.faultsim.run import simulate


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faultsim", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int, nargs="?")
    arguments = parser.parse_args()
    first, last = arguments.first, arguments.first if arguments.last is None else arguments.last
    if last < first:
        parser.error(f"there is no number from {first} to {last}")
    gc.freeze()
    collect_seldom()
    tally, failed, started = Counter(), 0, time.process_time()
    for number in range(first, last + 1):
        outcome = simulate(number, print if arguments.last is None else None)
        tally += outcome.tally
        failed += bool(outcome.failure)
        print(f"{number} {outcome.digest} {': '.join(outcome.failure or ('ok',))}", flush=True)
    if arguments.last is not None:
        print(*(f"{count:12,} {kind}" for kind, count in sorted(tally.items())), sep="\n")
        print(f"{failed} of {last - first + 1} runs failed, in {time.process_time() - started:.0f} s of CPU")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
