"""CPU, memory, the number of pods, and every other amount that a node lists as allocatable."""

from berth_model.api.objects import Pod
from berth_model.api.reasons import Cause, Miss
from berth_model.framework.filter import Filter, NodeClasses, Picks, Reads
from berth_model.framework.index.arrays import Column, Mask, np
from berth_model.framework.index.node_index import NodeIndex
from berth_model.ledger import Account
from berth_model.state import State

# Thousandths of a larger amount would not fit 64 bits.
_MAX_WANTED = 2**52
_MET, _ABSENT = 1000, -1


class ResourcesFilter(Filter):
    reads = Reads.NODE_AND_ITS_PODS

    def filter(self, state: State, pod: Pod, account: Account, picks: Picks) -> Miss | None:
        """Reports the resource that falls shortest."""
        if account.has_free(pod.shape.resources):
            return None
        misses = [
            Miss(Cause.RESOURCE, resource, wanted, max(0, free))
            if account.allocatable.get(resource)
            else Miss(Cause.NO_RESOURCE, resource)
            for resource, wanted in pod.shape.resources.items()
            if wanted > (free := account.free(resource))
        ]
        return min(misses, key=Miss.nearness)

    def signature(self, state: State, pod: Pod) -> None:
        return None

    def mask(self, state: State, pod: Pod, index: NodeIndex, rows: Mask) -> Mask:
        return index.with_free(pod.shape.resources, rows)

    def mask_if_empty(self, state: State, pod: Pod, index: NodeIndex, rows: Mask) -> Mask:
        for resource, wanted in pod.shape.resources.items():
            rows = rows & (index.free(resource) + index.used(resource) >= min(wanted, _MAX_WANTED))
        return rows

    def node_classes(self, state: State, pod: Pod, index: NodeIndex) -> NodeClasses | None:
        if max(pod.shape.resources.values()) > _MAX_WANTED:
            return None
        met = np.array([_thousandths_met(index, *each) for each in pod.shape.resources.items()])
        least = met.min(axis=0)
        shortest = np.where(least == _MET, 0, 1 + 2 * met.argmin(axis=0) + (least == _ABSENT))
        return NodeClasses([shortest], nearness=least)


def _thousandths_met(index: NodeIndex, resource: str, wanted: int) -> Column:
    free = index.free(resource)
    met = _MET * np.clip(free, 0, wanted) // wanted
    return np.where(free + index.used(resource) > 0, met, _ABSENT)
