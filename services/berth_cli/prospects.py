"""The findings of `berth check`, with what an installation would do with the pods."""

from collections.abc import Sequence

from berth_cli.findings import Result, examine
from berth_cli.manifests import Object, templates_of
from berth_cli.submission import facts_of, pods_of
from berth_model.errors import BadInput
from berth_model.objects import Pod
from berth_simulator.forecast import Forecast, forecast
from berth_simulator.rehearsal import Rehearsal


class Prospect(Result):
    forecast: Forecast | None = None  # None if the object has errors.


def foresee(objects: Sequence[Object], rehearsal: Rehearsal, now_ms: int) -> list[Prospect]:
    """All the objects are applied together, and come behind the pods that wait already."""
    state = rehearsal.state
    rehearsal.begin(now_ms)
    prospects = [
        [
            Prospect(it.file, it.object, it.template, it.errors, it.warnings)
            for it in examine(found, state.config)
        ]
        for found in objects
    ]
    sound = [
        (found, own)
        for found, own in zip(objects, prospects, strict=True)
        if not any(it.errors for it in own)
    ]
    rehearsal.play([event for found, _ in sound for event in facts_of(found, state)])
    submitted: list[tuple[Prospect, list[Pod]]] = []
    for found, own in sound:
        for prospect, template in zip(own, templates_of(found.manifest), strict=True):
            try:
                submitted.append((prospect, pods_of(found, template, state, rehearsal.now_ms)))
            except BadInput as error:
                prospect.errors.append(f"{error}.")
    rehearsal.play((), [pod for _, pods in submitted for pod in pods])
    for prospect, pods in submitted:
        prospect.forecast = forecast(rehearsal, pods)
    return [prospect for own in prospects for prospect in own]
