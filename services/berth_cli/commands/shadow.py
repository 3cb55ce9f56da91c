"""`berth shadow`."""

from typing import TYPE_CHECKING

from berth_cli import options

if TYPE_CHECKING:
    from berth_simulator.explain.shadow import ShadowReport

_LATEST_DIFFERENCES = 50


def shadow(
    state_dir: options.StateDir = None,
    database_url: options.DatabaseUrl = None,
    nats_url: options.NatsUrl = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Compare the present scheduler with what Berth would have done.

    It needs an installation in shadow mode, such as `berth up --shadow`.
    """
    from berth_cli.connect.installation import ask
    from berth_cli.output.printing import print_json
    from berth_plugins import default_registry
    from berth_query.point_in_time import EVER, read_into
    from berth_runtime.leadership import wall_clock_ms
    from berth_simulator.explain.shadow import ShadowComparison

    comparison = ask(
        state_dir,
        database_url,
        lambda database: read_into(database, ShadowComparison(default_registry()), since=EVER),
    )
    report = comparison.report(wall_clock_ms())
    if output is options.Format.JSON:
        print_json(report)
    else:
        _print_report(report)


def _print_report(report: "ShadowReport") -> None:
    from berth_cli.inputs.times import format_time
    from berth_cli.output.printing import print_table
    from berth_model.text import plural, some_of

    def seat(node: str, devices: list[str]) -> str:
        return f"{node} ({some_of(devices, 2)})" if devices else node or "would wait"

    if not report.shadow:
        print("This installation is not in shadow mode now; `berth up --shadow` starts one that is.\n")
    else:
        print(f"If Berth took over now, it would evict {plural(len(report.evictions), 'pod')}.")
        if report.evictions:
            print_table(("POD", "WHY"), ((it.pod, it.why) for it in report.evictions))
        if groups := report.evicting_groups:
            print(
                f"It would also admit {plural(len(groups), 'PodGroup')} whose pods, once created, would evict others."
            )
            print_table(("GROUP", "NODES"), ((it.group, some_of(it.nodes)) for it in groups))
        print()
    shown = report.differences[-_LATEST_DIFFERENCES:]
    more = f" These are the latest {len(shown)}; -o json has all." if shown != report.differences else ""
    print(
        f"Berth would have placed {len(report.differences)} of {plural(report.compared, 'pod')} differently.{more}"
    )
    if shown:
        print_table(
            ("TIME", "POD", "ACTUAL", "BERTH", "OBJECTION"),
            (
                (
                    format_time(it.time),
                    it.pod,
                    seat(it.node, it.devices),
                    seat(it.berth_node, it.berth_devices),
                    it.objection,
                )
                for it in shown
            ),
        )
    print(f"\nOverbooked: {plural(len(report.overbooked), 'card')}.")
    if report.overbooked:
        print_table(
            ("TIME", "NODE", "DEVICE", "GIVEN-OUT", "STATE", "PODS"),
            (
                (
                    format_time(it.time),
                    it.node,
                    it.device,
                    it.excess,
                    "ongoing" if it.ongoing else "over",
                    some_of(it.pods),
                )
                for it in report.overbooked
            ),
        )
    print(f"\nBerth could place {plural(len(report.placeable), 'waiting pod')} now.")
    if report.placeable:
        print_table(
            ("SINCE", "POD", "BERTH", "EVICTS"),
            (
                (format_time(it.waiting_since), it.pod, seat(it.node, it.devices), some_of(it.evicts))
                for it in report.placeable
            ),
        )
