"""Seats many equal pods with one ranking of the nodes, where ranking again for each would find nothing new."""

from collections.abc import Sequence

from msgspec.structs import replace

from berth_model.objects import Pod, Seat
from berth_placement.arrays import Column
from berth_placement.gang_search import Failure
from berth_placement.seater import Seater


def can_fill(seater: Seater, pod: Pod, room: Column) -> bool:
    """One such pod must change nothing on other nodes, and leave its own either full or still the best."""
    shape = pod.shape
    packs = (shape.node_policy or seater.state.config.node_scheduler_policy) == "binpack"
    return not (shape.peers or shape.claims) and ((packs and not pod.npu_count) or bool(room.max() <= 1))


def fill(seater: Seater, pods: Sequence[Pod], room: Column) -> list[Seat] | Failure:
    """`room` bounds the pods for each node. On success the seats are charged in the enclosing trial."""
    seats: list[Seat] = []
    limit = None
    with seater.state.ledger.trial() as trial:
        # Only nodes that the ranking has passed are charged, so it stays valid.
        for first in seater.seats(pods[0]):
            for nth in range(room[seater.columns.rows[first.node]]):
                pod = pods[len(seats)]
                seat = seater.on_node(pod, first.node) if nth else seater.allow(replace(first, pod=pod.uid))
                if not isinstance(seat, Seat):
                    limit = limit or seat
                    break
                seater.take(seat)
                seats.append(seat)
                if len(seats) == len(pods):
                    trial.keep()
                    return seats
    return Failure(pods[len(seats)], seats, len(pods), limit)
