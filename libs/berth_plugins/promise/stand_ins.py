"""Stand-ins for a group's `minResources`. A sum does not say how it will be split into pods, so there are guesses."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from berth_model.api.devices import WHOLE, DeviceRequest, Stage
from berth_model.api.objects import Pod, PodStatus, Shape
from berth_model.api.quantity import CPU, PODS, Resources, counts_devices, is_accelerator
from berth_model.api.queues import PLUGINS_DIALECT, PROMISE, Membership
from berth_model.api.selectors import NodeRules, Toleration
from berth_model.devices.family import ADDED_LIMITS, ContainerView, PodView
from berth_model.devices.index import index_of
from berth_model.errors import BadInput
from berth_model.queues.selection import pod_order, select
from berth_model.state import State
from berth_model.state.queues.groups import Group
from berth_model.state.queues.promises import as_requests, asked_by, remainder, vendor_of
from berth_plugins.promise.node_sizes import NodeSizes

MAX_STAND_INS = 4096
# Smaller pieces are not tried once a guess has this many.
MANY_STAND_INS = 512
MAX_HALVINGS = 6
ONE_CPU = 1000

_ANY_NODE = NodeRules(tolerations=(Toleration(operator="Exists"),))


class _Part(NamedTuple):
    """Amounts that are split together, in proportion to one of them."""

    amounts: Resources
    unit: str

    @property
    def total(self) -> int:
        return self.amounts[self.unit]

    @property
    def is_shared(self) -> bool:
        """It counts shares of devices, each of which is taken for one pod."""
        return counts_devices(self.unit) and sum(map(is_accelerator, self.amounts)) > 1

    def portion(self, size: int) -> Resources:
        portion = {name: amount * size // self.total for name, amount in self.amounts.items()}
        return {name: amount for name, amount in portion.items() if amount}


class StandIns:
    """Copies of the pods that exist within the group's minimum, and pieces of what is left."""

    def __init__(self, state: State, group: Group) -> None:
        assert group.spec, "only a PodGroup has minResources"
        self._state, self._group = state, group
        self.existing = _within_minimum(group)
        self.remainder = remainder(group, [pod.uid for pod in self.existing])
        members = group.settings.minimum.members
        declared = group.spec.min_resources.get(PODS) or (members if members > 1 else 0)
        self.pods_to_come = max(0, declared - len(self.existing))  # 0 if the group does not say.
        self._parts = _parts(self.remainder)

    def likely(self, sizes: NodeSizes) -> Iterator[list[Pod]]:
        """The fewest pieces first. CPU and memory are beside the devices, and existing pods' rules hold."""
        together = _with_host(self._parts)
        options = [self._piece_sizes(part, sizes) for part in together]
        for step in range(max(map(len, options), default=0) if all(options) else 0):
            chosen = [each[min(step, len(each) - 1)] for each in options]
            if pods := self._guess(together, chosen, sizes.tolerant, is_loose=False):
                yield pods

    def loosest(self, sizes: NodeSizes) -> list[Pod]:
        """For when no likely guess could ever fit. CPU and memory are apart, and free of a driver's rules."""
        least = [max(_least(part), -(-part.total // MANY_STAND_INS)) for part in self._parts]
        return self._guess(self._parts, least, sizes.tolerant, is_loose=True)

    def samples(self) -> list[Pod]:
        """Room that fits none of these cannot help."""
        pieces = (self._piece(part, _least(part), _ANY_NODE, is_loose=True) for part in self._parts)
        return [*map(_copy, self.existing), *filter(None, pieces)]

    def _piece_sizes(self, part: _Part, sizes: NodeSizes) -> list[int]:
        """In its unit, the largest first."""
        if part.is_shared:
            return [1]
        fitting = (sizes.most_of(name) * part.total // amount for name, amount in part.amounts.items())
        if not (largest := min(part.total, *fitting)):
            return []
        if count := self.pods_to_come:
            # One of them may be a launcher that asks for next to nothing.
            guesses = [-(-part.total // pods) for pods in (count - 1, count) if pods]
        else:
            # A leader is seldom larger than its workers.
            model = self._model_for(part)
            least = self._asked(model).get(part.unit, 0) if model else 0
            least = least or _least(part)
            guesses = [max(least, largest >> halvings) for halvings in range(MAX_HALVINGS)] + [least]
        smaller = {size for size in guesses if size < largest and part.total // size <= MANY_STAND_INS}
        return [largest, *sorted(smaller, reverse=True)]

    def _guess(
        self, parts: Sequence[_Part], sizes: Sequence[int], tolerant: NodeRules, is_loose: bool
    ) -> list[Pod]:
        pods = [_copy(pod) for pod in self.existing]
        for part, size in zip(parts, sizes, strict=True):
            count, rest = divmod(part.total, size)
            for times, each in ((count, size), (rest > 0, rest)):
                if not times:
                    continue
                if times > MAX_STAND_INS or not (piece := self._piece(part, each, tolerant, is_loose)):
                    return []
                pods += [replace(piece, uid=f"{piece.uid}-{len(pods) + at}") for at in range(times)]
        return pods

    def _piece(self, part: _Part, size: int, tolerant: NodeRules, is_loose: bool) -> Pod | None:
        state, group, requests = self._state, self._group, part.portion(size)
        model = None if is_loose and not is_accelerator(part.unit) else self._model_for(part)
        if is_accelerator(part.unit) and not counts_devices(part.unit):
            requests[_count_for(state, part.unit)] = 1
        try:
            devices = _read_devices(state, group.namespace, requests)
        except BadInput:
            return None
        if devices and devices.unsized and 0 < (ask := devices.asks[0]).cores < WHOLE:
            # Only cores were named. That is no reason to hold all of the device's memory.
            devices = replace(devices, asks=(replace(ask, memory_percent=ask.cores),), unsized=())
        if devices and model and (own := model.shape.devices):
            devices = replace(devices, filters=own.filters, count_only=devices.count_only and not own.filters)
        virtual = index_of(state.families, state.config).virtual_resources
        resources = {name: amount for name, amount in sorted(requests.items()) if name not in virtual}
        # A driver's rules say nothing of where executors with devices will go.
        shape = Shape(resources | {PODS: 1}, devices, model.shape.rules if model else tolerant, "binpack")
        name = group.key.partition("/")[2].removesuffix(PLUGINS_DIALECT)
        uid = f"{group.key}{PROMISE}-{size}"
        return Pod(uid, group.namespace, name, shape, priority=group.settings.priority)

    def _model_for(self, part: _Part) -> Pod | None:
        """The existing pod that later ones are taken to resemble."""
        having = (
            pod for pod in self.existing if not is_accelerator(part.unit) or part.unit in self._asked(pod)
        )
        return max(having, key=lambda pod: self._asked(pod).get(part.unit, 0), default=None)

    def _asked(self, pod: Pod) -> Resources:
        return asked_by(self._group, pod.uid)


def _within_minimum(group: Group) -> list[Pod]:
    """The pending pods that must start together, and those further ones that `minResources` have room for."""
    pending = sorted((group.members[uid] for uid in group.pending), key=pod_order)
    chosen = {pod.uid: pod for pod in select(group.placed_count, pending) or pending}
    if group.spec and len(chosen) < len(pending):
        listed, left = as_requests(group.spec), remainder(group, chosen)
        for pod in pending:
            asked = {name: amount for name, amount in pod.shape.resources.items() if name in listed}
            if pod.uid not in chosen and asked and all(asked[name] <= left.get(name, 0) for name in asked):
                chosen[pod.uid] = pod
                left |= {name: left[name] - amount for name, amount in asked.items()}
    return list(chosen.values())


def _copy(pod: Pod) -> Pod:
    return replace(pod, uid=pod.uid + PROMISE, status=PodStatus(), member=Membership(), warnings=())


def _parts(amounts: Resources) -> list[_Part]:
    """One for each kind of device, with its sizes, and the last for all else."""
    parts: list[_Part] = []
    for name in sorted(filter(is_accelerator, amounts), key=lambda name: (not counts_devices(name), name)):
        kin = (it for it in parts if vendor_of(it.unit) == vendor_of(name) and not counts_devices(name))
        if part := next(kin, None):
            part.amounts[name] = amounts[name]
        else:
            parts.append(_Part({name: amounts[name]}, name))
    if host := {name: amount for name, amount in amounts.items() if not is_accelerator(name)}:
        parts.append(_Part(host, CPU if CPU in host else min(host)))
    return parts


def _with_host(parts: Sequence[_Part]) -> list[_Part]:
    if len(parts) < 2 or is_accelerator(parts[-1].unit):
        return list(parts)
    return [parts[0]._replace(amounts=parts[0].amounts | parts[-1].amounts), *parts[1:-1]]


def _least(part: _Part) -> int:
    """The smallest piece that is worth holding."""
    if counts_devices(part.unit):
        return 1
    return min(part.total, ONE_CPU) if part.unit == CPU else max(1, part.total >> MAX_HALVINGS)


def _count_for(state: State, size: str) -> str:
    """The resource by which a pod asks for the devices that have this size."""
    declared = (family.names(state.config.device_config) for family in state.families.values())
    names = next((each for each in declared if size in each.sizes), None)
    if names is None:
        return PODS

    def likeness(count: str) -> tuple[int, int]:
        """A model's count and its sizes start alike."""
        return max(at for at in range(len(count) + 1) if size.startswith(count[:at])), -len(count)

    return names.counts[0] if names.counts else max(names.model_counts, key=likeness, default=PODS)


def _read_devices(state: State, namespace: str, requests: Resources) -> DeviceRequest | None:
    limits = {name: str(amount) for name, amount in requests.items() if is_accelerator(name)}
    with suppress(BadInput):
        return _read(state, namespace, limits, {})
    # A group's sum is of its templates, which the webhook has yet to complete.
    with suppress(BadInput):
        return _read_amended(state, namespace, limits)
    # The mean of valid sizes need not be one.
    return _read_amended(state, namespace, {name: it for name, it in limits.items() if counts_devices(name)})


def _read_amended(state: State, namespace: str, limits: dict[str, str]) -> DeviceRequest | None:
    container, added = ContainerView("", Stage.APP, limits), dict[str, str]()
    view = PodView({}, [container], namespace)
    for family in index_of(state.families, state.config).of_pod(view):
        added |= family.amend(container, view, state.config).limits
    if not added:
        raise BadInput("the webhook would not mend it")
    return _read(state, namespace, limits | added, {ADDED_LIMITS: ",".join(sorted(added.keys() - limits))})


def _read(
    state: State, namespace: str, limits: dict[str, str], annotations: dict[str, str]
) -> DeviceRequest | None:
    view = PodView(annotations, [ContainerView("", Stage.APP, limits)], namespace)
    families = index_of(state.families, state.config).of_pod(view)
    return next(filter(None, (it.read_request(view, state.config) for it in families)), None)
