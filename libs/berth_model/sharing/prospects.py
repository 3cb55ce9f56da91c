"""Quick tests of whether a group outranks anybody. They spare most refusals the search for victims."""

from berth_model.quantity import Resources
from berth_model.sharing.book import Sharing
from berth_model.sharing.groups import Group
from berth_model.sharing.rights import may_claim
from berth_model.sharing.shares import Shares


def could_outrank(sharing: Sharing, shares: Shares, queue: str, priority: int, need: Resources) -> bool:
    return _has_lower_priority(sharing, queue, priority) or (
        _has_borrower(shares, queue) and shares.is_owed(queue, need)
    )


def could_claim(sharing: Sharing, shares: Shares, offer: str, group: Group, need: Resources) -> bool:
    may_have_lent_room = offer in sharing.holds.by_offer
    return may_claim(group) and (
        may_have_lent_room or could_outrank(sharing, shares, group.terms.queue, group.terms.priority, need)
    )


def _has_lower_priority(sharing: Sharing, queue: str, priority: int) -> bool:
    return any(other < priority for other in sharing.by_priority.get(queue, ()))


def _has_borrower(shares: Shares, queue: str) -> bool:
    return any(other != queue for other in shares.borrowers[:2])
