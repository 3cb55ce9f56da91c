"""Writes the status of PodGroups and Queues, as job controllers and `vcctl` expect it."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from functools import partial

from berth_binder.api.cluster import KubeEvent
from berth_binder.context import BindContext
from berth_binder.status.event_recorder import YIELD_SECONDS
from berth_binder.status.foreign_groups import ForeignGroups
from berth_binder.status.group_conditions import KUBERNETES_GROUPS, scheduled_condition
from berth_binder.status.queue_state import write_queue_status
from berth_binder.waiting import wait_for
from berth_model.api import events as e
from berth_model.api.facts import Namespace
from berth_model.api.faults import REPAIR
from berth_model.api.quantity import Resources, add_to
from berth_model.api.queues import (
    DIALECTS,
    KUBERNETES_DIALECT,
    PLUGINS_DIALECT,
    GroupPhase,
    PodGroup,
    PriorityClass,
    Queue,
    Quota,
)
from berth_model.api.reasons import Reason
from berth_model.queues.phases import Progress, progress_of
from berth_model.state import pod_of
from berth_model.state.queues.groups import Group
from berth_model.state.queues.usage import format_usage
from berth_model.text import timestamp
from berth_model.wording import describe
from berth_query.scope.messages import for_namespace

VOLCANO = "scheduling.volcano.sh/v1beta1"
# Changes within this time become one write. Job controllers wait for a PodGroup's; a Queue's changes with every bind.
GROUP_PAUSE_SECONDS, QUEUE_PAUSE_SECONDS = 0.2, 1.0
# No controller waits to hear that a gang is being bound or runs, so that news yields to binds for longer.
PROGRESS_YIELD_SECONDS = 30
# A vcjob may be restarted for `Unknown`, so a controller has this long to replace a lost pod.
UNKNOWN_AFTER_SECONDS = 2
WRITES_AT_ONCE, QUEUES_AT_ONCE = 16, 4

_OTHER_APIS = {PLUGINS_DIALECT: "scheduling.x-k8s.io/v1alpha1", KUBERNETES_DIALECT: KUBERNETES_GROUPS}

Status = Mapping[str, object]


class Statuses:
    def __init__(self, context: BindContext) -> None:
        self._context, self._queues = context, context.state.queues
        self._stale_groups = dict.fromkeys(self._queues.pod_groups)
        self._news, self._queue_news = asyncio.Event(), asyncio.Event()
        self._news.set()
        # Stale groups whose status no controller waits for, each with the time until which it yields.
        self._progressed: dict[str, float] = {}
        self._progress_news = asyncio.Event()
        self._groups, self._queue_writer = context.writer(WRITES_AT_ONCE), context.writer(QUEUES_AT_ONCE)
        self._written: dict[str, Status] = {}  # By path, what was last handed to a writer.
        self._phases: dict[str, tuple[str, GroupPhase]] = {}  # By group, with its queue.
        # The state has forgotten a pod by the time its removal is followed.
        self._group_of: dict[str, str] = {}
        self._notified: dict[str, str] = {}  # By queue, and by group.
        self._unknown_at: dict[str, float] = {}
        self._foreign = ForeignGroups(context.state)
        self._without_condition: set[str] = set()  # Groups whose condition has yet to land.
        self._reset = set(filter(self._was_reset, self._stale_groups))

    def follow(self, events: Iterable[e.Event]) -> None:
        queues = self._queues
        is_in_use = queues.specs or queues.pod_groups or self._written or self._group_of
        for event in events:
            if orphan := self._foreign.follow(event):
                self._stale_groups[orphan] = None
                self._news.set()
            if not is_in_use:
                continue
            self._news.set()
            match event:
                case e.FactObserved(PodGroup(key)):
                    self._stale_groups[key] = None
                    if self._was_reset(key):
                        self._reset.add(key)
                case e.FactRemoved("PodGroup", key) | e.GroupAdmitted(key) | e.GroupWaiting(key):
                    self._stale_groups[key] = None
                case e.HoldEnded(offer) if offer.endswith(REPAIR):
                    self._stale_groups[offer.removesuffix(REPAIR)] = None
                case e.FactObserved(Namespace() | PriorityClass() | Quota()) | e.FactRemoved(
                    "Namespace" | "PriorityClass" | "Quota"
                ):
                    self._stale_groups.update(dict.fromkeys(self._with_outdated_terms()))
                case e.FactRemoved("Queue", name):
                    self._written.pop(_queue_path(name), None)
                    self._notified.pop(name, None)
                case _ if pod := event.pod if isinstance(event, e.PodWaiting) else pod_of(event):
                    if (group := queues.group_of.get(pod)) and group.spec:
                        self._group_of[pod] = group.key
                    if key := self._group_of.get(pod, ""):
                        self._stale_groups[key] = None
                    if group is None:
                        self._group_of.pop(pod, None)

    def _was_reset(self, key: str) -> bool:
        """Its owner has overwritten or replaced it, and creates no pod until it reads as admitted again."""
        group = None if key.endswith(DIALECTS) else self._queues.groups.get(key)
        if not (group and group.spec and group.spec.phase in ("", GroupPhase.PENDING)):
            return False
        was_admitted = key in self._phases and self._phases[key][1] is not GroupPhase.PENDING
        return was_admitted or any(pod.status.node for pod in group.members.values())

    def _with_outdated_terms(self) -> Iterator[str]:
        for key, (queue, _) in self._phases.items():
            group = self._queues.groups.get(key)
            if group and (group.settings.queue, group.settings.warning) != (
                queue,
                self._notified.get(key, ""),
            ):
                yield key

    async def write_groups(self) -> None:
        while True:
            await self._news.wait()
            self._news.clear()
            stale, self._stale_groups = list(self._stale_groups), {}
            await self._write_behind_binds(self._write_or_defer, stale, YIELD_SECONDS)

    async def write_progress(self) -> None:
        while True:
            await self._progress_news.wait()
            until = min(self._progressed.values())
            seconds_left = await self._yield_to_binds(max(0, until - asyncio.get_running_loop().time()))
            self._progress_news.clear()
            progressed, self._progressed = list(self._progressed), {}
            await self._write_behind_binds(self._write_group, progressed, seconds_left)

    async def _write_or_defer(self, key: str) -> None:
        group = self._queues.groups.get(key)
        # A gang that is whole again must stop its way to `Unknown` at once.
        is_urgent = key in self._reset or key in self._unknown_at
        self._reset.discard(key)
        if group and not (is_urgent or self._context.no_binds.is_set()) and _only_progresses(group):
            self._group_of.update(dict.fromkeys(group.members, key))
            self._progressed.setdefault(key, asyncio.get_running_loop().time() + PROGRESS_YIELD_SECONDS)
            self._progress_news.set()
        else:
            await self._write_group(key)

    async def _write_behind_binds(
        self, write: Callable[[str], Awaitable[None]], groups: list[str], yield_seconds: float
    ) -> None:
        """That time is for all of them together."""
        for start in range(0, len(groups), WRITES_AT_ONCE):
            yield_seconds = await self._yield_to_binds(yield_seconds)
            await self._context.synced.wait()
            await asyncio.gather(*map(write, groups[start : start + WRITES_AT_ONCE]))
        self._queue_news.set()
        await asyncio.sleep(GROUP_PAUSE_SECONDS)

    async def write_queues(self) -> None:
        while True:
            await self._queue_news.wait()
            await self._yield_to_binds(YIELD_SECONDS)
            await self._context.synced.wait()
            self._queue_news.clear()
            counts = Counter(self._phases.values())
            for queue in self._queues.specs.values():
                self._write_queue(queue, counts)
            await asyncio.sleep(QUEUE_PAUSE_SECONDS)

    async def _yield_to_binds(self, at_most_seconds: float) -> float:
        """Returns what is left of that time."""
        loop = asyncio.get_running_loop()
        until = loop.time() + at_most_seconds
        await wait_for(self._context.no_binds, at_most_seconds)
        return max(0, until - loop.time())

    async def _write_group(self, key: str) -> None:
        group = self._queues.groups.get(key)
        dialect = next((it for it in _OTHER_APIS if key.endswith(it)), "")
        namespace, name = key.removesuffix(dialect).split("/", 1)
        is_volcanos = not dialect
        # Volcano's PodGroup has no status subresource.
        api, ending = (VOLCANO, "") if is_volcanos else (_OTHER_APIS[dialect], "/status")
        path = f"/apis/{api}/namespaces/{namespace}/podgroups/{name}{ending}"
        if group is None or group.spec is None or (key in self._foreign and not group.members):
            self._written.pop(path, None)
            for table in (self._phases, self._notified, self._unknown_at):
                table.pop(key, None)
            self._without_condition.discard(key)
            return
        self._group_of.update(dict.fromkeys(group.members, key))
        progress = self._settled(group.spec, progress_of(self._context.state, group))
        about = ("PodGroup", namespace, name, group.spec.uid)
        self._notify(key, KubeEvent(*about, "SettingIgnored", group.settings.warning, True, api))
        self._phases[key] = (group.settings.queue, progress.phase)
        if dialect == KUBERNETES_DIALECT:
            condition = self._for_its_namespace(group, scheduled_condition(group, progress))
            await self._write_condition(path, group.spec, condition)
            return
        phase = progress.phase if is_volcanos else _plugins_phase(progress)
        status: dict[str, object] = {
            "phase": phase,
            "running": progress.running,
            "succeeded": progress.succeeded,
            "failed": progress.failed,
        }
        condition = self._for_its_namespace(group, _condition(group, progress)) if is_volcanos else None
        # Its owner writes the object too, and may have put an old phase back.
        if self._written.get(path) != status | {"condition": condition} or group.spec.phase != phase:
            was = self._written.get(path, {}).get("condition")
            self._written[path] = status | {"condition": condition}
            if condition != was or group.spec.phase != phase:
                self._without_condition.add(key)
            if condition and condition != was and condition["type"] == "Unschedulable":
                warning = KubeEvent(*about, "Unschedulable", condition["message"], True, VOLCANO)
                self._context.notify(warning, group)
            send = partial(self._send_group, key, path, self._written[path])
            await self._groups.send(f"write the status of PodGroup {key}", send)

    def _for_its_namespace(self, group: Group, condition: dict[str, str] | None) -> dict[str, str] | None:
        if not (condition and (message := condition.get("message"))):
            return condition
        return condition | {"message": for_namespace(self._context.state, group.namespace, group, message)}

    async def _write_condition(self, path: str, spec: PodGroup, condition: dict[str, str] | None) -> None:
        """As in kube-scheduler, it stays true once it has been."""
        was = self._written.get(path, {})
        was = was if was.get("uid") == spec.uid else {}
        is_final = spec.phase == GroupPhase.RUNNING or was.get("status") == "True"
        if condition is None or is_final or condition.items() <= was.items():
            return
        now = timestamp(self._context.leadership.now_ms())
        since = was["lastTransitionTime"] if was.get("status") == condition["status"] else now
        stamped = {**condition, "lastTransitionTime": since}
        wanted = self._written[path] = stamped | {"uid": spec.uid}

        async def send() -> None:
            if self._written.get(path) is wanted:
                await self._context.cluster.set_status(path, {"conditions": [stamped]})

        await self._groups.send(f"write the status of PodGroup {spec.key}", send)

    async def _send_group(self, key: str, path: str, wanted: Status) -> None:
        """The condition is sent only until it is written, so that its timestamp stays."""
        if self._written.get(path) is not wanted:
            return
        status, now = dict(wanted), timestamp(self._context.leadership.now_ms())
        condition = status.pop("condition")
        if key in self._without_condition:
            status["conditions"] = (
                [condition | {"lastTransitionTime": now}] if isinstance(condition, dict) else None
            )
        await self._context.cluster.set_status(path, status)
        if self._written.get(path) is wanted:
            self._without_condition.discard(key)

    def _settled(self, spec: PodGroup, progress: Progress) -> Progress:
        if progress.phase is not GroupPhase.UNKNOWN or spec.phase == GroupPhase.UNKNOWN:
            self._unknown_at.pop(spec.key, None)
            return progress
        loop = asyncio.get_running_loop()
        if spec.key not in self._unknown_at:
            self._unknown_at[spec.key] = loop.time() + UNKNOWN_AFTER_SECONDS
        if loop.time() >= self._unknown_at[spec.key]:
            return progress
        loop.call_at(self._unknown_at[spec.key], self._recheck, spec.key)
        return progress._replace(phase=GroupPhase.RUNNING, refusal=None)

    def _recheck(self, group: str) -> None:
        self._stale_groups[group] = None
        self._news.set()

    def _write_queue(self, queue: Queue, counts: Counter[tuple[str, GroupPhase]]) -> None:
        tree, usage, name = self._queues.tree, self._queues.usage, queue.key
        allocated: Resources = {}
        for below in tree.below.get(name, (name,)):
            add_to(allocated, usage.of_queue.get(below, {}))
            add_to(allocated, usage.held_by_queue.get(below, {}), -1)
        # A merge patch keeps the keys that it does not name, so all that could be there are named.
        names = {*self._queues.capacity.total, *allocated, *self._allocated_before(name)}
        status: dict[str, object] = {phase.lower(): counts[name, phase] for phase in GroupPhase}
        status["allocated"] = {
            it: format_usage(it, allocated[it]) if it in allocated else None for it in names
        }
        if self._written.get(path := _queue_path(name)) != status | {"state": queue.state}:
            self._written[path] = status | {"state": queue.state}
            send = partial(self._send_queue, path, status)
            self._queue_writer.submit(f"write the status of Queue {name}", send)
        problem = tree.faults.get(name) or tree.warnings.get(name, "")
        message = problem and f"Queue {name}: {problem}."
        self._notify(name, KubeEvent("Queue", "", name, "", "InvalidQueue", message, True, VOLCANO))

    async def _send_queue(self, path: str, status: Status) -> None:
        if path in self._written:
            await write_queue_status(self._context.cluster.api, path, status)

    def _notify(self, key: str, warning: KubeEvent) -> None:
        """Posts one Event for as long as the message stays the same. An empty message resets that."""
        if not warning.message:
            self._notified.pop(key, None)
        elif warning.message != self._notified.get(key):
            self._notified[key] = warning.message
            self._context.notify(warning, self._queues.groups.get(key))

    def _allocated_before(self, name: str) -> Iterable[str]:
        before = self._written.get(_queue_path(name), {}).get("allocated")
        return before if isinstance(before, dict) else ()


def _only_progresses(group: Group) -> bool:
    """It has all the pods that it needs, they have their room, and none has ended."""
    if not group.spec or group.spec.phase == GroupPhase.UNKNOWN:
        return False
    is_placed = bool(group.placed) and not group.placed_count.shortfall()
    return is_placed and not any(pod.status.finished for pod in group.members.values())


def _queue_path(name: str) -> str:
    return f"/apis/{VOLCANO}/queues/{name}/status"


def _plugins_phase(progress: Progress) -> str:
    if progress.phase is GroupPhase.COMPLETED:
        return "Failed" if progress.failed else "Finished"
    if progress.phase is GroupPhase.INQUEUE:
        return "Scheduling" if progress.bound else "Pending"
    return progress.phase


def _condition(group: Group, progress: Progress) -> dict[str, str] | None:
    if progress.refusal:
        minimum, standing = group.settings.minimum, group.placed_count
        in_roles = sum(max(0, wanted - standing.roles[role]) for role, wanted in minimum.roles)
        short = max(1, in_roles, minimum.members - standing.members)
        # A controller may make the pods only once the group is admitted.
        total = max(len(group.members), standing.members + short)
        message = f"{short}/{total} tasks in gang unschedulable: {describe(progress.refusal)}"
        reason = "NotEnoughTasks" if progress.refusal.reason is Reason.TOO_FEW_PODS else "NotEnoughResources"
        return {"type": "Unschedulable", "status": "True", "reason": reason, "message": message}
    if progress.phase in (GroupPhase.RUNNING, GroupPhase.COMPLETED):
        return {"type": "Scheduled", "status": "True", "reason": "MinimumBound"}
    return None
