"""`berth console`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from berth_cli import options
from berth_model.errors import BadInput, Unreachable


def console(
    listen: Annotated[
        str,
        typer.Option(
            metavar="[HOST:]PORT",
            help="Where to serve. A port alone is on loopback. Port 0 takes a free one.",
        ),
    ] = "8480",
    token_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="The token that viewers must enter; needed beyond loopback. Or set `BERTH_CONSOLE_TOKEN`.",
        ),
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A name that browsers may use.")
    ] = None,
    kubernetes_tokens: Annotated[
        bool,
        typer.Option(
            "--kubernetes-tokens",
            help="Also take Kubernetes tokens, and show each the namespaces whose pods it may list.",
        ),
    ] = False,
    kubeconfig: Annotated[
        Path | None,
        typer.Option(
            envvar="BERTH_KUBECONFIG",
            metavar="FILE",
            help="For reviewing those tokens. Default: the pod's own account.",
        ),
    ] = None,
    state_dir: options.StateDir = None,
    database_url: options.DatabaseUrl = None,
    nats_url: options.NatsUrl = None,
) -> None:
    """Serve a read-only web page of the cluster, now or in the past."""
    import asyncio
    import contextlib

    from berth_cli.connect.installation import find_endpoints
    from berth_cli.serve.console import new_cache
    from berth_cli.serve.services import until_signal
    from berth_cli.serve.telemetry import parse_address
    from berth_console.guard import Guard
    from berth_console.server import serving
    from berth_console.tenants import Tenants
    from berth_kube.client import connect
    from berth_kube.reviews import Reviewer
    from berth_log.postgres.database import open_database
    from berth_log.postgres.schema import check_schema
    from berth_runtime.telemetry.logs import start_logging

    host, port = parse_address("--listen", listen)
    host = host.strip("[]")
    token, names = _read_token(token_file), allow_host or ()
    plain_guard = None if kubernetes_tokens else Guard(host, token, names)
    url = database_url or find_endpoints(state_dir).database_url

    async def serve() -> None:
        async with open_database(url, read_only=True) as database, contextlib.AsyncExitStack() as stack:
            # The page says when the database is away, but a wrong password would never mend by itself.
            with contextlib.suppress(Unreachable):
                await check_schema(database)
            cache = new_cache(database, url)
            if (guard := plain_guard) is None:
                reviewer = Reviewer(await stack.enter_async_context(connect(kubeconfig)))
                guard = Guard(host, token, names, Tenants(reviewer, cache).scope_of)
            async with serving(cache, guard, host, port) as page:
                print(f"The console is at {page}", flush=True)
                await cache.follow()

    start_logging("console", False)
    asyncio.run(until_signal(serve()))


def _read_token(path: Path | None) -> str | None:
    from berth_runtime.config.encoding import decode_text

    if path is None:
        return os.environ.get("BERTH_CONSOLE_TOKEN", "").strip() or None
    try:
        with path.open("rb") as file:
            saved = file.read(10_000)
    except OSError as error:
        raise BadInput(f"--token-file {path}: {error.strerror}") from None
    return decode_text(saved).strip()
