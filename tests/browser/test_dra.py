"""DRA devices on the page."""

import pytest
from playwright.sync_api import expect

from berth_sandbox.dra.drivers import HAMI, MIG_CLASS, NVIDIA
from berth_sandbox.dra.manifests import request
from tests.cli.conftest import START
from tests.dra_world import DraWorld


@pytest.fixture
def day():
    world = DraWorld()
    world.now_ms = int(START.timestamp() * 1000)
    for driver, gpus in (("nvidia", 4), ("nvidia-mig", 2), ("hami", 2)):
        world.node(driver, gpus=gpus, gpu_memory_mib=81920, driver=driver)
    world.template("part", request(MIG_CLASS, f"device.attributes['{NVIDIA}'].profile == '2g.20gb'"))
    world.claim("shared", request(HAMI, capacity={"memory": "20Gi", "cores": "30"}))
    world.pods("tuner", 3, templates=["part"])
    world.pods("server", 2, claims=["shared"])
    world.pod("trainer", gpus=3, nodeSelector={"kubernetes.io/hostname": "nvidia"})
    world.settle()
    return world


def test_a_partition_leads_from_its_pod_to_its_card(page, url, day):
    [partition] = day.devices_of("tuner-0")
    page.goto(f"{url}?kind=pod&name=default/tuner-0")
    page.locator("#subject").get_by_role("link", name=partition).click()
    subject = page.locator("#subject")
    expect(subject).to_contain_text(f"partition {partition}")
    expect(subject).to_contain_text("claimed by default/tuner-0-part")
    expect(subject).to_contain_text("Allocation committed")

    page.set_viewport_size({"width": 390, "height": 800})  # Too narrow for four cards in a row.
    page.wait_for_function("() => (({ scrollWidth, clientWidth }) => scrollWidth <= clientWidth)(map)")
