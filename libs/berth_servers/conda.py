"""Installs packages from conda-forge."""

from collections.abc import Sequence
from pathlib import Path

import rattler
from rattler.install import InstallerReporter
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TimeElapsedColumn

from berth_model.errors import Unreachable


class _DownloadBar(InstallerReporter):
    """Adds up the parallel downloads in one bar."""

    def __init__(self, progress: Progress, task: TaskID) -> None:
        self._progress = progress
        self._task = task
        self._received: dict[int, int] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._progress.advance(self._task, progress - self._received.get(download_idx, 0))
        self._received[download_idx] = progress


async def install(title: str, specs: Sequence[str], prefix: Path, scratch: Path) -> None:
    columns = ("{task.description}", BarColumn(), DownloadColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True)) as progress:
        task = progress.add_task(f"Fetching {title}", total=None)
        try:
            records = await rattler.solve(
                ["conda-forge"],
                specs,
                gateway=rattler.Gateway(cache_dir=scratch / "index"),
                virtual_packages=rattler.VirtualPackage.detect(),
            )
            total = sum(record.size or 0 for record in records)
            progress.update(task, total=total)
            await rattler.install(
                records,
                prefix,
                cache_dir=scratch / "packages",
                show_progress=False,
                reporter=_DownloadBar(progress, task),  # type: ignore[abstract]  # The rest are no-ops.
            )
        except Exception as error:  # Rattler's errors share no base class.
            progress.remove_task(task)
            cause = " ".join(str(error).rpartition("Caused by:")[2].split())
            raise Unreachable(f"cannot fetch {title} from conda-forge: {cause}") from error
        progress.update(task, completed=total)
