"""Whose each word is. Reasons are stored as sentences, so a name can stand anywhere in a text."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path

import msgspec

from berth_model.api.dra import DeviceClass, DeviceTaintRule, ResourceSlice
from berth_model.api.facts import Fact, Namespace, StorageClass, StorageDriver
from berth_model.api.objects import Pod
from berth_model.api.queues import DEFAULT_QUEUE, ROOT
from berth_model.api.topology import HyperNode
from berth_model.state import State
from berth_query.explain.why import PodHistory
from berth_query.scope import OTHER_QUEUES, WORD, Scope

_AMOUNT_OR_DATE = re.compile(r"[\d.]+[A-Za-z]{0,2}|\d{4}-\d\d-\d\d(T\d\d)?")
_UID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_WORDING_PACKAGES = (
    *("berth_model", "berth_devices", "berth_plugins", "berth_query", "berth_simulator"),
    *("berth_watcher", "berth_queue_manager", "berth_placement", "berth_inventory", "berth_binder"),
)
# Other objects outside namespaces, such as queues and volumes, may be named after a tenant or list its pods.
_HARDWARE = (ResourceSlice, DeviceClass, DeviceTaintRule, StorageClass, StorageDriver, HyperNode)


class Names:
    """It takes what it needs of the state at once, so the state may change afterwards."""

    def __init__(self, scope: Scope, state: State, past_queues: Iterable[str] = ()) -> None:
        self.scope = scope
        self._nodes: set[str] = set()
        self._resources: set[str] = set()
        self._parents: dict[str, str] = {}
        self._queues, self._own_queues = set(past_queues), set[str]()
        self._common: list[object] = []  # The caller's objects, and those that are nobody's.
        self._own_words, self._others = set(scope.namespaces or ()), set[str]()
        if scope.is_limited:
            self._note_cluster(state)
            self._note_objects(state)

    def _note_cluster(self, state: State) -> None:
        accounts, queues = state.ledger.nodes | state.ledger.absent, state.queues
        self._nodes.update(accounts)
        self._common += (state.config, *(it.node for it in accounts.values()))
        self._resources.update(queues.capacity.total)
        self._parents = {name: it.parent for name, it in queues.tree.queues.items()}
        self._queues.update(self._parents, (it.settings.queue for it in queues.groups.values()))
        self._others.update(self._queues)
        self.add_own_queues((ROOT, DEFAULT_QUEUE, *_queues_in_use(self.scope, state)))

    def _note_objects(self, state: State) -> None:
        for pod in state.pods.values():
            if self.scope.sees(pod.namespace):
                self._common.append(as_written(pod))
            else:
                self._others.update(_names_of(pod))
        for fact in (it for table in state.facts.values() for it in table.values()):
            if _is_visible(self.scope, fact):
                self._common.append(fact)
            else:
                self._others.update(fact.key.partition("@")[0].split("/"))

    def add_own(self, value: object) -> None:
        """Something that the caller wrote. To show its words tells them nothing."""
        self._own_words |= words_in(value)

    def add_own_past(self, past: PodHistory | None) -> None:
        """Of a pod of the caller's, which the state may have forgotten."""
        if past:
            self.add_own(past.uid)
            self.add_own_queues([past.seat.queue] if past.seat else [])

    def add_own_queues(self, names: Iterable[str]) -> None:
        """With their ancestors, whose limits bind them."""
        for name in names:
            while name and name not in self._own_queues:
                self._own_queues.add(name)
                name = self._parents.get(name, "")

    def add_others(self, names: Iterable[str]) -> None:
        self._others.update(names)

    def sees_queue(self, name: str) -> bool:
        return not self.scope.is_limited or name in self._own_queues

    def queue(self, name: str) -> str:
        """What the caller knows it as."""
        return name if not name or self.sees_queue(name) else OTHER_QUEUES

    def is_others_queue(self, word: str) -> bool:
        """Of a word that stands where a queue's name can."""
        return word not in self._own_queues and (word in self._queues or not self._is_harmless(word))

    def is_hidden(self, word: str) -> bool:
        if "/" in word:
            return not self._may_show_path(word)
        return bool(word in self._others or _UID.fullmatch(word)) and not self._is_harmless(word)

    def is_own_offer(self, offer: str) -> bool:
        """A group's key or a pod's uid, whatever form that has."""
        subject = offer.partition("+")[0]
        return self.scope.sees_key(subject) if "/" in subject else self._is_known(subject)

    def _is_harmless(self, word: str) -> bool:
        """Else a tenant could garble everybody's reasons, by calling a pod `node` or `8`."""
        is_plain = word in self._own_queues or _AMOUNT_OR_DATE.fullmatch(word) or word in _vocabulary()
        return bool(is_plain) or self._is_known(word)

    def _may_show_path(self, word: str) -> bool:
        """Whatever has the form NAMESPACE/NAME is hidden unless it is the caller's, also if no such thing exists."""
        first, _, rest = word.partition("/")
        if self.scope.sees(first) or word in self._resources:
            return True
        if "." in first:  # The key of a label or a resource.
            return "/" not in rest or self._is_known(word)
        if not first.islower() and not first.isdigit():  # KIND/NAME.
            return self._is_known(word)
        return first in self._nodes and all(map(self._is_known, rest.split("/")))  # NODE/DEVICE.

    def _is_known(self, word: str) -> bool:
        return word in self._own_words or word in self._common_words

    @cached_property
    def _common_words(self) -> set[str]:
        return words_in(self._common)


def words_in(value: object) -> set[str]:
    words = set(WORD.findall(msgspec.json.encode(value).decode()))
    return words.union(*(word.split("/") for word in words if "/" in word))


def as_written(pod: Pod) -> Pod:
    """Without the label keys in other pods' anti-affinity, which the watcher notes on it."""
    return msgspec.structs.replace(pod, repelled_on=None) if pod.repelled_on else pod


def _names_of(pod: Pod) -> tuple[str, ...]:
    member = pod.member
    own = (pod.uid, pod.namespace, pod.name, member.owner.partition("/")[2], member.group, member.role)
    return *own, *pod.labels, *pod.labels.values()


def _is_visible(scope: Scope, fact: Fact) -> bool:
    return scope.sees_key(fact.key) if "/" in fact.key else isinstance(fact, _HARDWARE)


def _queues_in_use(scope: Scope, state: State) -> Iterator[str]:
    yield from (it.settings.queue for it in state.queues.groups.values() if scope.sees(it.namespace))
    yield from (it.queue for it in state.run_times.snapshot().kinds if scope.sees(it.namespace))
    for fact in state.facts[Namespace.kind()].values():
        if isinstance(fact, Namespace) and scope.sees(fact.key):
            yield fact.queue


@cache
def _vocabulary() -> frozenset[str]:
    """Every word that a sentence of Berth's can have by itself."""
    specs = filter(None, map(find_spec, _WORDING_PACKAGES))
    files = (
        file
        for it in specs
        for folder in it.submodule_search_locations or ()
        for file in Path(folder).rglob("*.py")
    )
    return frozenset(word for file in files for word in WORD.findall(file.read_text("utf-8")))
