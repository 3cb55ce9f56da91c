"""The page shows the very files that tests/stock/beside applies."""

import pytest

from berth_runtime.config import read_config
from tests.docs.test_pages import PAGES, ROOT, links

PAGE = ROOT / "docs/other-tools.md"
FILES = sorted(it for folder in ("kueue", "autoscaling") for it in ROOT.glob(f"docs/examples/{folder}/*"))


def test_each_example_is_shown_or_linked():
    shown = [it.content for it in PAGES[PAGE] if it.info == "yaml"]
    others = [str(it.relative_to(PAGE.parent)) for it in FILES if it.read_text("utf-8") not in shown]
    assert FILES
    assert others == [link for link in links(PAGE) if link.startswith("examples/")]


@pytest.mark.parametrize(
    ("folder", "preempts", "autoscales"), [("kueue", False, False), ("autoscaling", True, True)]
)
def test_berth_reads_its_settings(folder, preempts, autoscales):
    config = read_config(ROOT / "docs/examples" / folder / "berth.yaml")
    assert (config.eviction.preempt, config.gangs.autoscaling) == (preempts, autoscales)
