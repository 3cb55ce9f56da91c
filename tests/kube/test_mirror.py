import asyncio
from itertools import count

import msgspec
import pytest

from berth_kube.mirror import Mirror
from tests.e2e.harness import eventually
from tests.kube.mock import event, page, refusal, stream, thing
from tests.kube.test_watch import Thing, create, label


def mirror_of(api, path):
    return Mirror(api, path, msgspec.json.Decoder(Thing).decode, label)


def names(mirror):
    return [label(it) for it in mirror.listing()[0].items]


async def test_a_mirror_catches_up_with_the_real_server(api, config_maps):
    mirror = mirror_of(api, config_maps)
    await create(api, config_maps, "a")
    assert await mirror.catch_up()
    await create(api, config_maps, "b")
    await api.delete(f"{config_maps}/a")
    ticks = count()

    async def catches_up_while_it_changes():
        catching_up = asyncio.create_task(mirror.catch_up())
        while not catching_up.done():
            await api.patch(f"{config_maps}/b", {"data": {"tick": str(next(ticks))}})
        return catching_up.result()

    await eventually(catches_up_while_it_changes)
    assert names(mirror) == ["b"]


ADDED_B = event("ADDED", thing("b", "11"))
CASES = {
    "nothing has changed": ([page(version="10")], True, ["a"]),
    "a change reaches the version": ([page(version="11"), stream(ADDED_B, then="hang")], True, ["a", "b"]),
    "a bookmark does": (
        [page(version="12"), stream(event("BOOKMARK", thing("", "13")), then="hang")],
        True,
        ["a"],
    ),
    "the watch ends before it": ([page(version="12"), stream(ADDED_B)], False, ["a", "b"]),
    "the watch breaks": ([page(version="12"), stream(ADDED_B[:9], then="drop")], False, ["a"]),
    "the server is too busy for a watch": ([page(version="12"), refusal(429)], False, ["a"]),
    "the server is shutting down": ([refusal(503)], False, ["a"]),
    "the changes have expired": ([page(version="12"), refusal(410)], False, None),
    "the cluster was restored": ([page(version="9")], False, None),
    "versions are not numbers": ([page(version="x")], False, None),
}


@pytest.mark.parametrize(("answers", "is_current", "held"), CASES.values(), ids=CASES.keys())
async def test_a_mirror_is_current_only_at_the_servers_version(server, mock_api, answers, is_current, held):
    server.answers = [page(thing("a"), version="10"), *answers]
    mirror = mirror_of(mock_api, "/things")
    assert await mirror.catch_up()
    assert await mirror.catch_up() == is_current
    assert (names(mirror) if mirror.is_listed else None) == held
