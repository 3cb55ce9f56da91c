"""Lines asleep behind their hurdles, so that a decision costs nothing for those that it cannot concern."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from itertools import takewhile

from berth_queue_manager.hurdles import Clock, Hurdle, Label, Scene
from berth_queue_manager.lines import Line, Tenant

_Bed = tuple[int, bytes, Line]  # By amount. Keys are unique, so lines are never compared.


class Sleepers:
    """A cache. Each line in it is either restless or asleep."""

    def __init__(self) -> None:
        self.restless: dict[Tenant, dict[Line, None]] = {}
        self._beds: dict[Label | None, dict[Hurdle, list[_Bed]]] = {}
        self._asleep: dict[Line, tuple[Hurdle, int]] = {}

    def stir(self, line: Line) -> None:
        self.discard(line)
        self.restless.setdefault(line.tenant, {})[line] = None

    def put_to_sleep(self, line: Line, hurdle: Hurdle, amount: int = 0) -> None:
        self.discard(line)
        self._asleep[line] = (hurdle, amount)
        insort(self._beds.setdefault(hurdle.label, {}).setdefault(hurdle, []), (amount, line.key, line))

    def discard(self, line: Line) -> None:
        if line in (restless := self.restless.get(line.tenant, {})):
            del restless[line]
            if not restless:
                del self.restless[line.tenant]
        elif line in self._asleep:
            hurdle, amount = self._asleep.pop(line)
            hurdles = self._beds[hurdle.label]
            beds = hurdles[hurdle]
            del beds[bisect_left(beds, (amount, line.key))]
            if not beds:
                del hurdles[hurdle]
            if not hurdles:
                del self._beds[hurdle.label]

    def rouse(self, scene: Scene, labels: Iterable[Label] = ()) -> list[Line]:
        """Stirs the lines whose hurdles are cleared."""
        roused = [
            line
            for label in (None, *labels)
            for hurdle, beds in self._beds.get(label, {}).items()
            for _, _, line in _cleared(scene, hurdle, beds)
        ]
        for line in roused:
            self.stir(line)
        return roused

    def next_alarm_ms(self) -> int | None:
        beds = self._beds.get(None, {}).get(Clock())
        return beds[0][0] if beds else None


def _cleared(scene: Scene, hurdle: Hurdle, beds: list[_Bed]) -> Iterable[_Bed]:
    return takewhile(lambda bed: hurdle.is_cleared(scene, bed[0]), beds)
