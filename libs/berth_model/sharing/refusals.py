"""Why a group cannot be placed, whatever the nodes say. Shared by the deciders and `berth why`."""

from msgspec.structs import replace

from berth_model.quantity import PODS, Resources
from berth_model.reasons import Limit, LimitKind, Reason, Refusal
from berth_model.sharing.book import Sharing
from berth_model.sharing.groups import Group
from berth_model.sharing.holds import Hold
from berth_model.sharing.limits import ceiling, check_limits
from berth_model.sharing.wording import describe_limit
from berth_model.text import plural

_MAX_HOLDERS = 10


def check_group(sharing: Sharing, group: Group) -> Refusal | None:
    if group.terms.problem:
        return group.terms.problem
    why = sharing.tree.refuses_work(group.terms.queue)
    return Refusal(Reason.BAD_QUEUE, why) if why else None


def too_few_pods(group: Group) -> Refusal:
    lack = group.standing_tally.plus(group.pending_tally).lack() or "incomplete subgroups"
    return Refusal(
        Reason.TOO_FEW_PODS, f"Gang {group.title} has only {lack} that must start together.", about="pods"
    )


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


def check_need(sharing: Sharing, group: Group, need: Resources) -> Refusal | None:
    limit = check_limits(sharing, group.terms.queue, group.namespace, need)
    return refuse_for(sharing, group, limit) if limit else None


def refuse_for(sharing: Sharing, group: Group, limit: Limit) -> Refusal:
    limit = replace(limit, holders=_holders(sharing, group, limit))
    return Refusal(
        Reason.LIMIT, describe_limit(limit), limit=limit, about=f"{limit.kind} {limit.owner} {limit.resource}"
    )


def _holders(sharing: Sharing, group: Group, limit: Limit) -> tuple[str, ...]:
    """The groups that use most of it."""
    amounts = []
    for key, allocations in sharing.charged.items():
        sample = allocations[min(allocations)]
        if limit.kind is LimitKind.QUOTA:
            counts = sample.namespace == group.namespace
        else:
            counts = limit.owner in sharing.tree.paths.get(sample.queue, ())
        if counts and (amount := sharing.used_by_group.get(key, {}).get(limit.resource)):
            amounts.append((-amount, sharing.groups[key].title if key in sharing.groups else sample.key))
    return tuple(title for _, title in sorted(amounts)[:_MAX_HOLDERS])
