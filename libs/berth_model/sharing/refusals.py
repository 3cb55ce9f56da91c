"""Why a group cannot be placed, whatever the nodes say. Shared by the deciders and `berth why`."""

import heapq

from msgspec.structs import replace

from berth_model.quantity import PODS, Resources
from berth_model.reasons import Limit, LimitKind, Reason, Refusal
from berth_model.sharing.book import Sharing
from berth_model.sharing.groups import Group
from berth_model.sharing.holds import Hold
from berth_model.sharing.limits import ceiling
from berth_model.sharing.wording import describe_limit
from berth_model.text import plural

_MAX_HOLDERS = 10


def check_group(sharing: Sharing, group: Group) -> Refusal | None:
    if refusal := group.terms.problem or sharing.set_aside.refusal(group.key):
        return refusal
    why = sharing.tree.refuses_work(group.terms.queue)
    return Refusal(Reason.BAD_QUEUE, why) if why else None


def too_few_pods(group: Group) -> Refusal:
    lack = group.standing_tally.plus(group.pending_tally).lack() or "incomplete subgroups"
    return Refusal(
        Reason.TOO_FEW_PODS, f"Gang {group.title} has only {lack} that must start together.", about="pods"
    )


def behind_head(queue: str, head: Group) -> Refusal:
    message = f"Queue {queue} is first in, first out, and {head.title} is ahead."
    return Refusal(Reason.BEHIND, message, about="fifo")


def held(hold: Hold) -> Refusal:
    if hold.terms.is_reservation:
        message = (
            f"Room for {plural(len(hold.pods), 'pod')} is reserved; it starts once the work there has ended."
        )
        return Refusal(Reason.RESERVED, message, about="reservation")
    evicted = f", {len(hold.victims)} of them evicted for it" if hold.victims else ""
    return Refusal(
        Reason.AWAITS_VICTIMS, f"Its room is held, and pods are leaving it{evicted}.", about="claim"
    )


def check_size(sharing: Sharing, group: Group, need: Resources) -> Refusal | None:
    """Whether it would fit its queue and the cluster if nothing else ran."""
    for resource, wanted in need.items():
        top = ceiling(sharing, group.terms.queue, resource) if resource != PODS else None
        if top and wanted > top[2]:
            limit = Limit(top[0], top[1], resource, wanted, 0, max(0, top[2]))
            reason = Reason.NEVER_FITS if limit.kind is LimitKind.CLUSTER else Reason.LIMIT
            return Refusal(
                reason, f"It can never fit as things are. {describe_limit(limit)}", limit=limit, about="size"
            )
    return None


def about_limit(limit: Limit) -> str:
    return f"{limit.kind} {limit.owner} {limit.resource}"


class LimitRefusals:
    """For one decision. Who holds most of a limit is found once, however many are refused for it."""

    def __init__(self, sharing: Sharing) -> None:
        self._sharing = sharing
        self._holders: dict[str, tuple[str, ...]] = {}
        self.weighed = 0  # Charges that it has looked at.

    def of(self, limit: Limit) -> Refusal:
        if (about := about_limit(limit)) not in self._holders:
            self._holders[about] = self._find_holders(limit)
        limit = replace(limit, holders=self._holders[about])
        return Refusal(Reason.LIMIT, describe_limit(limit), limit=limit, about=about)

    def _find_holders(self, limit: Limit) -> tuple[str, ...]:
        sharing, used = self._sharing, self._sharing.used_by_group
        namespace = limit.owner.partition("/")[0] if limit.kind is LimitKind.QUOTA else None
        if namespace:
            queues = [queue for queue, name in sharing.usage.of_namespace if name == namespace]
        else:
            queues = list(sharing.tree.below[limit.owner])
        keys: set[str] = set()
        for queue in queues:
            charges = sharing.charged_in.get(queue, {}).values()
            self.weighed += len(charges)
            keys.update(it.group for it in charges if namespace in (None, it.namespace))
        amounts = [
            (-amount, sharing.groups[key].title if key in sharing.groups else _first_pod(sharing, key))
            for key in keys
            if (amount := used.get(key, {}).get(limit.resource))
        ]
        return tuple(title for _, title in heapq.nsmallest(_MAX_HOLDERS, amounts))


def _first_pod(sharing: Sharing, group: str) -> str:
    charges = sharing.charged[group]
    return charges[min(charges)].key
