"""Requests of one sort that hang must leave connections for all other sorts."""

from berth_binder.api.retry import Slots
from berth_binder.context import MAX_CONNECTIONS
from berth_binder.evict.restarts import MAX_DELETIONS_AT_ONCE
from tests.faultsim.calm import Calm


def test_every_slot_has_a_connection(monkeypatch):
    create, sizes = Slots.__init__, [MAX_DELETIONS_AT_ONCE]

    def create_and_count(slots, retries, at_once):
        create(slots, retries, at_once)
        sizes.append(at_once + slots.for_retries._value)

    async def script(it):
        await it.node("n")
        await it.pod("p")
        await it.until(lambda: it.runs("p"))

    monkeypatch.setattr(Slots, "__init__", create_and_count)
    Calm().play(script)
    assert MAX_CONNECTIONS / 2 < sum(sizes) < MAX_CONNECTIONS
