"""Runs a command where a kubelet can harm nothing: it changes kernel settings, cgroups and firewalls if it can.

The command runs as an unprivileged user in new user, mount, network and pid namespaces. Loopback is the only
interface. The root folder is a new one, which shows the system's programs and what the caller names, all read-only.
"""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
from pathlib import Path

HOME = Path("/berth-test")
SCRATCH = HOME / "scratch"
# The kubelet refuses an address in 127/8. This one is reserved for documentation.
NODE_IP = "192.0.2.1"
NODE_FOLDERS = ("var/lib", "var/log", "run", "tmp", "config")

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/sys")
_DEVICES = ("null", "zero", "random", "urandom")
_NOBODY = 65534

_NEW_MOUNTS, _NEW_USERS, _NEW_PIDS, _NEW_NETWORK = 0x20000, 0x10000000, 0x20000000, 0x40000000
_MS_BIND, _MS_REC, _MS_PRIVATE, _MS_NOSUID_NODEV_NOEXEC, _MNT_DETACH = 0x1000, 0x4000, 0x40000, 0xE, 2
_SYS_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _MOUNT_ATTR_RDONLY = 442, -100, 0x8000, 1
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 1, 4, 38
_SIOCSIFFLAGS, _SIOCSIFADDR, _IFF_UP = 0x8914, 0x8916, 1

_libc = ctypes.CDLL(None, use_errno=True)


def run_confined(command, environment, folder, shown, scratch):
    """Returns the exit status. `shown` maps paths inside to paths outside, and `scratch` becomes SCRATCH."""

    def confine():
        if os.geteuid() == 0:
            # Root lays out the folders first, since `nobody` may not pass through those above them.
            os.chown(scratch, _NOBODY, _NOBODY)
            _call("unshare", _NEW_MOUNTS)
        else:
            _unshare_as_self(_NEW_MOUNTS)
        _change_root(shown, scratch)
        if os.geteuid() == 0:
            _become_nobody()
        _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        # Mounts that a new user namespace inherits are locked: nothing in it can make them writable.
        _unshare_as_self(_NEW_MOUNTS | _NEW_NETWORK | _NEW_PIDS)
        _raise_loopback()
        if closed := [str(outside) for inside, outside in shown.items() if not os.access(inside, os.R_OK)]:
            return _stop(f"they run as the user `nobody`, who may not read {closed[0]}")
        return _in_child(be_init)

    def be_init():
        """When this process ends, the kernel ends all others in the namespace."""
        _mount("proc", "/proc", "proc", _MS_NOSUID_NODEV_NOEXEC)
        os.chdir(folder)
        child = os.posix_spawn(command[0], command, environment, setsigdef=[signal.SIGINT])
        while (ended := os.wait())[0] != child:
            pass
        return _exit_status(ended[1])

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the command, and the rest follows it.
    return _in_child(confine)


def is_confined():
    return SCRATCH.is_mount() and os.geteuid() != 0 and [name for _, name in socket.if_nameindex()] == ["lo"]


def on_node(folder, *command):
    """The command as the root of one node, who has NODE_FOLDERS from `folder` in a further mount namespace."""
    mounts = "".join(f'mount -n --bind "$0/{each}" /{each} && ' for each in NODE_FOLDERS)
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mounts}exec "$@"', folder, *command]


def _in_child(work):
    if child := os.fork():
        return _exit_status(os.waitpid(child, 0)[1])
    status = 2
    try:
        _call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)
        status = work()
    except OSError as error:
        _stop(f"they need user namespaces, and this system does not allow them to be set up ({error})")
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(status)


def _exit_status(wait_status):
    code = os.waitstatus_to_exitcode(wait_status)
    return code if code >= 0 else 128 - code


def _stop(why):
    print(f"The kubelet's tests cannot run: {why}", file=sys.stderr, flush=True)
    return 2


def _become_nobody():
    os.setgroups([])
    os.setgid(_NOBODY)
    os.setuid(_NOBODY)
    # A change of user clears both. Without the first, a process may not write its own uid_map.
    _call("prctl", _PR_SET_DUMPABLE, 1)
    _call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)


def _unshare_as_self(namespaces):
    """The user keeps its id, since Postgres would refuse to run as 0."""
    user, group = os.geteuid(), os.getegid()
    _call("unshare", _NEW_USERS | namespaces)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def _change_root(shown, scratch):
    os.umask(0o022)
    _mount("none", "/", None, _MS_REC | _MS_PRIVATE)
    root = scratch / "root"
    root.mkdir()
    _mount("tmpfs", root, "tmpfs", 0)
    for name in (*NODE_FOLDERS, "dev/shm"):
        (root / name).mkdir(parents=True)
        (root / name).chmod(0o1777)
    for name, target in {"dev/fd": "/proc/self/fd", "dev/stdin": "fd/0", "var/run": "/run"}.items():
        (root / name).symlink_to(target)
    _show(root, SCRATCH, scratch, _MS_BIND)
    for path in (Path("/proc"), *(Path("/dev", name) for name in _DEVICES)):
        _show(root, path, path, _MS_BIND | _MS_REC)
    system = {path: path for path in map(Path, _SYSTEM) if path.exists()}
    for inside, outside in sorted((system | shown).items()):
        _make_read_only(_show(root, inside, outside, _MS_BIND | _MS_REC))
    os.chdir(root)
    _call("pivot_root", b".", b".")
    _call("umount2", b".", _MNT_DETACH)
    os.chdir("/")


def _show(root, inside, outside, flags):
    target = root / inside.relative_to("/")
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.mkdir() if outside.is_dir() else target.touch()
    _mount(outside, target, None, flags)
    return target


def _make_read_only(path):
    """With all that is mounted below it, such as the cgroups in /sys."""
    change = struct.pack("4Q", _MOUNT_ATTR_RDONLY, 0, 0, 0)
    _call("syscall", _SYS_MOUNT_SETATTR, _AT_FDCWD, bytes(path), _AT_RECURSIVE, change, len(change))


def _raise_loopback():
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        address = struct.pack("16sH2x4s16x", b"lo:node", socket.AF_INET, socket.inet_aton(NODE_IP))
        fcntl.ioctl(handle, _SIOCSIFADDR, address)


def _mount(source, target, kind, flags):
    _call("mount", os.fsencode(source), os.fsencode(target), kind and kind.encode(), flags, None)


def _call(function, *arguments):
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    if getattr(_libc, function)(*words) != 0:
        raise OSError(f"{function}: {os.strerror(ctypes.get_errno())}")
