"""Carries an installation's log on in memory, to see what the deciding services would do next."""

from collections.abc import Sequence

from msgspec.structs import replace

from berth_model import events as e
from berth_model.batch import FORMAT, WATCHER, Batch, Header, Record, fold
from berth_model.family import Families
from berth_model.objects import Pod
from berth_model.state import State
from berth_queue_manager.service import QueueManager
from berth_simulator.deciders import new_deciders
from berth_simulator.simulation import MAX_STEPS
from berth_watcher.circumstances import Circumstances


class Rehearsal:
    """Time stands still and nothing is bound or evicted, so the outcome is what would be decided at once."""

    def __init__(self, families: Families) -> None:
        self.state = State(families)
        self._circumstances = Circumstances(self.state)
        self._deciders = new_deciders(families)
        self.queue_manager = next(each for each in self._deciders if isinstance(each, QueueManager))
        self.now_ms = 0

    def evolve(self, record: Record) -> None:
        self.now_ms = max(self.now_ms, record.header.now_ms)
        self._circumstances.evolve(record)
        for decider in self._deciders:
            decider.evolve(record)

    def begin(self, now_ms: int) -> list[Record]:
        """Takes the log to be in step with the cluster, and Berth to be in charge of it."""
        state, self.now_ms = self.state, max(self.now_ms, now_ms)
        in_charge = [e.ConfigChanged(replace(state.config, shadow=False))] if state.config.shadow else []
        in_step = [] if state.cluster_synced_at else [e.ClusterSynced(state.position)]
        return self.play([*in_charge, *in_step])

    def play(self, observed: Sequence[e.Event], pods: Sequence[Pod] = ()) -> list[Record]:
        """Returns what was appended, up to where the services came to rest."""
        records = self._append(WATCHER, observed)
        records += self._append(WATCHER, [e.PodObserved(self._circumstances.amend(pod)) for pod in pods])
        for _ in range(MAX_STEPS):
            position = self.state.position
            records += self._append(WATCHER, list(self._circumstances.amendments()))
            for decider in self._deciders:
                records += self._append(decider.name, decider.decide(self.now_ms).events)
            if self.state.position == position:
                return records
        raise RuntimeError("the services never came to rest")

    def _append(self, writer: str, events: Sequence[e.Event]) -> list[Record]:
        seen = self.state.position
        header = Header("", "", seen + 1, seen + len(events), writer, 0, seen, self.now_ms, 0, FORMAT)
        batch = Batch(header, events)
        fold(self, batch)
        return list(batch.records())
