"""Network domains as rows of the node index: how much room each has, and which is tightest."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from berth_model.api.devices import WHOLE, Ask, Device, Use
from berth_model.api.dra import ClaimSpec, ExactRequest
from berth_model.api.objects import Pod, Shape
from berth_model.api.quantity import CPU, is_accelerator
from berth_model.api.value import fingerprint
from berth_model.dra.bounds import NodeUse
from berth_model.framework.index.arrays import Column, Mask, np
from berth_model.framework.index.label_columns import LabelColumns
from berth_model.framework.index.node_index import NodeIndex
from berth_model.ledger import Account
from berth_model.state import State
from berth_model.state.topology.tree import Domain, DomainList
from berth_plugins.filters.node_rules import allowed_by

_PLENTY = 2**20


class _Rows:
    """The rows of several domains end to end, so that one call sums a column over each."""

    def __init__(self, labels: LabelColumns, domains: DomainList) -> None:
        each = [labels.rows_of(domain.nodes) for domain in domains]
        self.sizes = np.array(list(map(len, each)), np.int64)
        self._rows, self._starts = np.concatenate(each), self.sizes.cumsum() - self.sizes
        self.places = np.full(len(labels.names), len(each))  # By row, its first domain.
        for place in reversed(range(len(each))):
            self.places[each[place]] = place

    def sums(self, column: Column) -> Column:
        return np.add.reduceat(column[self._rows], self._starts)


_rows_of = lru_cache(maxsize=32)(_Rows)


def rooms_in(index: NodeIndex, domains: DomainList, room: Column) -> Column:
    return _rows_of(index.labels, domains).sums(room) if domains else np.zeros(0, np.int64)


def room_in(index: NodeIndex, domain: Domain, room: Column) -> int:
    return int(room[index.labels.rows_of(domain.nodes)].sum())


def slots(index: NodeIndex, shape: Shape, within: Mask) -> Column:
    """At most how many such pods each node can take."""
    index.refresh()
    rows = index.with_free(shape.resources, within & allowed_by(index, shape.rules))
    if shape.devices:
        rows &= index.could_serve(shape.devices)
    name = ("slots", fingerprint((shape.resources, shape.devices)))
    room = index.labels.of_accounts(name, lambda account: slots_on(account, shape), rows) * rows
    return np.minimum(room, _slots_for_claims(index, shape, rows)) if index.ledger.catalog.classes else room


def _slots_for_claims(index: NodeIndex, shape: Shape, rows: Mask) -> Column:
    """By the claims that each pod has for itself, and its extended resources."""
    catalog, usage = index.ledger.catalog, index.ledger.claims.usage
    own = tuple(need.spec for need in shape.resource_claims if not need.claim)
    backed = tuple(
        ExactRequest(name, it.key, count)
        for name, count in shape.resources.items()
        if (it := catalog.class_for(name))
    )

    def room(account: Account) -> int:
        extended = ClaimSpec(tuple((it,) for it in backed if not account.node.allocatable.get(it.name)))
        return NodeUse(catalog.on_node(account.node), usage).room_for((*own, extended))

    return index.labels.of_accounts(("slots for claims", own, backed), room, rows)


def slots_on(account: Account, shape: Shape) -> int:
    bounds = [account.free(resource) // wanted for resource, wanted in shape.resources.items() if wanted]
    if request := shape.devices:
        devices = [each for each in account.node.devices if each.family == request.family]
        if devices and not any(each.profiles for each in devices):
            for ask in request.asks:
                bounds.append(sum(_shares(each, account.use(each.id), ask) for each in devices) // ask.count)
    return max(0, min([*bounds, _PLENTY]))


def _shares(device: Device, use: Use, ask: Ask) -> int:
    if not device.healthy or use.exclusive:
        return 0
    bounds = [device.slots - use.slots]
    if device.memory_mib:
        bounds.append((device.memory_mib - use.memory_mib) // max(1, ask.memory_on(device)))
    if ask.cores:
        bounds.append(
            int(use.is_idle) if ask.cores == WHOLE else (device.cores - use.cores) // ask.cores_on(device)
        )
    return max(0, min(bounds))


def fill_order(
    index: NodeIndex, domains: Sequence[Domain], room: Column, count: int, placed: set[str]
) -> Column:
    """A preference that puts `count` pods in few of the domains, at every tier. `domains` rise by tier."""
    preference = np.zeros(len(room), np.int64)
    leaves = list(_leaves(index, [it for it in domains if room_in(index, it, room)], room, count, placed))
    for place, leaf in enumerate(reversed(leaves), start=1):
        preference[index.labels.rows_of(leaf.nodes)] = place
    return preference


def _leaves(
    index: NodeIndex, domains: Sequence[Domain], room: Column, count: int, placed: set[str]
) -> Iterator[Domain]:
    """The roomiest of the widest tier while none holds the rest, then the tightest that does."""
    widest = {it: room_in(index, it, room) for it in domains if it.tier == domains[-1].tier}
    joined = {it for it in widest if not placed.isdisjoint(it.nodes)}
    while widest and count > 0:
        chosen = min(
            widest,
            key=lambda it: (
                it not in joined,
                (0, widest[it]) if widest[it] >= count else (1, -widest[it]),
                it.name,
            ),
        )
        inner = [it for it in domains if it.tier < chosen.tier and it.nodes <= chosen.nodes]
        yield from _leaves(index, inner, room, min(count, widest[chosen]), placed)
        yield chosen
        count -= widest.pop(chosen)


def packing_keys(state: State, index: NodeIndex, pod: Pod) -> list[Column]:
    """Keeps whole domains free. Nodes in use are left to the node policy; of the rest, fuller domains go first."""
    layers = state.topology.tree.layers
    if not layers:
        return []
    index.refresh()
    fullness, keys = index.fullness(next(filter(is_accelerator, pod.shape.resources), CPU)), []
    in_use = fullness > 0
    for layer in layers:
        rows = _rows_of(index.labels, layer)
        means = np.append(rows.sums(fullness) // rows.sizes, _PLENTY)  # A node in no domain spoils none.
        keys.append(np.where(in_use, _PLENTY + 1, means[rows.places]))
    return keys
