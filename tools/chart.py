"""The files of the chart that follow from Berth's code."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from berth_cli.commands.run import CompatibleMetrics
from berth_model.api.config import Config
from berth_model.api.config.card_policy import WORDS
from berth_model.api.config.section import Section
from berth_plugins import default_registry
from tools.markdown import without_links
from tools.meanings import meanings

CHART = Path(__file__).parents[1] / "helm" / "berth"

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
WORD: Schema = {"type": "string", "minLength": 1}
FLAG: Schema = {"type": "boolean"}
OBJECT: Schema = {"type": "object"}
OBJECTS: Schema = {"type": "array", "items": OBJECT}
LABELS: Schema = {"type": "object", "additionalProperties": TEXT}
REPLICAS: Schema = {"type": "integer", "minimum": 1}
QUANTITY: Schema = {"type": ["string", "number"], "pattern": r"^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i)?$"}
# Keys that the templates can do without.
OPTIONAL = {
    "streamReplicas",
    "resources",
    "imagePullSecrets",
    "nodeSelector",
    "tolerations",
    "podAnnotations",
    "extraEnv",
}


def section(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def one_of(*words: str) -> Schema:
    return {"enum": list(words)}


def _descendants(base: type[Section]) -> list[type[Section]]:
    return [base, *(each for child in base.__subclasses__() for each in _descendants(child))]


def config_schema() -> Schema:
    generated = default_registry().json_schema(Config)
    sections = {each.__name__: each for each in _descendants(Section)}

    def inlined(part: Any, closed: bool) -> Any:
        if isinstance(part, list):
            return [inlined(each, closed) for each in part]
        if not isinstance(part, dict):
            return part
        if name := part.get("$ref", "").rpartition("/")[2]:
            # HAMi's device-config.yaml is taken as it is, with the keys that are for its plugins.
            return inlined(generated["$defs"][name], closed and name != "DeviceConfig")
        kept = {key: part[key] for key in part if key not in ("title", "description", "default")}
        if "properties" in part:
            kept["properties"] = {key: inlined(each, closed) for key, each in part["properties"].items()}
            kept["additionalProperties"] = not closed
            for key, meaning in meanings(sections[part["title"]]).items():
                kept["properties"][key]["description"] = without_links(meaning)
        if "pattern" in part:
            kept["pattern"] = part["pattern"].replace(r"\Z", "$")  # Helm's expressions are Go's.
        return {
            key: it if key == "properties" else inlined(it, closed) for key, it in kept.items() if it != []
        }

    schema: Schema = inlined({"$ref": generated["$ref"]}, closed=True)
    word = f" *({'|'.join(WORDS)}) *"
    schema["properties"]["gpuSchedulerPolicy"]["pattern"] = f"^{word}(,{word})*$"
    return schema


def values_schema() -> Schema:
    config = config_schema()
    policies = {key: config["properties"][key] for key in ("nodeSchedulerPolicy", "gpuSchedulerPolicy")}
    amounts = {"type": "object", "additionalProperties": QUANTITY}
    resources = section(requests=amounts, limits=amounts)
    service = section(replicas=REPLICAS, resources=resources)
    image = {"registry": TEXT, "repository": WORD, "tag": TEXT}
    variable = section(name=WORD, value=TEXT, valueFrom=OBJECT) | {"required": ["name"]}
    external = {"secretName": TEXT, "urlKey": WORD, "caKey": TEXT}
    external_nats = dict.fromkeys(("credsKey", "certKey", "keyKey"), TEXT) | {
        "streamReplicas": {"type": "integer", "minimum": 0, "maximum": 5}
    }
    cert_manager = section(issuerRef=section(name=WORD, kind=WORD, group=WORD))
    bundled = section(
        image=section(**image), storage=section(size=QUANTITY, className=TEXT), resources=resources
    )
    return {"$schema": "http://json-schema.org/draft-07/schema#"} | section(
        **{"global": OBJECT},  # Helm adds it where this is a subchart.
        config=config,
        scheduler=section(defaultSchedulerPolicy=section(**policies)),
        image=section(**image, pullPolicy=one_of("Always", "IfNotPresent", "Never")),
        imagePullSecrets={"type": "array", "items": section(name=WORD)},
        nodeSelector=LABELS,
        tolerations=OBJECTS,
        priorityClassName=TEXT,
        podAnnotations=LABELS,
        podLabels=LABELS,
        services=section(
            watcher=service, queueManager=service, placement=service, inventory=service, binder=service
        ),
        extraEnv={"type": "array", "items": variable},
        postgres=section(external=section(**external), bundled=bundled),
        nats=section(external=section(**external, **external_nats), bundled=bundled),
        webhook=section(
            enabled=FLAG,
            replicas=REPLICAS,
            failurePolicy=one_of("Ignore", "Fail"),
            certManager=cert_manager,
            resources=resources,
        ),
        visibility=section(
            enabled=FLAG,
            replicas=REPLICAS,
            groups={"type": "array", "items": WORD},
            databaseSecretName=TEXT,
            certManager=cert_manager,
            resources=resources,
        ),
        console=section(
            enabled=FLAG,
            hosts={"type": "array", "items": TEXT | {"pattern": "^[A-Za-z0-9._-]+$"}},
            address=WORD,
            tokenSecretName=TEXT,
            kubernetesTokens=FLAG,
            databaseSecretName=TEXT,
            resources=resources,
        ),
        networkPolicy=section(
            enabled=FLAG, metricsFrom=OBJECTS, postgresFrom=OBJECTS, natsFrom=OBJECTS, consoleFrom=OBJECTS
        ),
        logs=section(format=one_of("json", "text")),
        tracing=section(
            endpoint=TEXT | {"pattern": "^(https?://.+)?$"},
            sampleRatio={"type": "number", "minimum": 0, "maximum": 1},
        ),
        metrics=section(
            compatible={"type": "array", "items": one_of(*CompatibleMetrics)},
            serviceMonitor=section(enabled=FLAG, interval=TEXT | {"pattern": "^[0-9]+[smh]$"}, labels=LABELS),
            prometheusRule=section(enabled=FLAG, labels=LABELS),
            dashboard=section(enabled=FLAG, labels=LABELS),
        ),
    )


def requiring(schema: Schema, defaults: Any) -> Schema:
    """Helm drops a key that is left blank, with its default. A template would then fail without naming it."""
    if not (defaults and "properties" in schema):
        return schema
    needed = {key: it for key, it in defaults.items() if key not in OPTIONAL and it != ""}
    properties = {key: requiring(it, needed.get(key)) for key, it in schema["properties"].items()}
    return schema | {"properties": properties, "required": list(needed)}


def generated_files() -> dict[Path, str]:
    schema = requiring(values_schema(), yaml.safe_load((CHART / "values.yaml").read_text()))
    return {
        CHART / "values.schema.json": json.dumps(schema, indent=2) + "\n",
        CHART / "files" / "crds.yaml": files("berth_binder").joinpath("crds.yaml").read_text(),
    }
