"""Keys that do nothing where they stand. All families' are compared at once, since they are much alike."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from berth_model.api.config import Config
from berth_model.api.config.devices import DeviceConfig
from berth_model.devices.family import NODE_POLICY, Families, Family, PodView
from berth_model.devices.index import FamilyIndex, all_names, index_of
from berth_model.text import nearest_spelling, printable


def lint_devices(families: Families, pod: PodView, config: Config) -> list[str]:
    """Likely mistakes that do not keep the pod from running, as sentences."""
    index = index_of(families, config)
    own = (warning for family in index.of_pod(pod) for warning in family.lint(pod, config))
    return [*_misplaced_keys(index, pod, config), *own]


def _misplaced_keys(index: FamilyIndex, pod: PodView, config: Config) -> Iterator[str]:
    names, is_suspect = index.names, _suspect(index.families).search
    for key in pod.annotations:
        if key in names.sizes:
            yield f"{key} is an annotation here, where it does nothing; put it under the container's limits."
    for key in filter(is_suspect, pod.annotations):
        # What is written at bind can be one letter from what users write: vgpu-node, vgpu-mode.
        if not (key in names.annotations or key in names.sizes or index.is_handover_key(key, config)):
            concerned = _names(tuple(index.of_pod(pod)), config.device_config)
            yield from _near_misses("annotation", (key,), (NODE_POLICY, *concerned.annotations))
    resources = dict.fromkeys(
        name
        for each in pod.containers
        for name in filter(is_suspect, each.resources)
        if name not in names.counts and name not in names.model_counts and name not in names.unrelated
    )
    for name in (it for it in resources if it not in names.sizes):
        # Every vendor has a `gpu` and a `gpumem`, so a slip needs nearly its name, or a pod that concerns it.
        vendor, concerned = name.rpartition("/")[0], _names(tuple(index.of_pod(pod)), config.device_config)
        sizes = (*concerned.sizes, *_of_vendor(vendor, names.sizes))
        valid = sizes if _meant(name, sizes) else _of_vendor(vendor, names.counts)
        yield from _near_misses("resource", (name,), valid)


_names = lru_cache(maxsize=64)(all_names)


@lru_cache(maxsize=8)
def _suspect(families: tuple[Family, ...]) -> re.Pattern[str]:
    """Keys that could be meant for a family: those with "gpu", or with the vendor of a name that lacks it."""
    names = (name for field in all_names(families, DeviceConfig()) for name in field if "gpu" not in name)
    vendors = {re.escape(re.split("[./]", name)[0]) for name in (NODE_POLICY, *names)}
    return re.compile("|".join(("gpu", "scheduler.policy", *sorted(vendors))), re.IGNORECASE)


def _near_misses(kind: str, written: Iterable[str], valid: tuple[str, ...]) -> Iterator[str]:
    for key in written:
        if key not in valid and (meant := _meant(key, valid)):
            yield f"The {kind} {printable(key, 320)} is unknown; did you mean {meant}?"


@lru_cache(maxsize=256)
def _of_vendor(vendor: str, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(each for each in names if nearest_spelling(vendor, [each.rpartition("/")[0]], cutoff=0.75))


@lru_cache(maxsize=4096)
def _meant(key: str, valid: tuple[str, ...]) -> str | None:
    # A vendor's keys share a prefix, so the names alone decide whether two are alike.
    alike = [each for each in valid if nearest_spelling(_name(key), [_name(each)], cutoff=0.8)]
    return nearest_spelling(key, alike, cutoff=0.6)


def _name(key: str) -> str:
    return key.rpartition("/")[2].replace("memory", "mem")
