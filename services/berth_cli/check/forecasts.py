"""The findings of `berth check`, with what an installation would do with the pods."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from berth_cli.check.findings import Findings, Result, examine
from berth_cli.check.manifests import Object
from berth_cli.check.resource_claims import ClaimTemplates, named_by, read_unallocated
from berth_cli.check.submission import Created, admitted, awaited_group, facts_of, pods_of
from berth_cli.jobs.trainer import with_runtimes
from berth_model.api import events as e
from berth_model.api.objects import Phase, PodStatus
from berth_model.api.queues import PodGroup
from berth_model.errors import BadInput
from berth_model.state import State
from berth_model.text import quoted, some_of
from berth_model.wording import describe
from berth_query.explain.expected_start import no_basis
from berth_simulator.explain.dry_run import DryRun
from berth_simulator.explain.forecast import Forecast, forecast
from berth_simulator.scenarios.creation_order import Progress
from berth_simulator.starts.forecast import expected_starts, of_last


class ResultWithForecast(Result):
    forecast: Forecast | None = None  # None if the object has errors, or its claims are unknown.


@dataclass
class _Submitted:
    """The pods of one template."""

    result: ResultWithForecast
    pods: list[Created]
    claims: dict[str, list[e.Event]]  # By pod.
    after: list[str]  # The roles that it waits for.
    group: str  # The PodGroup that must be admitted first, if any.
    created: set[str] = field(default_factory=set)


def check_with_forecast(objects: Sequence[Object], dry_run: DryRun, now_ms: int) -> list[Result]:
    """All the objects are applied together, and come behind the pods that wait already."""
    state = dry_run.state
    dry_run.begin(now_ms)
    examined = [examine(found, state.config, ResultWithForecast) for found in with_runtimes(objects)]
    dry_run.play(
        [event for each in examined if each.is_sound for event in _news(each, state, dry_run.now_ms)]
    )
    sound = [each for each in examined if each.is_sound]
    templates = ClaimTemplates(each.found for each in sound)
    unsound = [each.found for each in examined if not each.is_sound]
    submitted = [it for each in sound for it in _submit(each, templates, unsound, dry_run)]
    _play(submitted, dry_run)
    pods = {pod.uid: state.pods[pod.uid] for it in submitted for pod, _ in it.pods if pod.uid in it.created}
    now_ms = dry_run.now_ms
    groups = dict.fromkeys(
        it.group for it in submitted if not (it.after or it.created) and _not_admitted(it, state)
    )
    unplaced = (uid for uid, pod in pods.items() if state.is_unplaced(pod))
    starts = expected_starts(dry_run, [*groups, *unplaced], now_ms)
    for each in submitted:
        if (outcome := each.result.forecast) and each.group in groups and not each.after:
            outcome.expect(starts[each.group])
        elif outcome and (outcome.after or len(each.created) < len(each.pods)):
            outcome.expect(no_basis(f"its pods are created only after {some_of(each.after)}"))
        elif outcome:
            outcome.expect(of_last([pod for pod, _ in each.pods], starts, now_ms))
    return [result for each in examined for result in each.results()]


def _submit(
    examined: Findings, templates: ClaimTemplates, unsound: Sequence[Object], dry_run: DryRun
) -> Iterator[_Submitted]:
    (found, job, own, results), state = examined, dry_run.state
    own.not_judged += job.doubts
    for result, template in zip(results, job.templates, strict=True):
        assert isinstance(result, ResultWithForecast)
        with contextlib.suppress(BadInput):  # The pod's findings have the refusal.
            template = admitted(template, state.config)
        if mistaken := named_by(template.pod, unsound):
            result.not_judged.append(f"To see whether it would start, correct {mistaken.label}.")
            continue
        if missing := templates.missing(template.pod):
            result.not_judged.append(
                f"To see whether it would start, also give the ResourceClaimTemplate {quoted(missing[0])}."
            )
            continue
        each = _Submitted(result, [], {}, [it.role for it in template.after], awaited_group(found, job))
        try:
            for pod, order in pods_of(
                found, job, template, state.config, state.queues.classes, dry_run.now_ms
            ):
                made, claims = templates.instantiate(template.pod, pod)
                each.pods.append(Created(made, order))
                each.claims[made.uid] = list(map(e.FactObserved, claims))
        except BadInput as error:
            result.errors.append(f"{error}.")
        else:
            yield each


def _play(submitted: Sequence[_Submitted], dry_run: DryRun) -> None:
    """Fills in the forecasts. Pods that others wait for end at once, but only if that gives no pod their room."""
    progress, pending, ended = Progress(), list(submitted), list[str]()
    while pending:
        while _create(pending, progress, dry_run):
            for pod, order in (it for each in pending for it in each.pods):
                if dry_run.outcome(pod):
                    progress.note(order, pod.name)
        for each in pending:
            each.result.forecast = _forecast(each, dry_run, ended)
        pending = [each for each in pending if each.pods and not each.created]
        awaited = {it.step for each in pending for it in each.pods[0].order.after if it.must_finish}
        begun = [each for each in submitted if each.created]
        if not all(it and len(it.seats) == it.pods for it in (each.result.forecast for each in begun)):
            return
        ends = []
        for pod, order in (it for each in begun for it in each.pods if it.order.step in awaited):
            if outcome := dry_run.outcome(pod):
                progress.note(order, pod.name, has_finished=True)
                status = PodStatus(outcome.node, Phase.SUCCEEDED)
                ends.append(e.PodObserved(replace(dry_run.state.pods[pod.uid], status=status)))
                ended.append(pod.key)
        if not ends:
            return
        dry_run.play(ends)


def _create(submitted: Sequence[_Submitted], progress: Progress, dry_run: DryRun) -> bool:
    """The pods that their controllers would create by now. Whether there were any."""
    pods, claims = [], []
    for each in (it for it in submitted if not _not_admitted(it, dry_run.state)):
        for pod, order in each.pods:
            if pod.uid not in each.created and progress.allows(order):
                each.created.add(pod.uid)
                pods.append(pod)
                claims += each.claims[pod.uid]
    if pods:
        dry_run.play(claims, pods)
    return bool(pods)


def _not_admitted(each: _Submitted, state: State) -> str:
    """Why its controller creates no pods yet."""
    if not (group := state.queues.groups.get(each.group)) or group.is_admitted:
        return ""
    return describe(group.not_admitted) if group.not_admitted else "Its PodGroup waits to be admitted."


def _forecast(each: _Submitted, dry_run: DryRun, ended: Sequence[str]) -> Forecast:
    outcome = forecast(dry_run, [pod for pod, _ in each.pods if pod.uid in each.created])
    if len(each.created) < len(each.pods):
        outcome.starts, outcome.pods = "partly" if outcome.seats else "no", len(each.pods)
        later = f"Its controller creates them only after {some_of(each.after)}."
        outcome.reason = outcome.reason or _not_admitted(each, dry_run.state) or later
    elif ended:
        outcome.after = each.after
    return outcome


def _news(examined: Findings, state: State, now_ms: int) -> Iterator[e.Event]:
    found = examined.found
    if found.manifest["kind"] == "ResourceClaim":
        # Applying one that exists changes neither its spec nor its status.
        if (claim := read_unallocated(found)).key not in state.dra.claims:
            yield e.FactObserved(claim)
        return
    try:
        facts = facts_of(found, examined.job, state.config)
    except BadInput as error:
        if not examined.of_templates:
            raise BadInput(f"{found.source}: {found.label}: {error}") from None
        examined.own.errors.append(f"{error}.")
        return
    yield from filter(None, (it.source.news(state, it.key, _dated(it.fact, state, now_ms)) for it in facts))


def _dated(fact: object, state: State, now_ms: int) -> object:
    """A PodGroup's age gives it its place in line, and says when it is overdue."""
    if not isinstance(fact, PodGroup):
        return fact
    known = state.queues.groups.get(fact.key)
    return replace(fact, created_ms=known.spec.created_ms if known and known.spec else now_ms)
