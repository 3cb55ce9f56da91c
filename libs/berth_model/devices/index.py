"""Finds the families that an object concerns, so that a vendor which a cluster lacks costs it nothing."""

from collections.abc import Collection, Sequence
from functools import lru_cache

from berth_model.api.config import Config
from berth_model.api.config.devices import DeviceConfig
from berth_model.devices.family import Families, Family, HasKeys, Names, NodeView, PodView


class FamilyIndex:
    """Each answer is in the registry's order."""

    def __init__(self, families: tuple[Family, ...], settings: DeviceConfig) -> None:
        self.families, config = families, Config(device_config=settings)
        self._keys_of = {it: it.keys(settings) if isinstance(it, HasKeys) else None for it in families}
        self._always = tuple(family for family, keys in self._keys_of.items() if keys is None)
        self._keys = frozenset().union(*filter(None, self._keys_of.values()))
        self.virtual_resources = frozenset().union(*(it.virtual_resources(config) for it in families))
        self.names = all_names(families, settings)

    def of_pod(self, pod: PodView) -> Sequence[Family]:
        return self.having(*(container.resources for container in pod.containers))

    def of_node(self, node: NodeView) -> Sequence[Family]:
        return self.having(node.annotations, node.capacity)

    def having(self, *groups: Collection[str]) -> Sequence[Family]:
        """Those that any of these resources or annotations concern."""
        if all(map(self._keys.isdisjoint, groups)):
            return self._always
        found = {key for group in groups for key in self._keys.intersection(group)}
        return [it for it, keys in self._keys_of.items() if keys is None or not keys.isdisjoint(found)]

    def is_handover_key(self, key: str, config: Config) -> bool:
        return any(family.is_handover_key(key, config) for family in self.having((key,)))


def all_names(families: Collection[Family], settings: DeviceConfig) -> Names:
    declared = [Names(), *(family.names(settings) for family in families)]
    return Names(*(tuple(name for names in field for name in names) for field in zip(*declared, strict=True)))


_index = lru_cache(maxsize=8)(FamilyIndex)


def index_of(families: Families, config: Config) -> FamilyIndex:
    return _index(tuple(families.values()), config.device_config)
