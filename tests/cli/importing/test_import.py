"""`berth import` keeps what the old scheduler did, and accounts for all that it was given."""

import asyncio
import json

import pytest
import yaml
from typer.testing import CliRunner

from berth_cli.main import app
from berth_kube.client import connect
from berth_model.errors import BadInput
from berth_runtime.config import read_config

CONF = """
actions: "enqueue, allocate, backfill, reclaim, shuffle"
tiers:
- plugins:
  - {name: priority, enableJobOrder: false}
  - {name: gang, enablePreemptable: false}
  - {name: sla, arguments: {sla-waiting-time: 1h30m}}
- plugins:
  - {name: capacity, enableHierarchy: true}
  - {name: predicates, arguments: {predicate.TaintTolerationEnable: false, predicate.GPUSharingEnable: false}}
  - {name: deviceshare, arguments: {deviceshare.VGPUEnable: true, deviceshare.SchedulePolicy: binpack}}
  - {name: tdm, arguments: {tdm.evict.period: 1m}}
  - {name: in-house}
configurations:
- {name: allocate, arguments: {madeUp: 1}}
metrics: {type: prometheus}
"""
DEVICES = (
    "nvidia: {resourceMemoryName: example.com/vram, defaultCores: 10, deviceSplitCount: 4}\nkunlun: {x: y}\n"
)


def run(*arguments, text=None):
    return CliRunner().invoke(app, ["import", *map(str, arguments)], input=text, catch_exceptions=False)


@pytest.fixture
def imported(tmp_path):
    """The configuration as Berth then reads it, and the verdict on each item."""

    def import_files(*documents):
        files = [tmp_path / f"{number}.yaml" for number in range(len(documents))]
        for file, document in zip(files, documents, strict=True):
            file.write_text(document if isinstance(document, str) else yaml.safe_dump(document))
        (tmp_path / "berth.yaml").write_text(run("-f", *files).stdout)
        account = json.loads(run("-f", *files, "-o", "json").stdout)["account"]
        return read_config(tmp_path / "berth.yaml"), {it["item"]: it["verdict"] for it in account}

    return import_files


def conf(actions, *plugins, **more):
    plugins = [{"name": it} if isinstance(it, str) else it for it in plugins]
    return {"actions": actions, "tiers": [{"plugins": plugins}], **more}


def config_map(name, key, text):
    return {"kind": "ConfigMap", "metadata": {"name": name}, "data": {key: text}}


def deployment(name, mounts, *args):
    container = {"name": "scheduler", "image": "scheduler", "args": list(args)}
    spec = {"containers": [container], "volumes": [{"name": "config", "configMap": {"name": mounts}}]}
    template = {"metadata": {"labels": {"app": name}}, "spec": spec}
    return {
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    }


def test_every_action_plugin_and_argument_is_accounted_for(imported):
    config, verdicts = imported(CONF)
    assert (config.scheduler_names, config.gpu_scheduler_policy) == (("berth", "volcano"), "binpack")
    assert (config.eviction.reclaim, config.eviction.preempt, config.gangs.reserve_after_seconds) == (
        True,
        False,
        5400,
    )
    assert [item for item, verdict in verdicts.items() if verdict == "not supported"] == [
        "action shuffle",
        "plugin priority: enableJobOrder",
        "plugin predicates: predicate.TaintTolerationEnable",
        "plugin tdm",
        "plugin tdm: tdm.evict.period",
        "plugin in-house",
        "configuration allocate: madeUp",
        "metrics",
    ]
    written = yaml.safe_load(CONF)
    plugins = [it for tier in written["tiers"] for it in tier["plugins"]]
    keys = [f"plugin {it['name']}: {key}" for it in plugins for key in (*it, *it.get("arguments", ()))]
    items = [
        *(f"action {it}" for it in written["actions"].split(", ")),
        *(f"plugin {it['name']}" for it in plugins),
    ]
    assert verdicts.keys() >= {*items, *(it for it in keys if not it.endswith((": name", ": arguments")))}
    assert "not supported  plugin tdm: revocable zones" in run("-f", "-", text=CONF).stderr


