"""The commands that ask an installation something."""

from collections.abc import Callable

from berth_cli import check, console, events, export, get, history, replay, shadow, status, usage, why

COMMANDS: tuple[Callable[..., None], ...] = (
    status.status,
    console.console,
    get.get,
    why.why,
    check.check,
    events.events,
    history.history,
    usage.usage,
    export.export,
    replay.replay,
    shadow.shadow,
)
