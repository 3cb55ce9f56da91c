"""Quick tests of whether a group outranks anybody. They spare most refusals the search for victims."""

from berth_model.quantity import Resources
from berth_model.sharing.book import Sharing
from berth_model.sharing.groups import Group
from berth_model.sharing.rights import may_claim
from berth_model.sharing.shares import Shares


def could_outrank(sharing: Sharing, shares: Shares, queue: str, priority: int) -> bool:
    return _has_lower_priority(sharing, queue, priority) or _has_borrower(shares, queue)


def could_claim(sharing: Sharing, shares: Shares, offer: str, group: Group, need: Resources) -> bool:
    queue = group.terms.queue
    return may_claim(group) and (
        offer in sharing.holds.by_offer  # It may have lent its room.
        or _has_lower_priority(sharing, queue, group.terms.priority)
        or (_has_borrower(shares, queue) and shares.is_owed(queue, need))
    )


def _has_lower_priority(sharing: Sharing, queue: str, priority: int) -> bool:
    return any(other < priority for other in sharing.by_priority.get(queue, ()))


def _has_borrower(shares: Shares, queue: str) -> bool:
    return any(other != queue for other in shares.borrowers[:2])
