"""The commands that ask an installation something."""

from collections.abc import Callable

from berth_cli import check, events, get, replay, shadow, status, why

COMMANDS: tuple[Callable[..., None], ...] = (
    status.status,
    get.get,
    why.why,
    check.check,
    events.events,
    replay.replay,
    shadow.shadow,
)
