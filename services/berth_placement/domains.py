"""Network domains as rows of the columns: how much room each has, and which is tightest."""

from collections.abc import Iterator, Sequence

import numpy as np

from berth_model.devices import WHOLE, Ask, Device, Use
from berth_model.fabric.tree import Domain
from berth_model.ledger import Account
from berth_model.objects import Node, Pod, Shape
from berth_model.quantity import CPU, is_accelerator
from berth_model.state import State
from berth_model.value import fingerprint
from berth_placement.arrays import Column, Mask
from berth_placement.columns import Columns

_PLENTY = 2**20


def slots(columns: Columns, shape: Shape, within: Mask) -> Column:
    """At most how many such pods each node can take."""
    columns.refresh()
    rows = columns.candidates(shape) & within
    name = ("slots", fingerprint((shape.resources, shape.devices)))
    return columns.labels.of_accounts(name, lambda account: slots_on(account, shape), rows) * rows


def slots_on(account: Account, shape: Shape) -> int:
    bounds = [account.free(resource) // wanted for resource, wanted in shape.resources.items()]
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
        bounds.append((device.memory_mib - use.memory_mib) // ask.memory_on(device))
    if ask.cores:
        bounds.append(int(not use.slots) if ask.cores == WHOLE else (device.cores - use.cores) // ask.cores)
    return max(0, min(bounds))


def room_in(columns: Columns, domain: Domain, room: Column) -> int:
    return int(room[columns.labels.rows_of(domain.nodes)].sum())


def fill_order(
    columns: Columns, domains: Sequence[Domain], room: Column, count: int, placed: set[str]
) -> Column:
    """A preference that puts `count` pods in few of the domains, at every tier. `domains` rise by tier."""
    preference = np.zeros(len(room), np.int64)
    leaves = list(_leaves(columns, [it for it in domains if room_in(columns, it, room)], room, count, placed))
    for place, leaf in enumerate(reversed(leaves), start=1):
        preference[columns.labels.rows_of(leaf.nodes)] = place
    return preference


def _leaves(
    columns: Columns, domains: Sequence[Domain], room: Column, count: int, placed: set[str]
) -> Iterator[Domain]:
    """The roomiest of the widest tier while none holds the rest, then the tightest that does."""
    widest = {it: room_in(columns, it, room) for it in domains if it.tier == domains[-1].tier}
    while widest and count > 0:
        chosen = min(
            widest,
            key=lambda it: (
                placed.isdisjoint(it.nodes),
                (0, widest[it]) if widest[it] >= count else (1, -widest[it]),
                it.name,
            ),
        )
        inner = [it for it in domains if it.tier < chosen.tier and it.nodes <= chosen.nodes]
        yield from _leaves(columns, inner, room, min(count, widest[chosen]), placed)
        yield chosen
        count -= widest.pop(chosen)


def packing_keys(state: State, columns: Columns, pod: Pod) -> list[Column]:
    """Keeps whole domains free. Nodes in use are left to the node policy; of the rest, fuller domains go first."""
    tree = state.fabric.tree
    if not tree.layers or (pod.shape.node_policy or state.config.node_scheduler_policy) == "spread":
        return []
    columns.refresh()
    resource = next(filter(is_accelerator, pod.shape.resources), CPU)
    fullness, keys = columns.fullness(resource), []
    for number, layer in enumerate(tree.layers):

        def place(node: Node, layer: Sequence[Domain] = layer) -> int:
            return next((at for at, it in enumerate(layer) if node.name in it.nodes), len(layer))

        places = columns.labels.of_nodes((tree, number), place)
        totals = np.zeros(len(layer) + 1, np.int64)
        np.add.at(totals, places, fullness)
        means = totals // np.maximum(1, np.bincount(places, minlength=len(totals)))
        means[-1] = _PLENTY  # A node in no domain spoils none.
        keys.append(np.where(fullness > 0, _PLENTY + 1, means[places]))
    return keys
