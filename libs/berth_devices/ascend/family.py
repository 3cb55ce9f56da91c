"""The family of Huawei's Ascend plugin, started with `-volcanoType=true`."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from berth_devices.ascend import wire
from berth_devices.ascend.chips import Pick, pick
from berth_devices.ascend.forms import FORMS, Form, describe_sizes
from berth_devices.ascend.request import ChipTerms, terms_of
from berth_devices.ascend_vnpu.request import chips_by_resource
from berth_devices.hami import amounts
from berth_model.api.ascend import NPU, Health
from berth_model.api.config import Config
from berth_model.api.config.devices import DeviceConfig
from berth_model.api.devices import WHOLE, Ask, Device, DeviceRequest, Grant, Stage
from berth_model.api.objects import Allocation, Node, Phase, Pod
from berth_model.api.reasons import Cause, Miss
from berth_model.devices.family import (
    Amendment,
    ContainerView,
    Handover,
    Names,
    NodeLock,
    NodeView,
    PodView,
    UnservedEntry,
)
from berth_model.errors import BadInput
from berth_model.ledger import Account

_RESOURCES = tuple(wire.VENDOR + model for model in wire.MODELS)
_WRITTEN = (*_RESOURCES, wire.PREDICATE_TIME, wire.REAL, wire.KUBELET_VIEW, wire.CONFIGURATION)
_OPERATOR_LABEL = "training.kubeflow.org/operator-name"
_310P = "huawei.com/Ascend310P"


class Ascend:
    name = NPU
    devices_are_alike = False
    release_delay_ms = 0
    frees_after_init = True
    lock: NodeLock | None = None

    def names(self, settings: DeviceConfig) -> Names:
        return Names(model_counts=_RESOURCES)

    def virtual_resources(self, config: Config) -> frozenset[str]:
        return frozenset()

    def read_devices(self, node: NodeView, config: Config) -> tuple[Device, ...]:
        return wire.read_chips(node) if wire.BASE_INFOS in node.annotations else ()

    def lint_node(self, node: NodeView, config: Config) -> dict[str, str]:
        if wire.BASE_INFOS in node.annotations and _310P in node.allocatable and not _is_ours(_310P, config):
            return {_310P: "pods that ask for it are taken to mean HAMi's plugin; set ascend.claim310P"}
        return {}

    def read_request(self, pod: PodView, config: Config) -> DeviceRequest | None:
        asks = _asks(pod, config)
        if len(asks) > 1:
            raise BadInput("its NPUs are split over containers or kinds; ask for them all in one container")
        if asks and asks[0][1].stage is not Stage.APP:
            raise BadInput("an init container asks for NPUs; the plugin serves only a regular container")
        return self.guess_request(pod, config) if asks else None

    def guess_request(self, pod: PodView, config: Config) -> DeviceRequest | None:
        for position, container in enumerate(pod.containers):
            for resource in _RESOURCES:
                if container.resources.get(resource, "0") != "0" and _is_ours(resource, config):
                    ask = Ask(position, _count(container, resource), cores=WHOLE)
                    model = resource.removeprefix(wire.VENDOR)
                    return DeviceRequest(NPU, len(pod.containers), (ask,), resource=resource, model=model)
        return None

    def unsupported(self, pod: PodView, config: Config) -> list[str]:
        names = (name for container in pod.containers for name in container.resources)
        return [
            f"the resource {name}"
            for name in names
            if name.startswith(("huawei.com/Ascend", "huawei.com/npu"))
            and name not in _RESOURCES
            and name not in chips_by_resource(config.device_config)
        ]

    def lint(self, pod: PodView, config: Config) -> list[str]:
        return []

    def amend(self, container: ContainerView, pod: PodView, config: Config) -> Amendment:
        return Amendment({}, {})

    def is_handover_key(self, key: str, config: Config) -> bool:
        return key in _WRITTEN

    def read_grants(self, pod: PodView, config: Config) -> tuple[Grant, ...]:
        request = self.guess_request(pod, config)
        if request is None:
            return ()
        names = wire.read_list(pod.annotations, wire.REAL) or wire.read_list(
            pod.annotations, request.resource
        )
        return _grants(request, names)

    def find_entry(self, annotations: Mapping[str, str], bound_to: str, phase: str) -> UnservedEntry | None:
        # A pod without a `predicate-time` is served last, but it is served. HAMi has JSON under the same keys.
        lists_chips = any(not annotations.get(key, "[").startswith("[") for key in _RESOURCES)
        if not lists_chips or annotations.get(wire.PREDICATE_TIME) == wire.CONSUMED:
            return None
        is_active = bound_to and phase in (Phase.PENDING, Phase.RUNNING)
        return UnservedEntry(bound_to, {wire.PREDICATE_TIME: wire.CONSUMED}) if is_active else None

    def choose(self, request: DeviceRequest, account: Account, config: Config) -> tuple[Grant, ...] | Miss:
        found = _pick(request, account)
        if isinstance(found, Miss):
            return found
        return _grants(request, (f"{request.model}-{chip}" for chip in found.chips))

    def score(self, request: DeviceRequest, account: Account) -> int:
        found, health = _pick(request, account), account.node.health or Health()
        return 0 if isinstance(found, Miss) else found.score - bool(health.degraded or health.sub_healthy)

    def recheck(self, request: DeviceRequest, grants: Sequence[Grant], account: Account) -> Miss | None:
        names = [grant.device for grant in grants]
        if len(names) != request.asks[0].count or tuple(grants) != _grants(request, names):
            return Miss(Cause.CHANGED)
        found = _pick(request, account, among=set(names))
        return found if isinstance(found, Miss) else None

    def assume_worst(self, request: DeviceRequest, account: Account) -> tuple[Grant, ...]:
        return _grants(request, (device.id for device in _chips(request, account.node)))

    def failed_devices(self, request: DeviceRequest, held: Sequence[str], node: Node) -> list[str]:
        # A chip that is being reset takes no new pod either, and is no fault.
        return [chip for chip in held if node.health and chip in node.health.unhealthy]

    def quota_use(self, request: DeviceRequest, grants: Sequence[Grant], config: Config) -> dict[str, int]:
        return {}

    def handover(self, request: DeviceRequest, allocation: Allocation, now_ms: int) -> Handover:
        annotations = {
            request.resource: ",".join(grant.device for grant in allocation.grants),
            wire.PREDICATE_TIME: str(now_ms * 1_000_000),
        }
        return Handover(annotations | (wire.post_annotations(allocation.post) if allocation.post else {}), {})

    def describe(self, pod: Pod, allocation: Allocation, node: Node) -> dict[str, str]:
        """The plugin adds these itself, with what the pod really got. But it cannot for a whole node, and
        leaves a pod alone that has them from a former life. Operators' pods get them at once, as upstream."""
        chips = [grant.device for grant in allocation.grants]
        takes_all = len(chips) == sum(device.family == NPU for device in node.devices)
        if not (takes_all or pod.status.has_old_record or _OPERATOR_LABEL in pod.labels):
            return {}
        return {wire.REAL: ",".join(chips), wire.CONFIGURATION: wire.configuration(pod, chips, node)}


