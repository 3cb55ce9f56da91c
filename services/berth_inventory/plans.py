"""Rechecks a plan against the ledger as it is now, and commits it whole or not at all."""

from berth_model import events as e
from berth_model.fit import recheck
from berth_model.objects import allocation_for
from berth_model.state import Offer, State
from berth_model.wording import describe_miss


def judge(state: State, offer: Offer) -> list[e.Event]:
    def rejected(why: str) -> list[e.Event]:
        return [e.PlanRejected(offer.group, why)]

    if sorted(seat.pod for seat in offer.seats) != sorted(offer.pods):
        return rejected("the plan does not seat exactly the pods that were offered")
    commits: list[e.Event] = []
    with state.ledger.trial():
        for seat in offer.seats:
            pod = state.pods.get(seat.pod)
            if pod is None or pod.obstacle or not state.is_pending(pod):
                return rejected(f"pod {pod.key if pod else seat.pod} no longer wants a node")
            if miss := recheck(state, pod, seat):
                return rejected(describe_miss(seat.node, miss))
            allocation = allocation_for(pod, seat, state.attempt(pod))
            state.ledger.put(allocation)
            commits.append(e.AllocationCommitted(offer.group, allocation))
    return commits
