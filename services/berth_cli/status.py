"""`berth status`."""

import typer

from berth_cli import options


def status(
    state_dir: options.StateDir = None,
    database_url: options.DatabaseUrl = None,
    nats_url: options.NatsUrl = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Show each service's leader, and whether all is well.

    Exit 1 if a service has no leader, the ledger is not in step with the cluster, NATS does not answer, Berth
    is paused, or a device plugin stalled within the retained log and has not resumed.
    """
    import asyncio

    from berth_cli.installation import ask, find_endpoints
    from berth_cli.printing import print_json, print_table
    from berth_log.bus import probe_bus
    from berth_model.batch import SERVICES
    from berth_model.pauses import describe_pause
    from berth_query.stalls import read_stalls
    from berth_runtime.health import read_health

    health = ask(state_dir, database_url, read_health)
    if nats_url is None and database_url is None:
        nats_url = find_endpoints(state_dir).nats_url
    problems = [f"no {name} is leading" for name in health.leaderless]
    if not health.synced:
        problems.append("the ledger is not in step with the cluster yet")
    if health.pause:
        problems.append(describe_pause(health.pause))
    if nats_url and (complaint := asyncio.run(probe_bus(nats_url))):
        problems.append(f"{complaint}; degraded, the services read from Postgres meanwhile")
    stalls = ask(state_dir, database_url, read_stalls)
    problems += (f"the device plugin of node {it.node} is stalled ({it.why})" for it in stalls)
    leaders = [health.leaders[name] for name in SERVICES if name in health.leaders]
    if output is options.Format.JSON:
        summary = {
            "ok": not problems,
            "problems": problems,
            "position": health.position,
            "synced": health.synced,
            "stalled_nodes": [it.node for it in stalls],
            "paused": health.pause.what if health.pause else None,
        }
        print_json(summary | {"services": [leader._asdict() for leader in leaders]})
    else:
        print_table(
            ("SERVICE", "STATE", "EPOCH", "POSITION", "PROCESS"),
            (
                (it.service, "leading" if it.alive else "down", it.epoch, it.position, it.process)
                for it in leaders
            ),
        )
        print(
            f"\nThe log has {health.position} events.",
            "Not well: " + "; ".join(problems) + "." if problems else "All is well.",
        )
    if problems:
        raise typer.Exit(1)
