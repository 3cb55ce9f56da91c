"""`berth events`."""

from typing import TYPE_CHECKING, Annotated

import typer

from berth_cli import options

if TYPE_CHECKING:
    from berth_log.database import Database
    from berth_query.timeline import Entry

_FOLLOW_SECONDS = 0.2


def events(
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing new events.")] = False,
    after: Annotated[int, typer.Option(min=0, max=2**62, help="Start after this position.")] = 0,
    types: Annotated[
        list[str] | None, typer.Option("--type", help="Only this type. May be repeated.")
    ] = None,
    state_dir: options.StateDir = None,
    database_url: options.DatabaseUrl = None,
    nats_url: options.NatsUrl = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Print the log. As JSON it is an array, or with --follow one object on each line."""
    import asyncio

    from berth_cli.installation import ask
    from berth_log.store import read_head
    from berth_model.errors import BadInput
    from berth_model.events import EVENT_TYPES
    from berth_model.text import advise, quoted
    from berth_query.timeline import PAGE, read_entries

    for name in types or ():
        if name not in EVENT_TYPES:
            raise BadInput(f"--type: {quoted(name)} is unknown; {advise(name, sorted(EVENT_TYPES))}")
    as_json = output is options.Format.JSON
    as_array = as_json and not follow

    async def print_log(database: "Database") -> None:
        position, opening = after, "[\n"
        while True:
            head, _ = await read_head(database)
            while position < head:
                entries = await read_entries(database, position, head, types or [])
                position = entries[-1].position if len(entries) == PAGE else head
                lines = [_line(entry, as_json) for entry in entries]
                if lines and as_array:
                    print(opening + ",\n".join(lines), end="")
                    opening = ",\n"
                elif lines:
                    print("\n".join(lines), flush=True)
            if not follow:
                break
            await asyncio.sleep(_FOLLOW_SECONDS)
        if as_array:
            print("[]" if opening == "[\n" else "\n]")

    ask(state_dir, database_url, print_log)


def _line(entry: "Entry", as_json: bool) -> str:
    import msgspec

    from berth_model.text import printable

    if as_json:
        return msgspec.json.encode(entry).decode()
    fields = printable(bytes(entry.event).decode().partition(",")[2].removesuffix("}"), 400)
    time = entry.time.astimezone().isoformat(" ", "milliseconds")
    return f"{entry.position:>7}  {time}  {entry.writer:<13}  {entry.type:<20}  {fields}".rstrip()