EVICTIONS = {
    "as Volcano ships": ({"custom": {"scheduler_replicas": 2}}, False, False),
    "the chart's other file": (
        {"basic": {"scheduler_config_file": "config/volcano-scheduler-ci.conf"}},
        True,
        True,
    ),
    "an override": ({"custom": {"scheduler_config_override": CONF}}, True, False),
    "a ConfigMap": (config_map("any", "volcano-scheduler.conf", CONF), True, False),
    "in a list": ({"kind": "List", "items": [config_map("any", "my.conf", CONF)]}, True, False),
    "preempt alone": (conf("allocate,preempt", "priority"), False, True),
    "by gangs": (conf("allocate, gangreclaim, gangpreempt", "gang"), True, True),
    "no plugin finds a job starving": (
        conf("allocate, preempt, reclaim", "conformance", "capacity"),
        False,
        False,
    ),
    "nor one that is told not to": (
        conf("preempt", {"name": "priority", "enableJobStarving": False}),
        False,
        False,
    ),
    "drf alone reclaims nothing": (conf("allocate, preempt, reclaim", "priority", "drf"), False, True),
    "but by its hierarchy": (
        conf("reclaim", "priority", {"name": "drf", "enableHierarchy": True}),
        True,
        False,
    ),
    "no plugin lets a pod go": (
        conf("allocate, preempt, reclaim", {"name": "priority", "enablePreemptable": "false"}, "binpack"),
        False,
        False,
    ),
}


@pytest.mark.parametrize(("document", "reclaim", "preempt"), EVICTIONS.values(), ids=EVICTIONS)
def test_each_kind_of_eviction_stays_as_it_was(imported, document, reclaim, preempt):
    eviction = imported(document)[0].eviction
    assert (eviction.reclaim, eviction.preempt) == (reclaim, preempt)


def test_it_says_where_berth_preempts_more(imported):
    item = "plugin gang, for preempt"
    assert imported(conf("preempt", "priority", "gang"))[1][item] == "not supported"
    assert item not in imported(conf("preempt", "priority", {"name": "gang", "enablePreemptable": False}))[1]
    assert "Berth also preempts for shared devices" in run("-f", "-", text=DEVICES).stderr
    assert "for Volcano's sake" in run("-f", "-", text=f"{DEVICES}---{CONF}").stderr


@pytest.mark.parametrize(
    ("plugins", "policy"),
    [
        (["nodeorder", "binpack"], "binpack"),
        (["nodeorder"], "spread"),
        (["nodeorder", {"name": "binpack", "enableNodeOrder": False}], "spread"),
        (
            [{"name": "nodeorder", "arguments": {"leastrequested.weight": 0, "mostrequested.weight": "1"}}],
            "binpack",
        ),
        (["nodeorder", "volcano-npu_v7.0_linux-aarch64"], "binpack"),
        (
            [
                "nodeorder",
                {
                    "name": "resource-strategy-fit",
                    "arguments": {"resources": {"x": {"type": "MostAllocated"}}},
                },
            ],
            "binpack",
        ),
    ],
)
def test_the_heavier_of_packing_and_spreading_is_the_node_policy(imported, plugins, policy):
    assert imported(conf("allocate", *plugins))[0].node_scheduler_policy == policy


def test_ascends_parameters_keep_their_meaning(imported):
    arguments = {"grace-over-time": "60", "nslb-version": 2.0, "reserve-nodes": "0", "shared-tor-num": "1"}
    config, _ = imported(
        conf("allocate", "volcano-npu_v6", configurations=[{"name": "init-params", "arguments": arguments}])
    )
    it = config.ascend
    assert (config.faults.grace_seconds, it.nslb_version, it.reserve_nodes, it.shared_tor_num) == (
        60,
        "2.0",
        2,
        1,
    )
    assert it.use_cluster_info_manager


def test_hamis_values_with_volcanos_beside_them(imported):
    nodes = [{"name": "big", "devicememoryscaling": 2, "enablegetpreferredallocation": True}]
    values = {
        "schedulerName": "gpus",
        "resourceMem": "example.com/mem",
        "scheduler": {
            "overwriteEnv": "true",
            "defaultSchedulerPolicy": {"nodeSchedulerPolicy": "spread", "gpuSchedulerPolicy": "binpack"},
            "admissionWebhook": {
                "whitelistNamespaces": ["infra"],
                "objectSelector": {"matchLabels": {"a": "b"}},
            },
        },
        "devicePlugin": {
            "nvidiaNodeSelector": {"gpu": None, "pool": 7},
            "nodeConfiguration": {"config": json.dumps({"nodeconfig": nodes})},
        },
    }
    config, verdicts = imported(values)
    nvidia = config.device_config.nvidia
    assert (config.scheduler_names, config.node_scheduler_policy) == (("berth", "gpus"), "spread")
    assert (nvidia.resource_memory_name, nvidia.overwrite_env) == ("example.com/mem", True)
    assert (config.hami_node_selector, config.hami_preferred_allocation) == ({"pool": "7"}, True)
    assert (config.webhook.skip_namespaces, config.overcommit.nodes[0].device_memory_scaling) == (
        ("infra",),
        2,
    )
    assert None not in (config.device_config.amd, config.device_config.enflame)
    assert verdicts["scheduler.admissionWebhook.objectSelector"] == "not supported"

    config, verdicts = imported(values, DEVICES, {"custom": {"scheduler_name": "batch"}})
    assert (config.scheduler_names, config.node_scheduler_policy) == (("berth", "batch", "gpus"), "binpack")
    assert config.device_config.nvidia.resource_memory_name == "example.com/vram"
    assert (
        verdicts["scheduler.defaultSchedulerPolicy.nodeSchedulerPolicy"]
        == verdicts["kunlun"]
        == "not supported"
    )


