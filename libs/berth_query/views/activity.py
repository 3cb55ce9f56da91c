"""A quantity by queue over time, as its mean in each of a few hundred intervals, however long the log is."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping

from msgspec import Struct

from berth_model.api.objects import Allocation, AllocationState
from berth_model.api.quantity import counts_devices
from berth_model.state import State
from berth_model.state.dra.metering import metered, usage_beside_claims
from berth_model.state.queues.usage import MILLI
from berth_query.log.activity import Change

MAX_INTERVALS = 500
MAX_SERIES = 12


class Series(Struct):
    queue: str | None  # None for the sum of those beyond MAX_SERIES.
    means: list[float]


def step_for(seconds: float) -> int:
    """A power of two, so that intervals merge in pairs as the log grows."""
    return 1 << int(seconds // MAX_INTERVALS).bit_length()


class Levels:
    """Times are seconds since 1970. Changes add up, so they may come in any order."""

    def __init__(self, step: int, since: float) -> None:
        self.step, self._since = step, since  # Nothing is known of the time before.
        self._changes: dict[str, dict[int, tuple[float, float]]] = {}
        self._last: Mapping[str, float] = {}

    def add(self, changes: Iterable[Change]) -> None:
        for queue, interval, net, area in changes:
            known = self._changes.setdefault(queue, {})
            former_net, former_area = known.get(interval, (0, 0))
            known[interval] = former_net + net, former_area + area

    def shift(self, queue: str, time: float, by: float) -> None:
        interval = int(time // self.step)
        self.add([Change(queue, interval, by, by * ((interval + 1) * self.step - time))])

    def sample(self, time: float, levels: Mapping[str, float]) -> None:
        """They last until the next sample."""
        for queue in {*levels, *self._last}:
            if by := levels.get(queue, 0) - self._last.get(queue, 0):
                self.shift(queue, time, by)
        self._last = levels

    def fit(self, start: float, end: float) -> None:
        """Widens the intervals to suit this period, and sums up what came before it."""
        former, self._changes = self._changes, {}
        former_step, self.step = self.step, max(self.step, step_for(end - start))
        before = int(start // self.step) - 1
        self._since = max(self._since, (before + 1) * self.step)
        for queue, changes in former.items():
            for interval, (net, area) in changes.items():
                wider = max(before, interval * former_step // self.step)
                further = (wider + 1) * self.step - (interval + 1) * former_step
                self.add([Change(queue, wider, net, 0 if wider == before else area + net * further)])

    def series(
        self, start: float, end: float, only: Container[str] | None = None, label: Callable[[str], str] = str
    ) -> list[Series]:
        """From the interval that has `start` to the one that has `end`. Queues with the same label are summed."""
        labelled: dict[str, list[list[float]]] = {}
        for queue in self._changes:
            if only is None or queue in only:
                labelled.setdefault(label(queue), []).append(self._means(queue, start, end))
        means = {name: _sums(each) for name, each in labelled.items()}
        largest = sorted((it for it in means if any(means[it])), key=lambda it: -sum(means[it]))
        series = [Series(it, means[it]) for it in sorted(largest[:MAX_SERIES])]
        if rest := [means[it] for it in largest[MAX_SERIES:]]:
            series.append(Series(None, _sums(rest)))
        return series

    def _means(self, queue: str, start: float, end: float) -> list[float]:
        changes, step, means = self._changes[queue], self.step, []
        first, last = int(start // step), int(end // step)
        level = sum(net for interval, (net, _) in changes.items() if interval < first)
        for interval in range(first, last + 1):
            net, area = changes.get(interval, (0, 0))
            # The first and the last interval count only for their part that is known.
            since, until = max(self._since, interval * step), min(end, (interval + 1) * step)
            area += level * (until - since) - net * ((interval + 1) * step - until)
            level += net
            means.append(max(0, round(area / (until - since) if until - since > 0.001 else level, 3)))
        return means


def _sums(series: list[list[float]]) -> list[float]:
    return [round(sum(each), 3) for each in zip(*series, strict=True)]


class AllocatedDevices:
    """Counts as `audit.device_usage` does, which the past is read from. A queue's own usage omits lost nodes."""

    def __init__(self) -> None:
        # By pod, its thousandths beside its claims. Few allocations change from one sample to the next.
        self._known: dict[str, tuple[Allocation, int]] = {}

    def by_queue(self, state: State) -> dict[str, float]:
        former, self._known = self._known, {}
        thousandths, paid = Counter[str](), set[str]()
        for pod, allocation in state.ledger.allocations.items():
            if allocation.state is AllocationState.HELD:
                continue
            known = former.get(pod)
            if not known or known[0] is not allocation:
                usage = usage_beside_claims(allocation)
                known = allocation, sum(usage[it] for it in usage if counts_devices(it))
            self._known[pod] = known
            thousandths[allocation.queue] += known[1]
            for claim in allocation.claims:
                if claim.uid not in paid:
                    paid.add(claim.uid)
                    thousandths[allocation.queue] += sum(metered(claim.usage).values())
        return {queue: amount / MILLI for queue, amount in thousandths.items()}
