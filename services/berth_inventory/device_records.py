"""How far to trust a record of devices that Berth did not write. Whoever owns a pod can edit its annotations."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from berth_model.api.devices import DeviceRequest, Grant, Stage
from berth_model.api.objects import Pod
from berth_model.devices.id_reuse import add_spares
from berth_model.framework.registry import Registry
from berth_model.ledger import Account
from berth_model.text import quoted


class TrustedGrants(NamedTuple):
    grants: tuple[Grant, ...] = ()
    doubt: str = ""
    assumed: bool = False


def read_record(pod: Pod, account: Account | None, registry: Registry) -> TrustedGrants:
    """Never less than the pod asks for. If the record does not answer the request, on every device."""
    recorded = pod.status.grants
    requests = (pod.shape.devices, *pod.other_devices) if pod.shape.devices else ()
    if not (requests and account):
        return TrustedGrants(recorded, "its node is unknown" if recorded else "")
    worst_cases = [registry.families[request.family].assume_worst(request, account) for request in requests]
    possible = {grant.device for worst in worst_cases for grant in worst}
    unknown = [grant for grant in recorded if grant.device not in possible]
    grants: list[Grant] = []
    doubts = []
    for request, worst in zip(requests, worst_cases, strict=True):
        devices = {grant.device for grant in worst}
        own = [grant for grant in recorded if grant.device in devices]
        if unknown and all(worst_cases):
            verified: list[Grant] | str = f"the node has no device {quoted(unknown[0].device)}"
        else:
            verified = _verify(request, own, worst, account) if worst else []
        if isinstance(verified, str) and request.nominal:
            verified = []
        elif isinstance(verified, str):
            doubts.append(verified)
            verified = [_covering(grant, own, account) for grant in worst]
        grants += verified
    if all(worst_cases) or not unknown:
        return TrustedGrants(tuple(grants), doubts[0] if doubts else "", bool(doubts))
    return TrustedGrants(
        (*grants, *unknown), (*doubts, "its node registers no such devices")[0], bool(doubts)
    )


def _verify(
    request: DeviceRequest, recorded: Sequence[Grant], worst: Sequence[Grant], account: Account
) -> list[Grant] | str:
    """A string says why not."""
    entries: dict[int, list[Grant]] = {}
    for grant in recorded:
        entries.setdefault(grant.container, []).append(grant)
    if not entries:
        return "it has no readable record of them"
    if len(entries) != len(request.asks):
        return "its record does not have one entry for each container that asks for devices"
    # A plugin gives the entries to the containers that ask, in order, whatever their positions say.
    in_place = list(entries) == [ask.container for ask in request.asks]
    asked = {(grant.container, grant.device): grant for grant in worst}
    verified = []
    for ask, entry in zip(request.asks, entries.values(), strict=True):
        if len(entry) < ask.count:
            return "its record names fewer devices than it asks for"
        for grant in entry:
            # The size of a carved instance is fixed in the hardware.
            least = grant if grant.placement else asked[ask.container, grant.device]
            raised = _covering(grant, (least,), account)
            verified.append(raised if in_place else replace(raised, stage=Stage.APP))
    cards = [device for device in account.node.devices if device.family == request.family]
    return add_spares(request, verified, cards)


def _covering(grant: Grant, others: Sequence[Grant], account: Account) -> Grant:
    """Raised to the largest of the others on its device. A plugin reads a limit of 0 MiB as no limit."""
    device = next(each for each in account.node.devices if each.id == grant.device)
    on_device = [grant, *(each for each in others if each.device == grant.device)]
    return replace(
        grant,
        memory_mib=max(each.memory_mib or device.largest_share_mib for each in on_device),
        cores=max(each.cores for each in on_device),
        exclusive=any(each.exclusive for each in on_device),
    )
