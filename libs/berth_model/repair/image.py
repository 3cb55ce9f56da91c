"""The part of a snapshot that is about faults. Policies are worked out anew from the pods and PodGroups."""

from berth_model.events import EvictionOrdered
from berth_model.repair.facts import Fault, Job, Repair
from berth_model.value import Value


class RepairsImage(Value, frozen=True):
    jobs: tuple[tuple[str, Job], ...] = ()
    open: tuple[tuple[str, Repair], ...] = ()
    faults: tuple[tuple[str, str, Fault], ...] = ()  # With group and pod.
    deletions: tuple[tuple[str, EvictionOrdered], ...] = ()  # With the group.
    removed_ms: tuple[tuple[str, int], ...] = ()
    broken_since_ms: tuple[tuple[str, int], ...] = ()
    not_ready_since_ms: tuple[tuple[str, int], ...] = ()
    gone_nodes: tuple[str, ...] = ()
    restarts_ms: tuple[int, ...] = ()
    helped_at: int = 0
    labelled: tuple[tuple[str, str, int], ...] = ()  # Pod, `fault-type`, and since when.
