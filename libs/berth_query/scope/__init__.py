"""What one caller may learn: the namespaces whose pods they may list, and other tenants only as counts.

Three steps stand between the log and such a caller, and none of them knows any particular reason or sentence:

1. `Scope.require` refuses a question about another namespace before anything is looked up.
2. Names are looked up in `lookups.own_part` of the state, so what is hidden cannot be told from what is absent.
3. The answer leaves through `redaction.Redactor`, which visits every value of every type.

What the binder writes into a namespace has no caller, and leaves through `messages.for_namespace`.
"""

import re

from msgspec import Struct

from berth_model.errors import BerthError
from berth_model.text import quoted

HIDDEN = "<another tenant>"
OTHER_QUEUES = "<other queues>"

WORD = re.compile(r"\w(?:[\w./-]*\w)?")
# In these places even a plain word such as `training` is a queue's name.
QUEUES = re.compile(rf"\b([Qq]ueues?|ancestor|parent|queues, such as) ({WORD.pattern}(?:, {WORD.pattern})*)")

_RUN_OF_HIDDEN = re.compile(f"{HIDDEN}(?:, {HIDDEN})+")
_ANSWER_ABOUT_HIDDEN = re.compile(rf"({HIDDEN}.* answered \d+ \w*): .*")


class Forbidden(BerthError):
    """It is the same whether or not the namespace exists."""


class Scope(Struct, frozen=True):
    user: str = ""
    namespaces: frozenset[str] | None = None  # None for all.

    @property
    def is_limited(self) -> bool:
        return self.namespaces is not None

    @property
    def listed(self) -> list[str] | None:
        return None if self.namespaces is None else sorted(self.namespaces)

    def sees(self, namespace: str) -> bool:
        return self.namespaces is None or namespace in self.namespaces

    def sees_key(self, key: str) -> bool:
        return self.sees(key.partition("/")[0])

    def require(self, namespace: str) -> None:
        if not self.sees(namespace):
            raise self.refusal(namespace)

    def refusal(self, namespace: str) -> Forbidden:
        return Forbidden(f"user {quoted(self.user)} cannot list pods in the namespace {quoted(namespace)}")


EVERYTHING = Scope()


def tidied(sentence: str) -> str:
    """`counted`, and without the API server's words about a hidden object, which may name it in any form."""
    return counted(_ANSWER_ABOUT_HIDDEN.sub(r"\1.", sentence))


def counted(sentence: str) -> str:
    """With a count in place of each run of hidden names."""
    return _RUN_OF_HIDDEN.sub(lambda run: f"<{run[0].count(HIDDEN)} of other tenants>", sentence)
