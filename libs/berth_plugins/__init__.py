"""What Berth does: its filters, scorers, actions, group layouts and device families. Pure."""

from functools import cache

from berth_devices.ascend.family import Ascend
from berth_devices.ascend_vnpu.family import AscendVnpu
from berth_devices.nvidia.family import Nvidia
from berth_devices.vendors.amd import Amd
from berth_devices.vendors.cambricon import Cambricon
from berth_devices.vendors.hygon import Hygon
from berth_devices.vendors.iluvatar import Iluvatar
from berth_devices.vendors.mthreads import MooreThreads
from berth_devices.vendors.slots import Biren, Vastai
from berth_devices.vendors.whole_cards import Enflame, Metax
from berth_devices.volcano_vgpu.family import VolcanoVgpu
from berth_model.framework.registry import Registry
from berth_plugins.actions.allocate import Allocate
from berth_plugins.actions.backfill import Backfill
from berth_plugins.actions.deallocate import Deallocate
from berth_plugins.actions.move import Move
from berth_plugins.actions.preempt import Preempt
from berth_plugins.actions.promise import Promise
from berth_plugins.actions.reserve import Reserve
from berth_plugins.actions.restart import RestartJob
from berth_plugins.ascend.layout import AscendLayout
from berth_plugins.eviction_rules.backfilled import Backfilled
from berth_plugins.eviction_rules.elastic import ElasticYields
from berth_plugins.eviction_rules.moved import Moved
from berth_plugins.eviction_rules.priority import LowerPriority
from berth_plugins.eviction_rules.reclaim import Reclaim
from berth_plugins.fair_share.drf import DominantResourceFairness
from berth_plugins.filters.devices import DevicePluginFilter, DevicesFilter
from berth_plugins.filters.host_ports import HostPortsFilter
from berth_plugins.filters.maintenance import MaintenanceFilter
from berth_plugins.filters.node_groups import NodeGroupsFilter
from berth_plugins.filters.node_health import NodeHealthFilter
from berth_plugins.filters.node_rules import NodeRulesFilter
from berth_plugins.filters.numa import NumaFilter
from berth_plugins.filters.pod_affinity import PodAffinityFilter
from berth_plugins.filters.resource_claims import ResourceClaimsFilter
from berth_plugins.filters.resources import ResourcesFilter
from berth_plugins.filters.volumes import AttachLimitsFilter, VolumesFilter
from berth_plugins.scorers import preferences
from berth_plugins.scorers.devices import CloseDevices, FamilyScore, KeepAcceleratorNodes
from berth_plugins.scorers.domains import LayoutOrder, PackDomains
from berth_plugins.scorers.least_waste import LeastWastePolicy
from berth_plugins.scorers.node_policies import BestFitPolicy, BinpackPolicy, SpreadPolicy
from berth_plugins.scorers.refused_binds import AvoidRefusedBinds
from berth_plugins.scorers.resource_claims import FirstAvailable
from berth_plugins.topology.layout import NetworkLayout


@cache
def default_registry() -> Registry:
    preempt = Preempt(Backfilled, Reclaim, LowerPriority, ElasticYields)
    return Registry(
        # A node's miss is that of the first filter which it fails.
        filters=(
            NodeRulesFilter(),
            NodeGroupsFilter(),
            NodeHealthFilter(),
            MaintenanceFilter(),
            DevicePluginFilter(),
            VolumesFilter(),
            PodAffinityFilter(),
            HostPortsFilter(),
            AttachLimitsFilter(),
            NumaFilter(),
            DevicesFilter(),
            ResourceClaimsFilter(),
            ResourcesFilter(),
        ),
        # Each breaks the ties of those before it, and the pod's node policy comes last.
        scorers=(
            AvoidRefusedBinds(),
            preferences.AvoidDrainingNodes(),
            KeepAcceleratorNodes(),
            preferences.SoftTaints(),
            preferences.PreferredNodeGroups(),
            preferences.PreferredNodeAffinity(),
            preferences.PreferredPodAffinity(),
            preferences.PreferredSpread(),
            preferences.ScalingPriority(),
            preferences.FewestNumaNodes(),
            FirstAvailable(),
            FamilyScore(),
            LayoutOrder(),
            PackDomains(),
            CloseDevices(),
        ),
        node_policies=(BinpackPolicy(), SpreadPolicy(), BestFitPolicy(), LeastWastePolicy()),
        layouts=(AscendLayout, NetworkLayout),
        # The first that has a plan wins. Each names the rules under which it may evict.
        actions=(
            Allocate(),
            Backfill(),
            Deallocate(),
            Move(Moved, unless_cheaper=preempt),
            preempt,
            Reserve(),
            RestartJob(),
            Promise(),
        ),
        fair_share=DominantResourceFairness,
        device_families=(
            Nvidia(),
            AscendVnpu(),
            Ascend(),
            VolcanoVgpu(),
            Hygon(),
            Iluvatar(),
            Amd(),
            Biren(),
            Vastai(),
            Cambricon(),
            MooreThreads(),
            Metax(),
            Enflame(),
        ),
    )
