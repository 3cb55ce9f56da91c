"""What keeps the kubelet from the machine."""

import os
import subprocess
import sys
from pathlib import Path

from tests.kubelet.confinement import NODE_FOLDERS, on_node

CONFINE = """
import pathlib, sys
from tests.kubelet.confinement import run_confined
scratch, limit = sys.argv[1:]
pathlib.Path("/proc/sys/user/max_user_namespaces").write_text(limit)
sys.exit(run_confined(["/bin/sh", "-c", "exit 7"], {}, "/", {}, pathlib.Path(scratch)))
"""


def confine_as_a_user(scratch, namespaces_allowed):
    """The limit holds only in the user namespace that is made for it here."""
    command = ["unshare", "--map-current-user", "--keep-caps", sys.executable, "-c", CONFINE]
    return subprocess.run([*command, scratch, str(namespaces_allowed)], capture_output=True, text=True)


def test_a_node_sees_only_loopback_and_read_only_system_folders(tmp_path):
    for each in NODE_FOLDERS:
        (tmp_path / each).mkdir(parents=True)

    def read(path):
        return subprocess.check_output(on_node(tmp_path, "cat", path), text=True).splitlines()

    [(inside, outside, _)] = map(str.split, read("/proc/self/uid_map"))
    assert (inside, outside) == ("0", str(os.geteuid()))
    assert Path("/proc/self/uid_map").read_text().split()[1] != "0"
    assert [line.split()[0] for line in read("/proc/net/dev")[2:]] == ["lo:"]
    options = {fields[1]: fields[3].split(",") for fields in map(str.split, read("/proc/self/mounts"))}
    system = {path: options[path][0] for path in options if path.startswith(("/sys", "/usr", "/etc"))}
    assert "/sys" in system
    assert set(system.values()) == {"ro"}


def test_a_caller_need_not_be_root(tmp_path):
    result = confine_as_a_user(tmp_path, namespaces_allowed=10)
    assert (result.returncode, result.stderr) == (7, "")


def test_without_user_namespaces_nothing_runs_and_one_line_says_why(tmp_path):
    result = confine_as_a_user(tmp_path, namespaces_allowed=0)
    [line] = result.stderr.splitlines()
    assert result.returncode == 2
    assert "user namespaces" in line
