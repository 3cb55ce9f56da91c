"""Accelerators: whether the node's device plugin can serve the pod, and which devices the pod gets."""

from collections.abc import Hashable
from functools import partial

from msgspec.structs import replace

from berth_model.api.config import Config
from berth_model.api.devices import DeviceRequest
from berth_model.api.objects import Node, Pod
from berth_model.api.reasons import Cause, Miss
from berth_model.api.value import fingerprint
from berth_model.devices.family import Family
from berth_model.devices.numa_affinity import choose_near
from berth_model.framework.filter import PLAN, Filter, NodeClasses, Picks, Reads
from berth_model.framework.index.arrays import Column, Mask, np
from berth_model.framework.index.node_index import NodeIndex
from berth_model.framework.layouts import shape_in_job
from berth_model.ledger import Account
from berth_model.state import State

_UNREGISTERED = Miss(Cause.BAD_REGISTRATION, detail="its pods share cards that it no longer registers")


class _ForDevices(Filter):
    reads = Reads.NODE_AND_ITS_PODS

    def applies(self, state: State, pod: Pod) -> bool:
        return pod.shape.devices is not None

    def node_classes(self, state: State, pod: Pod, index: NodeIndex) -> NodeClasses | None:
        request = _request(pod)
        if request.apart or not _goes_by_make(state, request):
            return None
        uses = index.labels.of_accounts("use of devices", _use_of_devices, index.all_rows)
        return NodeClasses([_makes(index), uses])


class DevicePluginFilter(_ForDevices):
    def filter(self, state: State, pod: Pod, account: Account, picks: Picks) -> Miss | None:
        request = _request(pod)
        if problem := account.node.problems.get(request.family):
            return Miss(Cause.BAD_REGISTRATION, detail=problem)
        for family in request.beside:
            if account.node.has_family(family) or family in account.node.problems:
                detail = f"it shares its {family} devices, and a pod may have only one kind of shared device"
                return Miss(Cause.DEVICE_EXCLUDED, detail=detail)
        if not account.node.has_family(request.family):
            if not request.count_only:
                return Miss(Cause.NO_DEVICES)
            # Such shares betray a sharing plugin, whose count is one of slots and not of whole cards.
            return _UNREGISTERED if account.has_stray_shares else None
        return Miss(Cause.PLUGIN_STALLED, detail=account.stall) if account.stall else None

    def signature(self, state: State, pod: Pod) -> None:
        return None


class DevicesFilter(_ForDevices):
    """On a node that registers none, the pod's count is an ordinary resource."""

    def filter(self, state: State, pod: Pod, account: Account, picks: Picks) -> Miss | None:
        shape = shape_in_job(state, pod)
        assert shape.devices
        if not account.node.has_family(shape.devices.family):
            return Miss(Cause.CHANGED) if picks.grants else None
        family = state.families[shape.devices.family]
        if picks.stage is not PLAN:
            return family.recheck(shape.devices, picks.grants, account)
        choice = choose_near(family, shape, picks.numa, account, state.config)
        if isinstance(choice, Miss):
            return choice
        picks.grants = choice
        return None

    def signature(self, state: State, pod: Pod) -> Hashable:
        """The pod's job can have a say in which devices it may get."""
        shape = shape_in_job(state, pod)
        return None if shape is pod.shape else shape.devices

    def mask(self, state: State, pod: Pod, index: NodeIndex, rows: Mask) -> Mask:
        return rows & index.could_serve(_request(pod))

    def mask_if_empty(self, state: State, pod: Pod, index: NodeIndex, rows: Mask) -> Mask:
        request = _request(pod)
        if not _goes_by_make(state, request):
            return rows
        # The mask keeps this configuration alive, so no other can get its id.
        could_grant = partial(_could_grant, state.families[request.family], state.config, request)

        def of_all() -> Mask:
            makes = _makes(index)
            samples = np.unique(makes, return_index=True)[1]
            return np.isin(makes, makes[[row for row in samples if could_grant(index.accounts[row].node)]])

        return rows & index.node_mask(fingerprint((request, id(state.config))), of_all, could_grant)


def _request(pod: Pod) -> DeviceRequest:
    assert pod.shape.devices
    return pod.shape.devices


def _goes_by_make(state: State, request: DeviceRequest) -> bool:
    return state.families[request.family].devices_are_alike and all(it.by != "id" for it in request.filters)


def _could_grant(family: Family, config: Config, request: DeviceRequest, node: Node) -> bool:
    if not node.has_family(request.family):
        return request.count_only
    return not isinstance(family.choose(request, Account(node), config), Miss)


def _makes(index: NodeIndex) -> Column:
    return index.labels.of_nodes("make of devices", _make_of_devices)


# These are compared and never ordered in the result, so it does not matter that hashes differ between processes.


def _make_of_devices(node: Node) -> int:
    devices = tuple(replace(device, id="") for device in node.devices)
    return hash((devices, frozenset(node.problems), frozenset(node.allocatable)))


def _use_of_devices(account: Account) -> int:
    devices = account.node.devices
    special = frozenset(
        (position, grant.unsized, grant.placement)
        for allocation in account.allocations.values()
        for grant in allocation.grants
        for position, device in enumerate(devices)
        if device.id == grant.device and (grant.unsized or device.profiles)
    )
    uses = tuple(account.use(device.id) for device in devices)
    return hash((uses, special, bool(account.stall), account.has_stray_shares))
