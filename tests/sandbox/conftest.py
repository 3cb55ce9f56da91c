import pytest

from berth_kube.client import connect
from tests.sandbox.site import Site


@pytest.fixture
async def site(kubeconfig):
    async with connect(kubeconfig) as api:
        site = Site(api)
        await site.open()
        yield site
        await site.close()
