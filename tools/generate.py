"""Writes every file that follows from the code. Run it as `make docs`."""

from pathlib import Path

from berth_query import event_reference
from tools import chart, command_reference, configuration_reference

DOCS = Path(__file__).parents[1] / "docs"


def generated_files() -> dict[Path, str]:
    pages = event_reference.documents() | {
        "commands.md": command_reference.page(),
        "configuration.md": configuration_reference.page(),
    }
    return {DOCS / name: content for name, content in pages.items()} | chart.generated_files()


if __name__ == "__main__":
    for path, content in generated_files().items():
        path.write_text(content, encoding="utf-8")
