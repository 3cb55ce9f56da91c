"""`berth up`: the five services in the foreground, with Postgres and NATS unless they are named."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from berth_cli import options
from berth_model.errors import BadInput

if TYPE_CHECKING:
    from berth_servers.supervisor import Supervisor


def up(
    kubeconfig: Annotated[Path, typer.Option(metavar="FILE", help="The cluster to schedule for.")],
    state_dir: options.OwnStateDir = None,
    config: options.ConfigFile = None,
    database_url: options.OwnDatabaseUrl = None,
    nats_url: options.OwnNatsUrl = None,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Only record what Berth would do. Write nothing to the cluster.")
    ] = False,
) -> None:
    """Schedule for a cluster from this machine, until Ctrl-C.

    It runs the five services, and Postgres and NATS unless their URLs are given.

    $ berth up --kubeconfig ~/.kube/config --shadow
    """
    from berth_kube.client import connect
    from berth_runtime.config import read_config
    from berth_servers.state import StateDir, default_up_dir
    from berth_servers.supervisor import supervise

    _refuse_sandbox_urls(database_url, nats_url)
    is_shadow = read_config(config).shadow or shadow
    state = StateDir(state_dir or default_up_dir())

    async def start(supervisor: "Supervisor") -> None:
        async with connect(kubeconfig) as api:
            await api.get("/version")
        await start_berth(
            supervisor,
            kubeconfig,
            config,
            database_url=database_url,
            nats_url=nats_url,
            shadow=shadow,
            echo=True,
        )
        supervisor.report_ready()
        doing, command = ("in shadow mode", "shadow") if is_shadow else ("scheduling", "status")
        print(f"ready: Berth is {doing}; try `berth {command} --state-dir {state.path}`", flush=True)

    supervise(state, "berth up", start)


def _refuse_sandbox_urls(*urls: str | None) -> None:
    """They linger after `berth sandbox env`, and would mix two clusters in one log."""
    from berth_servers.state import StateDir, default_sandbox_dir

    for folder in filter(None, (os.environ.get("BERTH_STATE_DIR"), str(default_sandbox_dir()))):
        state = StateDir(Path(folder))
        if state.owner() != "berth sandbox" or not (endpoints := state.read_run().endpoints):
            continue
        exports = {"BERTH_DATABASE_URL": endpoints.database_url, "BERTH_NATS_URL": endpoints.nats_url}
        for name, url in exports.items():
            if url in urls and os.environ.get(name) == url:
                raise BadInput(
                    f"{name} belongs to the sandbox in {state.path}: "
                    "run `unset BERTH_DATABASE_URL BERTH_NATS_URL BERTH_STATE_DIR` first"
                )


async def start_berth(
    supervisor: "Supervisor",
    kubeconfig: Path,
    config: Path | None,
    *,
    database_url: str | None = None,
    nats_url: str | None = None,
    shadow: bool = False,
    echo: bool = False,
) -> str:
    """Returns the database's URL, when all five services lead and the ledger matches the cluster."""
    from berth_binder.api.cluster import Cluster
    from berth_binder.status.defaults import install_defaults
    from berth_kube.client import ApiError, connect
    from berth_log.nats.bus import check_bus
    from berth_log.nats.url import VARIABLES
    from berth_log.postgres.schema import migrate
    from berth_model.api.batch import BINDER, SERVICES, WATCHER
    from berth_runtime.config import FORCE_SHADOW, read_config
    from berth_runtime.status.health import wait_until_ready
    from berth_servers import programs
    from berth_servers.nats import Nats
    from berth_servers.postgres import Postgres
    from berth_servers.state import Endpoints

    state, configured = supervisor.state, read_config(config)
    if configured.gangs.install_crds and not (shadow or configured.shadow):
        async with connect(kubeconfig) as api:
            try:
                await install_defaults(Cluster(api))
            except ApiError as error:
                print(f"berth: going on without the PodGroup and Queue CRDs: {error}", file=sys.stderr)
    supervisor.report_step("Starting Postgres and NATS")
    if nats_url is None:
        nats = Nats(await programs.fetch_nats(), state.servers / "nats", state.logs)
        await supervisor.add(nats)
        nats_url = nats.url
    await check_bus(nats_url)  # The services would get by without it, slowly, and hide a wrong URL.
    if database_url is None:
        postgres = Postgres(await programs.fetch_postgres(), state.servers / "postgres", state.logs)
        await supervisor.add(postgres)
        database_url = postgres.url
    await migrate(database_url)
    supervisor.report_endpoints(Endpoints(database_url, nats_url, Path.cwd() / kubeconfig))

    supervisor.report_step("Starting Berth's five services")
    for service in SERVICES:
        settings = {"BERTH_DATABASE_URL": database_url, "BERTH_NATS_URL": nats_url}
        settings |= {name: os.environ[name] for name in VARIABLES.values() if name in os.environ}
        if service in (WATCHER, BINDER):
            settings["BERTH_KUBECONFIG"] = str(kubeconfig)
            settings |= {FORCE_SHADOW: "true"} if shadow else {}
        if service == WATCHER and config:
            settings["BERTH_CONFIG"] = str(config)
        await supervisor.add_module(service, "berth_cli", "run", service, settings=settings, echo=echo)
    await wait_until_ready(database_url)
    return database_url
