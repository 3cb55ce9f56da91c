"""Quick tests of whether a group outranks anybody. They spare most refusals the search for victims."""

from berth_model.sharing.book import Sharing
from berth_model.sharing.groups import Group
from berth_model.sharing.rights import may_claim
from berth_model.sharing.shares import Shares


def could_outrank(sharing: Sharing, shares: Shares, queue: str, priority: int) -> bool:
    lowest = sharing.lowest_priority(queue)
    return (lowest is not None and lowest < priority) or shares.has_borrower(besides=queue)


def could_claim(sharing: Sharing, shares: Shares, offer: str, group: Group) -> bool:
    """A group with a reservation may have lent its room."""
    terms = group.terms
    return may_claim(group) and (
        offer in sharing.holds.by_offer or could_outrank(sharing, shares, terms.queue, terms.priority)
    )
