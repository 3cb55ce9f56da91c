"""A log under other names that replay can still verify."""

from typing import Any

from berth_model.batch import Batch
from berth_model.family import Families
from berth_model.snapshot import Snapshot
from berth_query.pseudonyms import Pseudonyms, without_prose
from berth_simulator.replay import Reruns


class Masking:
    """Messages quote names, so they come from running the decision again, if it is the same in all else."""

    def __init__(self, families: Families, pseudonyms: Pseudonyms) -> None:
        self._pseudonyms, self._reruns = pseudonyms, Reruns(families)
        self.different = 0  # These stay as they were recorded, for replay to find.

    def mask_start(self, snapshot: Snapshot) -> Snapshot:
        parts: list[Any] = [self._pseudonyms.hide(part) for part in snapshot.parts]
        masked = Snapshot(snapshot.marker, *parts)
        self._reruns.restore(masked)
        return masked

    def mask(self, batch: Batch) -> Batch:
        masked = Batch(batch.header, [self._pseudonyms.hide(event) for event in batch.events])
        decided = self._reruns.decide(masked)
        if decided is not None:
            if list(map(without_prose, decided)) == list(map(without_prose, masked.events)):
                masked = Batch(batch.header, decided)
            else:
                self.different += 1
        self._reruns.add(masked)
        return masked
