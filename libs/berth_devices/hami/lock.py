"""The node lock. The kubelet does not tell a plugin which pod it serves; this annotation does."""

from datetime import UTC, datetime

from berth_model.devices.family import LockHolder
from berth_model.errors import BadInput
from berth_model.text import quoted


class HamiLock:
    annotation = "hami.io/mutex.lock"

    def encode(self, holder: LockHolder) -> str:
        since = datetime.fromtimestamp(holder.since_ms // 1000, UTC)
        return f"{since:%Y-%m-%dT%H:%M:%SZ},{holder.namespace},{holder.name}"

    def decode(self, value: str) -> LockHolder:
        text, *pod = value.split(",")
        try:
            since = datetime.fromisoformat(text)
        except ValueError:
            raise BadInput(f"{quoted(text)} is not an RFC 3339 time") from None
        if since.tzinfo is None or len(pod) not in (0, 2):
            raise BadInput(f"{quoted(value)} is not a time with a zone, a namespace and a name")
        return LockHolder(int(since.timestamp()) * 1000, *pod)


class TimeLock(HamiLock):
    """A bare time. The plugin removes it when it has served a pod, whoever set it."""

    def __init__(self, annotation: str) -> None:
        self.annotation = annotation

    def encode(self, holder: LockHolder) -> str:
        return super().encode(holder).partition(",")[0]