def _is_ours(resource: str, config: Config) -> bool:
    return (resource == _310P and config.ascend.claim_310p) or resource not in chips_by_resource(
        config.device_config
    )


def _asks(pod: PodView, config: Config) -> list[tuple[str, ContainerView]]:
    return [
        (resource, container)
        for container in pod.containers
        for resource in _RESOURCES
        if resource in container.resources
        and _is_ours(resource, config)
        and amounts.read_number(container, resource, wire.MAX_CHIPS)
    ]


def _count(container: ContainerView, resource: str) -> int:
    try:
        return amounts.read_number(container, resource, wire.MAX_CHIPS) or 1
    except BadInput:
        return wire.MAX_CHIPS


def _grants(request: DeviceRequest, names: Iterable[str]) -> tuple[Grant, ...]:
    return _grants_for(request.asks[0].container, tuple(names))


@lru_cache(maxsize=1024)
def _grants_for(container: int, names: tuple[str, ...]) -> tuple[Grant, ...]:
    """Chips have the same names on every node, so the pods of a job share one tuple."""
    return tuple(Grant(name, 0, WHOLE, container, exclusive=True) for name in names)


def _chips(request: DeviceRequest, node: Node) -> list[Device]:
    return [device for device in node.devices if device.family == NPU and device.model == request.model]


def _pick(request: DeviceRequest, account: Account, among: set[str] | None = None) -> Pick | Miss:
    node, terms, count = account.node, terms_of(request), request.asks[0].count
    chips, health = _chips(request, node), node.health or Health()
    if not chips:
        return Miss(Cause.NO_RESOURCE, request.resource)
    if health.problem or not health.lists_chips:
        missing = f"the ConfigMap kube-system/mindx-dl-deviceinfo-{node.name}, or ClusterD's copy, is missing"
        return Miss(Cause.BAD_REGISTRATION, detail=health.problem or missing)
    name = terms.form or chips[0].mode
    form = _suitable_form(name, node, len(chips), count, terms)
    if isinstance(form, Miss):
        return form
    healthy = [chip for chip in chips if chip.healthy]
    cut_off = health.network_down if terms.needs_network and form.has_network else ()
    usable = [chip for chip in healthy if chip.id not in cut_off and (among is None or chip.id in among)]
    free = [chip.index for chip in usable if not account.use(chip.id).slots]
    if found := pick(form, free, count, len(healthy), terms.distributed):
        return found
    if not pick(form, [chip.index for chip in usable], count, len(healthy), terms.distributed):
        return Miss(Cause.DEVICE_UNHEALTHY)
    if len(free) < count:
        return Miss(Cause.RESOURCE, request.resource, count, len(free))
    listed = ", ".join(map(str, free))
    return Miss(Cause.DEVICE_LAYOUT, detail=f"of the free chips {listed}, no {count} lie as {name} needs")


def _suitable_form(name: str, node: Node, chips: int, count: int, terms: ChipTerms) -> Form | Miss:
    form = FORMS.get(name)
    if form is None:
        return Miss(Cause.CHIP_FORM, detail=f"the accelerator-type {name} is unsupported")
    if form.node_label and node.labels.get(form.node_label[0]) != form.node_label[1]:
        return Miss(Cause.SELECTOR, detail="=".join(form.node_label))
    if chips > form.most_chips > 0:
        return Miss(
            Cause.CHIP_FORM, detail=f"a {name} server has {form.most_chips} chips, and it has {chips}"
        )
    if count not in (sizes := form.sizes_for(terms.distributed)):
        return Miss(
            Cause.CHIP_FORM, detail=f"on {name} a pod asks for {describe_sizes(sizes)} chips, not {count}"
        )
    return Miss(Cause.TOO_FEW_DEVICES, wanted=count, free=chips) if count > chips else form
