"""Berth and HAMi's scheduler, each behind its own webhook, on the nodes of one sandbox."""

import pytest

from tests.e2e.conftest import cluster, sandbox  # noqa: F401
from tests.e2e.webhook import running_webhook
from tests.stock.hami.scheduler import running_hami
from tests.vendor_pods import DEVICE_CONFIG


@pytest.fixture
async def hami(cluster, tmp_path):  # noqa: F811
    await cluster.configure(deviceConfig=DEVICE_CONFIG, hamiPreferredAllocation=False)
    for name in ("berth", "hami"):
        (tmp_path / name).mkdir()
    async with running_webhook(cluster, tmp_path / "berth"), running_hami(cluster, tmp_path / "hami") as hami:
        yield hami
