"""Berth works when it is installed, far from its checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers.support import processes_using

CHECKOUT = Path(__file__).parents[2]
CONSTRAINTS = CHECKOUT / "constraints.txt"


def run(*command, cwd):
    environment = {
        name: value
        for name, value in os.environ.items()
        if name == "BERTH_CACHE_DIR" or not name.startswith(("BERTH_", "GIT_DIR", "GIT_INDEX", "PYTHON"))
    }
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def files_of_berth(venv):
    (site_packages,) = venv.glob("lib/python*/site-packages")
    files = (file for file in site_packages.glob("berth_*/**/*") if file.is_file())
    return {
        file.relative_to(site_packages): file.read_bytes()
        for file in files
        if file.suffix != ".pyc" and not file.parent.name.endswith(".dist-info")
    }


@pytest.fixture
def repository(tmp_path):
    """The working tree as a repository of its own, so that changes count before they are committed."""
    copy = tmp_path / "repository"
    for folder in ("libs", "services", "migrations"):
        shutil.copytree(CHECKOUT / folder, copy / folder)
    for file in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / file, copy)
    git = (
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    )
    for arguments in (("init",), ("add", "."), ("commit", "--no-verify", "-m", "Copy")):
        run(*git, *arguments, cwd=copy)
    return copy


@pytest.mark.timeout(600)
def test_the_demo_works_when_installed_from_a_wheel_or_from_git(repository, tmp_path):
    venv, state = tmp_path / "venv", tmp_path / "state"
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin" / "python")
    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", repository, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    run(*pip, "install", "--no-compile", "-c", CONSTRAINTS, wheel, cwd=tmp_path)
    from_wheel = files_of_berth(venv)

    # Both ways give the same files, so one set of dependencies and one sandbox speak for both.
    run(*pip, "uninstall", "--yes", "berth-scheduler", cwd=tmp_path)
    assert files_of_berth(venv) == {}
    run(*pip, "install", "--no-compile", "--no-deps", f"git+{repository.as_uri()}", cwd=tmp_path)
    assert files_of_berth(venv) == from_wheel

    assert "kubectl berth why" in run(venv / "bin" / "kubectl-berth", "--help", cwd=tmp_path)
    berth = venv / "bin" / "berth"
    try:
        demo = run(berth, "sandbox", "demo", "--state-dir", state, cwd=tmp_path)
    finally:
        run(berth, "sandbox", "down", "--state-dir", state, cwd=tmp_path)
    for words in (
        "\nready",
        "demo/notebook",
        "wanted 60000 MiB, free 40960 MiB",
        "takes back its share",
        "bound to node dra-mig",
        "Verified: ",
    ):
        assert words in demo
    assert processes_using(state) == {}
    assert not state.exists()
