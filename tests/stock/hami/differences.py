"""Whether two outcomes agree, or differ in a way that docs/testing.md states."""

from dataclasses import dataclass

from berth_sandbox.plugins.hami import BIND_PHASE, BIND_TIME
from berth_sandbox.plugins.vendor_plugins import MLU_ASSIGNED
from tests.stock.hami.outcomes import Outcome
from tests.stock.hami.records import comparable, entries_of
from tests.vendor_pods import names_of

PLACED, REFUSED, UNSTATED = "both place it", "both refuse it", "they differ"
ADDED_LIMITS = "berth.dev/added-limits"
# HAMi writes the first two when it binds, which test_binding.py compares.
BERTHS_ALONE = (BIND_PHASE, BIND_TIME, ADDED_LIMITS, MLU_ASSIGNED)


def kubelets_count(names, fields):
    """An init container's count stays with the pod until it ends."""
    inits, apps = (
        [int(it["resources"]["limits"][names.count]) for it in fields.get(kind, ()) if "resources" in it]
        for kind in ("initContainers", "containers")
    )
    return max([sum(apps), *inits])


@dataclass
class Case:
    vendor: str
    fields: dict
    cards: list
    load: dict
    counted: int
    """What the kubelet counts for the node's running pods."""
    ours: Outcome
    theirs: Outcome

    def __post_init__(self):
        self.names = names_of(self.vendor)
        inits, apps = (
            [it["resources"]["limits"] for it in self.fields.get(kind, ()) if "resources" in it]
            for kind in ("initContainers", "containers")
        )
        self.has_init, self.asks = bool(inits), inits + apps
        self.only_berth = self.ours.fits and not self.theirs.fits
        self.only_hami = self.theirs.fits and not self.ours.fits

    def hamis_grants(self):
        entries = entries_of(self.names, self.theirs.annotations) if self.theirs.fits else []
        return [grant for entry in entries for grant in entry]

    def written(self, outcome):
        annotations = comparable(
            self.names, outcome.annotations, self.cards, self.load, has_init=self.has_init
        )
        return annotations | outcome.containers


def plugin_would_fail(case):
    several = len(case.asks) > 1
    if case.vendor == "cambricon":
        several = several or case.asks[0][case.names.count] != "1"
    return case.vendor in ("amd", "cambricon") and several and case.only_hami and "plugin" in case.ours.reason


def kubelet_would_reject(case):
    wanted = case.counted + kubelets_count(case.names, case.fields)
    return case.only_hami and wanted > sum(card.count for card in case.cards)


def hami_gives_up(case):
    """It never moves an earlier container, and never fits a second one on Metax's cards."""
    return case.only_berth and len(case.asks) > 1 and not case.theirs.reason


def hami_shares_all_cores(case):
    grants = case.hamis_grants()
    lasting = grants[case.has_init :]
    return case.vendor == "mthreads" and any(
        it.cores == 16 and (case.load[it.uuid] or [other.uuid for other in lasting].count(it.uuid) > 1)
        for it in grants
    )


def hami_shares_unconfined_cards(case):
    """Hygon's plugin enforces no limit on a container with several cards."""
    count, cores = case.names.count, case.names.cores
    several = (ask for ask in case.asks if ask[count] != "1")
    return (
        case.vendor == "hygon" and case.theirs.fits and any(it.get(cores, "100") != "100" for it in several)
    )


STATED = {
    "HAMi shares the cards of an unconfined container": hami_shares_unconfined_cards,
    "the plugin would fail it": plugin_would_fail,
    "the kubelet would reject it": kubelet_would_reject,
    "only Berth finds room for all containers": hami_gives_up,
    "HAMi shares a card whose cores are all taken": hami_shares_all_cores,
}


def judge(case):
    """Returns the verdict, and each difference that is not stated."""
    ours, theirs = case.ours, case.theirs
    if ours.fits != theirs.fits:
        details = [f"fits: {ours.fits} {ours.reason}, HAMi {theirs.fits} {theirs.reason}"]
    elif not ours.fits:
        return REFUSED, []
    else:
        mine, other = case.written(ours), case.written(theirs)
        if case.vendor == "cambricon":  # Its plugin needs both sizes, so Berth's webhook adds them.
            added = ours.annotations.get(ADDED_LIMITS, "").split(",")
            limits = {key: it for key, it in mine["main"]["limits"].items() if key not in added}
            mine["main"] = mine["main"] | {"limits": limits}
        keys = (key for key in sorted({*mine, *other}) if key not in BERTHS_ALONE)
        details = [
            f"{key}: {mine.get(key)}, HAMi {other.get(key)}"
            for key in keys
            if mine.get(key) != other.get(key)
        ]
    if not details:
        return PLACED, []
    return next(((verdict, []) for verdict, holds in STATED.items() if holds(case)), (UNSTATED, details))
