"""`berth export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from berth_cli import options

if TYPE_CHECKING:
    from berth_log.database import Database


def export(
    file: Annotated[
        Path, typer.Argument(help="The bundle to write, such as log.jsonl.gz. It must not exist.")
    ],
    hash_names: Annotated[
        bool, typer.Option("--hash-names", help="Hide names, label values and messages.")
    ] = False,
    state_dir: options.StateDir = None,
    database_url: options.DatabaseUrl = None,
    nats_url: options.NatsUrl = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Write the log as a bundle that `berth replay --bundle` verifies with no server."""
    from berth_cli.installation import ask
    from berth_cli.printing import print_json
    from berth_model.text import plural, printable

    events, different = ask(state_dir, database_url, lambda database: _export(database, file, hash_names))
    if output is options.Format.JSON:
        print_json(
            {
                "file": printable(str(file)),
                "events": events,
                "names_hashed": hash_names,
                "different": different,
            }
        )
        return
    print(f"Wrote {plural(events, 'event')} to {printable(str(file))}.")
    if different:
        print(
            f"Replay will not verify {plural(different, 'decision')} in it. "
            "If `berth replay` verifies the installation, the hashing has changed them."
        )


async def _export(database: "Database", file: Path, hash_names: bool) -> tuple[int, int]:
    import secrets

    from berth_devices import FAMILIES
    from berth_log.bundle import Heading, write_bundle
    from berth_log.store import read_head, read_log
    from berth_query.pseudonyms import Pseudonyms
    from berth_simulator.masking import Masking

    head, _ = await read_head(database)
    if not hash_names:
        await write_bundle(file, Heading(head, hash_names), read_log(database, head))
        return head, 0
    pseudonyms = Pseudonyms(secrets.token_bytes(32))
    async for batch in read_log(database, head):
        for event in batch.events:
            pseudonyms.note(event)
    masking = Masking(FAMILIES, pseudonyms)
    await write_bundle(
        file, Heading(head, hash_names), (masking.mask(it) async for it in read_log(database, head))
    )
    return head, masking.different
