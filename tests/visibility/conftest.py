import pytest

from tests.cli.conftest import installation  # noqa: F401
from tests.visibility.tenants import two_tenants


@pytest.fixture(scope="package")
def day():
    return two_tenants()