BAD = {
    "another file": (["replicas: 3"], "it is none of volcano-scheduler.conf"),
    "empty values": (["null"], "helm get values --all"),
    "no actions": (["tiers: []"], "it lists no actions"),
    "a list of actions": (["actions: [allocate]"], r"Expected `str`, got `array` - at `\$.actions`"),
    "a wrong policy": (
        [{"scheduler": {"defaultSchedulerPolicy": {"nodeSchedulerPolicy": "binpak"}}}],
        "did you mean binpack",
    ),
    "a wrong wait": (
        [conf("allocate", {"name": "sla", "arguments": {"sla-waiting-time": "soon"}})],
        "such as 1h30m",
    ),
    "two configurations": ([CONF, conf("allocate")], "are two configurations of Volcano"),
    "a file that is not given": ([{"basic": {"scheduler_config_file": "mine.conf"}}], "import that file too"),
    "flags alone": ([deployment("v", "c", "--scheduler-conf=/x.conf")], "its ConfigMap is missing"),
}


@pytest.mark.parametrize(("documents", "message"), BAD.values(), ids=BAD)
def test_what_cannot_be_imported_is_refused_with_its_cause(imported, documents, message):
    with pytest.raises(BadInput, match=message):
        imported(*documents)


async def test_the_schedulers_of_a_cluster_are_found_by_their_flags(kubeconfig):
    objects = [
        config_map("batch", "", "") | {"data": {"x.conf": CONF, "ci.conf": "actions: preempt\ntiers: []"}},
        config_map("unused", "volcano-scheduler.conf", "actions: preempt\ntiers: []"),
        config_map("devices", "device-config.yaml", DEVICES),
        deployment(
            "one",
            "batch",
            "-c",
            "umask 027; /run --scheduler-conf=/c/x.conf --scheduler-name a --node-selector=pool:x 2>&1",
        ),
        deployment(
            "two",
            "devices",
            "--http_bind=0.0.0.0:443",
            "--scheduler-name=b",
            "--force-overwrite-default-scheduler=false",
        ),
    ]
    optional = {"name": "more", "configMap": {"name": "absent", "optional": True}}
    objects[-1]["spec"]["template"]["spec"]["volumes"].append(optional)
    async with connect(kubeconfig) as api:
        with pytest.raises(BadInput, match="no Deployment in the cluster runs"):
            await asyncio.to_thread(run, "--kubeconfig", kubeconfig)
        await api.post("/api/v1/namespaces", {"metadata": {"name": "old"}})
        paths = {
            "ConfigMap": "/api/v1/namespaces/old/configmaps",
            "Deployment": "/apis/apps/v1/namespaces/old/deployments",
        }
        try:
            for each in objects:
                await api.post(
                    paths[each["kind"]],
                    each | {"spec": each["spec"] | {"replicas": 0}} if "spec" in each else each,
                )
            result = await asyncio.to_thread(run, "--kubeconfig", kubeconfig)
        finally:
            for path in paths.values():
                await api.delete(path)
    settings = yaml.safe_load(result.stdout)
    assert (settings["schedulerNames"], settings["nodeSelector"]) == (["berth", "a", "b"], {"pool": "x"})
    assert settings["eviction"] == {"reclaim": True, "preempt": False}
    assert "nodeSelector confines the pods of both" in result.stderr
    assert settings["webhook"] == {"forceOverwriteDefaultScheduler": False}
    assert settings["deviceConfig"] == {
        "nvidia": {"resourceMemoryName": "example.com/vram", "defaultCores": 10}
    }
