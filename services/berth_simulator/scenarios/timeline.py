"""Plays a scenario through all three deciding services, in virtual time."""

from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from berth_model.api import events as e
from berth_model.api.config import Config
from berth_model.api.objects import PodStatus
from berth_model.api.queues import PodGroup
from berth_model.api.snapshot import RunTimesSnapshot
from berth_model.errors import BadInput
from berth_model.framework.registry import Registry
from berth_model.text import plural
from berth_simulator import claims
from berth_simulator.lockstep import Lockstep
from berth_simulator.scenarios.creation_order import Order, Progress
from berth_simulator.scenarios.scenario import Arrival, Scenario
from berth_simulator.scenarios.stats import SimulationResult, StatsCollector

# A reservation is renewed twice an hour while its gang waits, and each renewal has to be played.
_MAX_TIMER_STOPS = 400
_YEAR_MS = 365 * 86_400_000


class _Exit(NamedTuple):
    pod: str
    unless_started: bool = False


def play(scenario: Scenario, config: Config, registry: Registry) -> SimulationResult:
    return _Timeline(scenario, config, registry).run()


class _Timeline:
    def __init__(self, scenario: Scenario, config: Config, registry: Registry) -> None:
        self._simulation = Lockstep(registry, config, scenario.start_ms)
        self._simulation.state.run_times.restore(RunTimesSnapshot(scenario.run_times))
        self._stats = StatsCollector(registry, scenario.start_ms, self._simulation.state)
        self._simulation.followers.append(self._stats)
        self._end_ms = scenario.end_ms
        self._scheduled: list[tuple[int, int, e.Event | Arrival | _Exit]] = []
        self._numbers = count()
        self._present: dict[str, Arrival] = {}
        self._evicted: set[str] = set()
        self._job_ends_ms: dict[str, int] = {}  # By the Job's uid.
        self._outlived: dict[str, None] = {}  # PodGroups that were deleted, but whose pods are still here.
        self._progress = Progress()
        self._not_created: dict[Order, list[Arrival]] = {}
        for at_ms, event in scenario.changes:
            self._at(at_ms, event)
        for arrival in scenario.arrivals:
            self._at(arrival.at_ms, arrival)

    def run(self) -> SimulationResult:
        simulation, scheduled = self._simulation, self._scheduled
        timer_stops = 0
        while True:
            events = []
            while scheduled and scheduled[0][0] <= simulation.now_ms:
                if event := self._happen(heappop(scheduled)[2]):
                    events.append(event)
            if events:
                simulation.observe(*events)
            self._remove_empty_groups()
            simulation.settle()
            self._follow_log()
            # These must not prolong the run.
            while scheduled and self._is_void(scheduled[0][2]):
                heappop(scheduled)
            next_ms = scheduled[0][0] if scheduled else None
            if self._end_ms is not None and (next_ms is None or next_ms > self._end_ms):
                next_ms = self._end_ms if simulation.now_ms < self._end_ms else None
            if next_ms is None:
                return self._stats.outcome(simulation.now_ms)
            simulation.now_ms = simulation.next_stop_ms(next_ms)
            timer_stops = timer_stops + 1 if simulation.now_ms < next_ms else 0
            if timer_stops > _MAX_TIMER_STOPS and next_ms - simulation.now_ms > _YEAR_MS:
                raise BadInput(self._too_far_off(next_ms))

    def _too_far_off(self, next_ms: int) -> str:
        match self._scheduled[0] if self._scheduled else None:
            case at_ms, _, _Exit(uid) if at_ms == next_ms:
                what = (
                    f"{self._present[uid].pod.key} ends. Leave out its time limit and its end, or bring them"
                )
            case at_ms, _, Arrival(pod=pod) if at_ms == next_ms:
                what = f"{pod.key} arrives. Bring that"
            case _:
                what = "the next change or the end. Bring that"
        years = plural((next_ms - self._simulation.now_ms) // _YEAR_MS, "year")
        return f"pods would wait for over {years} with nothing happening, until {what} within a year"

    def _at(self, at_ms: int, happening: e.Event | Arrival | _Exit) -> None:
        heappush(self._scheduled, (max(at_ms, self._simulation.now_ms), next(self._numbers), happening))

    def _follow_log(self) -> None:
        now_ms = self._simulation.now_ms
        for batch in self._simulation.take_batches():
            for event in batch.events:
                match event:
                    case e.PodBound(uid):
                        self._start(self._present[uid])
                    case e.PodEvicted(uid):
                        arrival = self._present[uid]
                        self._evicted.add(uid)
                        stops_ms = (
                            arrival.pod.member.grace_ms if arrival.stops_ms is None else arrival.stops_ms
                        )
                        self._at(now_ms + stops_ms, _Exit(uid))

    def _is_void(self, happening: e.Event | Arrival | _Exit) -> bool:
        if not isinstance(happening, _Exit):
            return False
        pod = self._simulation.state.pods.get(happening.pod)
        has_started = pod is not None and bool(pod.status.node)
        return happening.pod not in self._present or (happening.unless_started and has_started)

    def _happen(self, happening: e.Event | Arrival | _Exit) -> e.Event | None:
        if isinstance(happening, _Exit):
            return None if self._is_void(happening) else self._leave(happening.pod)
        match happening:
            case Arrival(order=order) if not self._progress.allows(order):
                self._not_created.setdefault(order, []).append(happening)
                return None
            case Arrival():
                return self._arrive(happening)
            case e.FactRemoved(kind, key) if kind == PodGroup.kind():
                self._outlived[key] = None
                return None
            case e.FactObserved(PodGroup(key)):
                self._outlived.pop(key, None)
        return happening

    def _remove_empty_groups(self) -> None:
        groups = self._simulation.state.queues.groups
        for key in [key for key in self._outlived if not (key in groups and groups[key].members)]:
            del self._outlived[key]
            self._simulation.observe(e.FactRemoved(PodGroup.kind(), key))

    def _arrive(self, arrival: Arrival) -> e.Event:
        pod = arrival.pod
        self._present[pod.uid] = arrival
        if arrival.job_limit_ms:
            end_ms = self._simulation.now_ms + arrival.job_limit_ms
            self._at(self._job_ends_ms.setdefault(pod.member.owner_uid, end_ms), _Exit(pod.uid))
        if pod.status.node:
            self._start(arrival)
        elif arrival.withdrawn_ms is not None:
            self._at(arrival.withdrawn_ms, _Exit(pod.uid, unless_started=True))
        return e.PodObserved(pod)

    def _create_after(self, arrival: Arrival, has_finished: bool) -> None:
        if not arrival.order.step:
            return
        self._progress.note(arrival.order, arrival.pod.name, has_finished)
        now_ms = self._simulation.now_ms
        for order in list(filter(self._progress.allows, self._not_created)):
            for each in self._not_created.pop(order):
                self._at(now_ms, each._replace(pod=replace(each.pod, created_ms=now_ms)))

    def _start(self, arrival: Arrival) -> None:
        self._create_after(arrival, has_finished=False)
        if arrival.runs_ms is not None:
            self._at(self._simulation.now_ms + arrival.runs_ms, _Exit(arrival.pod.uid))

    def _leave(self, uid: str) -> e.Event:
        arrival, now_ms = self._present.pop(uid), self._simulation.now_ms
        if arrival.returns and uid in self._evicted:
            successor = replace(arrival.pod, uid=f"{uid}+", status=PodStatus(), created_ms=now_ms)
            dra, refs = self._simulation.state.dra, arrival.pod.resource_claims
            former = ((it.name, dra.claim_of(arrival.pod, it.name)) for it in refs if it.generated)
            successor, made = claims.generate(successor, {entry: it.spec for entry, it in former if it})
            for claim in made:
                self._at(now_ms, e.FactObserved(claim))
            self._at(now_ms, arrival._replace(pod=successor, withdrawn_ms=None))
        else:
            self._create_after(arrival, has_finished=True)
        return e.PodRemoved(uid)
