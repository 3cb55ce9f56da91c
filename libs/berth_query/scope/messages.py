"""What a condition or an Event may say. All who read a namespace see it, so it names nothing of the others.

It goes by a word's form, since a reason can outlive what it names, and the binder cannot walk the state for each.
"""

import re

from berth_model.api.queues import DEFAULT_QUEUE, ROOT
from berth_model.state import State
from berth_model.state.queues.groups import Group
from berth_query.scope import HIDDEN, QUEUES, WORD, tidied

# Words with a slash that are no NAMESPACE/NAME, by where they stand.
_NO_NAME = (
    r'"[^" ]*"',  # As its author wrote it.
    rf"\b(?:label|taint|request|annotation|device|pool) {WORD.pattern}(?:={WORD.pattern})?",
    r"\bConfigMap kube-system/",
    rf"{WORD.pattern}=",
    r"\bgates: .*",
    r"^\d+/\d+ tasks",
)
_WORDS = re.compile(f"{'|'.join(_NO_NAME)}|({WORD.pattern})")


def for_namespace(state: State, namespace: str, group: Group | None, message: str) -> str:
    """`group` is whom it is about. Its queues and their ancestors are named, as are those that the namespace uses."""

    def queues(found: re.Match[str]) -> str:
        names = (
            HIDDEN if _is_others_queue(state, namespace, group, it) else it for it in found[2].split(", ")
        )
        return f"{found[1]} {', '.join(names)}"

    def word(found: re.Match[str]) -> str:
        return HIDDEN if found[1] and _is_others(state, namespace, group, found[1]) else found[0]

    message = QUEUES.sub(queues, message)
    return tidied(_WORDS.sub(word, message) if "/" in message else message)


def _is_others(state: State, namespace: str, group: Group | None, word: str) -> bool:
    first, slash, _ = word.partition("/")
    # No namespace has a dot, and nearly every key of a label or a resource has.
    if not slash or first == namespace or "." in first or word in state.queues.capacity.total:
        return False
    pod = group.representative if group else None
    return not (pod and word == pod.member.owner)


def _is_others_queue(state: State, namespace: str, group: Group | None, name: str) -> bool:
    tree = state.queues.tree
    if name not in tree.queues or name in (ROOT, DEFAULT_QUEUE):
        return False
    if (name, namespace) in state.queues.usage.of_namespace:
        return False
    if group is None:
        return True
    own, seen = group.settings.queue, set[str]()
    while own in tree.queues and own not in seen:  # A queue whose parents form a cycle has no path.
        seen.add(own)
        own = tree.queues[own].parent
    pods = filter(None, map(state.pods.get, group.members))
    return name not in seen and not any(it.member.queue == name for it in pods)
