"""Why a pod fits nowhere: every node's miss, counted by cause, and the nearest of them."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from berth_model.api.objects import Node, Pod
from berth_model.api.quantity import is_accelerator
from berth_model.api.reasons import RESOLVABLE_BY_PREEMPTION, Cause, Count, Miss, Survey
from berth_model.api.value import fingerprint
from berth_model.dra.supply import NO_SUPPLY
from berth_model.framework.filter import NodeClasses
from berth_model.framework.filtering import PLAN, filters_for, run_filters
from berth_model.framework.index.arrays import np
from berth_model.framework.index.node_index import NodeIndex
from berth_model.ledger import Account
from berth_model.state import State

_MAX_HOLDERS = 10

_Sample = tuple[Account, int]  # With the number of nodes that it speaks for.


class _Devices(NamedTuple):
    family: str
    resources: tuple[str, ...]
    by_claim: bool


_NO_DEVICES = _Devices("", (), False)


class Diagnosis(NamedTuple):
    survey: Survey
    is_sampled: bool  # Or else every node was asked.


def diagnose(state: State, index: NodeIndex, pod: Pod) -> Diagnosis:
    """As `survey`, but nodes that must answer alike are asked once."""
    index.refresh()
    classes = []
    for each in filters_for(state, pod):
        if (found := each.node_classes(state, pod, index)) is None:
            return Diagnosis(survey(state, pod), False)
        classes.append(found)
    if (wanted := _wanted_devices(pod)) != _NO_DEVICES:
        has_some = _device_test(state, wanted)
        of_all = (has_some(it.node) for it in index.accounts)
        mask = index.node_mask(fingerprint(wanted), lambda: np.fromiter(of_all, np.bool_), has_some)
        classes.append(NodeClasses([mask.astype(np.int64)]))
    return Diagnosis(_survey(state, pod, _samples(state, index, classes) if index.accounts else ()), True)


def survey(state: State, pod: Pod) -> Survey:
    """A node that fits counts as changed: callers survey after finding none."""
    return _survey(state, pod, ((account, 1) for _, account in sorted(state.ledger.nodes.items())))


def _wanted_devices(pod: Pod) -> _Devices:
    shape = pod.shape
    resources = tuple(filter(is_accelerator, shape.resources))
    return _Devices(shape.devices.family if shape.devices else "", resources, bool(pod.resource_claims))


def _device_test(state: State, wanted: _Devices) -> Callable[[Node], bool]:
    """Whether a node has such devices at all. One that has none is no near miss, whichever filter refused it."""

    def has_some(node: Node) -> bool:
        account = state.ledger.nodes[node.name]
        return (
            node.has_family(wanted.family)
            or wanted.family in node.problems
            or any(account.allocatable.get(name) for name in wanted.resources)
            or (wanted.by_claim and account.supply != NO_SUPPLY)
        )

    return has_some


def _samples(state: State, index: NodeIndex, classes: list[NodeClasses]) -> list[_Sample]:
    """Of each class its nearest miss, which speaks for the rest, and its first node, which wins ties."""
    rows = np.arange(len(index.accounts))
    # A node with nominees is a class of its own.
    traits = [np.where(index.labels.mask_of(frozenset(state.nominations.by_node)), rows, -1)]
    traits += (column for each in classes for column in each.columns)
    order = np.lexsort([*(-each.nearness for each in classes if each.nearness is not None), *traits])
    in_order = np.array(traits)[:, order]
    starts = np.flatnonzero(np.append(True, (in_order[:, 1:] != in_order[:, :-1]).any(axis=0)))
    counts = dict.fromkeys(np.minimum.reduceat(order, starts).tolist(), 0)
    counts.update(zip(order[starts].tolist(), np.diff(starts, append=len(order)).tolist(), strict=True))
    return [(index.accounts[row], count) for row, count in sorted(counts.items())]


def _survey(state: State, pod: Pod, samples: Iterable[_Sample]) -> Survey:
    counts: Counter[tuple[Cause, str]] = Counter()
    best: tuple[tuple[bool, tuple[int, int]], str, Miss] | None = None
    devices_found, has_devices = 0, _device_test(state, _wanted_devices(pod))
    for account, nodes in samples:
        answer = run_filters(PLAN, state, pod, account)
        miss = answer if isinstance(answer, Miss) else Miss(Cause.CHANGED)
        counts[miss.cause, miss.resource] += nodes
        if miss.cause in RESOLVABLE_BY_PREEMPTION:
            devices_found += nodes * miss.devices_found
        nearness = has_devices(account.node), miss.nearness()
        if best is None or nearness > best[0]:
            best = (nearness, account.node.name, miss)
    if best is None:
        return Survey()
    _, name, nearest = best
    is_resolvable = nearest.cause in RESOLVABLE_BY_PREEMPTION
    holders = state.ledger.nodes[name].holders(nearest.device) if is_resolvable else []
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return Survey(
        counts=tuple(Count(cause, nodes, resource) for (cause, resource), nodes in ranked),
        nearest_node=name,
        nearest=nearest,
        holders=tuple(
            f"{holder.key} (device unknown, so assumed)" if holder.assumed else holder.key
            for holder in holders[:_MAX_HOLDERS]
        ),
        devices_found=devices_found,
    )
