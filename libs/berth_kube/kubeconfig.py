"""Reads a kubeconfig with Kubernetes' own client, which also runs its credential plugin."""

import asyncio
import logging
import time
from pathlib import Path
from typing import Any

import yaml
from kubernetes.aio.config import ConfigException, kube_config

from berth_kube.account import Account
from berth_model.errors import BadInput

LOAD_TIMEOUT_SECONDS = 60.0


async def read_kubeconfig(path: Path) -> Account:
    account = Account()
    document = _read_yaml(path)
    # The loader only logs the failure of an exec plugin, and would go on without credentials.
    complaints: list[logging.LogRecord] = []

    def intercept(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            complaints.append(record)
        return False

    kube_config.logger.addFilter(intercept)
    try:
        loader = kube_config.KubeConfigLoader(document, config_base_path=str(path.parent))
        async with asyncio.timeout(LOAD_TIMEOUT_SECONDS):
            await loader.load_and_set(account)
    except TimeoutError:
        raise BadInput(f"kubeconfig {path}: its credential plugin did not answer") from None
    except (ConfigException, OSError) as error:
        raise BadInput(f"kubeconfig {path}: {error}") from None
    except (AttributeError, LookupError, TypeError, ValueError):
        raise BadInput(f"kubeconfig {path}: its current context, cluster or user is malformed") from None
    finally:
        kube_config.logger.removeFilter(intercept)
    if complaints:
        cause = " ".join(complaints[0].getMessage().split())
        raise BadInput(f"kubeconfig {path}: its credential plugin failed: {cause}")
    if expiry := getattr(loader, "exec_plugin_expiry", None):
        account.lifetime_seconds = max(1.0, 0.9 * (expiry.timestamp() - time.time()))
    return account


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        document = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise BadInput(f"cannot read kubeconfig {path}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        where = f" (line {mark.line + 1})" if mark else ""
        raise BadInput(f"kubeconfig {path} is not valid YAML{where}") from None
    if not isinstance(document, dict):
        raise BadInput(f"{path} is not a kubeconfig: it has no clusters, users and contexts")
    return document
