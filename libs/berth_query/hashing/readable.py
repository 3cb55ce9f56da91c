"""The text that a hashed export leaves readable. All text that is not listed here is hashed.

List a field only if the rules read its words, so that a bundle would not replay without them. docs/audit.md shows
the headings. A field of an enum or of literals needs no entry, since users cannot write into it.
"""

import re
from enum import Enum, auto

from msgspec import Struct

from berth_model.api import (
    claim_grants,
    config,
    devices,
    dra,
    objects,
    past_use,
    queues,
    reasons,
    selectors,
    snapshot,
    topology,
)
from berth_model.api import events as e
from berth_model.api import facts as rules
from berth_model.api import faults as repair
from berth_model.api import pod_rules as wants
from berth_model.api.config import devices as device_settings
from berth_model.api.config import scaling as scaling_settings
from berth_model.api.config.queues import QueueSettings
from berth_model.api.config.topology import TopologySettings
from berth_model.api.config.vendors import VendorSection

_RESOURCE_NAME = re.compile(r"\..*/")


class Kept(Enum):
    NOTHING = auto()
    ALL = auto()
    KEYS = auto()  # Of the mappings in the field.
    LABELS = auto()  # Those keys, and values that are numbers, since selectors compare them.


# Each type with the names of its fields.
READABLE: dict[str, dict[Kept, dict[type[Struct], str]]] = {
    "The keys of labels, taints and selectors, and those of their values that are numbers": {
        Kept.LABELS: {
            config.Config: "hami_node_selector node_selector",
            device_settings.NodeOvercommit: "selector",
            objects.Node: "labels",
            objects.Pod: "labels",
            rules.Namespace: "labels",
            rules.Volume: "labels",
            scaling_settings.Expression: "values",
            scaling_settings.Selector: "match_labels",
            selectors.LabelSelector: "match_labels",
            selectors.NodeRules: "selector",
            selectors.Requirement: "values",
            selectors.Taint: "value",
            selectors.Toleration: "value",
        },
        Kept.ALL: {
            objects.Pod: "repelled_on",
            scaling_settings.Expression: "key",
            selectors.Requirement: "key",
            selectors.Taint: "key",
            selectors.Toleration: "key",
            queues.SubgroupPolicy: "keys",
            wants.PodTerm: "topology_key",
            wants.Spread: "topology_key",
        },
    },
    "The names of resources": {
        Kept.KEYS: {
            objects.Allocation: "resources shares",
            objects.Node: "allocatable",
            objects.Shape: "resources",
            rules.Zone: "capacity allocatable free",
            e.PromiseTerms: "min_resources",
            past_use.MeanSnapshot: "rate excess",
            queues.PodGroup: "min_resources min_slots",
            queues.Queue: "capability deserved guarantee",
            queues.Quota: "hard",
            snapshot.GroupSnapshot: "pending",
            wants.NumaNeed: "resources",
            wants.NumaShare: "resources",
        },
        Kept.ALL: {
            **{it: " ".join(it.__struct_fields__) for it in VendorSection.__subclasses__()},
            device_settings.Chip: "resource_name resource_memory_name resource_core_name",
            device_settings.NvidiaSettings: "resource_count_name resource_memory_name resource_core_name "
            "resource_memory_percentage_name resource_priority_name",
            devices.Device: "resource",
            devices.DeviceRequest: "resource",
            e.BudgetRenewed: "resource",
            e.BudgetSpent: "resource",
            past_use.MeterSnapshot: "resource",
            past_use.UsageBudget: "resource",
            reasons.Count: "resource",
            reasons.Limit: "resource",
            reasons.Miss: "resource",
        },
    },
    "The families, models, modes and profiles of devices, also where pods select by them": {
        Kept.KEYS: {objects.Node: "problems"},
        Kept.ALL: {
            device_settings.Chip: "common_word",
            device_settings.Template: "name",
            devices.Ask: "profile",
            devices.Device: "family model mode",
            devices.DeviceFilter: "key",
            devices.DeviceRequest: "family model beside",
            devices.Grant: "profile",
            devices.Profile: "name",
        },
    },
    "The names of DRA drivers and device classes, and of the attributes, capacities and counters of devices": {
        Kept.KEYS: {
            claim_grants.ClaimGrant: "usage",
            dra.DeviceAttributes: "strings ints bools versions",
            dra.DeviceResult: "consumed",
            dra.ResourceSlice: "counters",
            dra.SliceDevice: "capacity policies counters",
        },
        Kept.ALL: {
            dra.CapacityRequest: "name",
            dra.ClaimConstraint: "attribute",
            dra.DeviceClass: "key extended_resource",
            dra.DeviceResult: "driver",
            dra.DeviceTaintRule: "driver device_class",
            dra.ExactRequest: "device_class",
            dra.ResourceSlice: "driver",
        },
    },
    "The names of storage drivers and of network tiers": {
        Kept.KEYS: {rules.AttachLimits: "by_driver"},
        Kept.ALL: {
            topology.HyperNode: "tier_name",
            topology.Reach: "tier_name",
            rules.StorageClass: "provisioner",
            rules.StorageDriver: "key",
            rules.Volume: "driver",
            TopologySettings: "levels",
        },
    },
    "Policies, the half-life, and the values of Berth's annotations and labels for topology, Ascend and faults": {
        Kept.ALL: {
            config.Config: "gpu_scheduler_policy node_scheduler_policy",
            objects.Shape: "node_policy card_policy",
            QueueSettings: "usage_half_life",
            devices.DeviceRequest: "policy",
            queues.Membership: "marks recovery",
            queues.PodGroup: "marks recovery",
        },
    },
    "Kubernetes' own words: kinds, phases, states, operators, effects, protocols, access modes and rejections": {
        Kept.ALL: {
            e.FactRemoved: "kind",
            objects.PodStatus: "rejected",
            rules.Claim: "access_modes",
            rules.Volume: "access_modes",
            selectors.Requirement: "operator",
            selectors.Taint: "effect",
            selectors.Toleration: "operator effect",
            queues.PodGroup: "phase",
            queues.Queue: "state",
            wants.HostPort: "protocol",
        },
    },
    "The resource versions of pods and resource claims, and the ids of batches": {
        Kept.ALL: {
            claim_grants.ClaimGrant: "version",
            dra.ResourceClaim: "version",
            objects.Pod: "version",
            repair.Start: "batch",
        },
    },
}

BY_FIELD = {
    (owner, field): kept
    for section in READABLE.values()
    for kept, owners in section.items()
    for owner, fields in owners.items()
    for field in fields.split()
}


def kept_of(owner: Struct, field: str) -> Kept:
    match owner, field:
        case devices.DeviceFilter(by="model" | "mode"), "values":
            return Kept.ALL
        case e.FactRemoved(kind=kind), "key" if kind in (rules.StorageDriver.kind(), dra.DeviceClass.kind()):
            return Kept.ALL
        case (dra.ExactRequest(), "name") | (dra.DeviceResult() | reasons.Miss(), "request"):
            # It is named after an extended resource. The names that users give to requests have no dots.
            if _RESOURCE_NAME.search(getattr(owner, field)):
                return Kept.ALL
    return BY_FIELD.get((type(owner), field), Kept.NOTHING)
