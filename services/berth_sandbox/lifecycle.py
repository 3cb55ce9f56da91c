"""Starts the sandbox's supervisor in the background, waits for it, and takes it all down again."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from berth_model.errors import BadInput, BerthError
from berth_servers.state import SUPERVISOR, Owner, ProcessId, StateDir

OWNER: Owner = "berth sandbox"
_POLL_S = 0.05
_STOP_GRACE_S = 30


def is_running(state: StateDir) -> bool:
    return state.owner() == OWNER and state.read_run().is_alive()


def start(state: StateDir, command: Sequence[str], show_step: Callable[[str], None]) -> None:
    """Runs the supervisor's command detached until it is ready. If that is interrupted, stops it again."""
    log = state.logs / f"{SUPERVISOR}.log"
    with log.open("ab") as output, _noting_interrupts() as interrupts:
        old_bytes = output.tell()
        supervisor = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
        if _follow(state, lambda: supervisor.poll() is None and not interrupts, show_step):
            return
        supervisor.terminate()
        supervisor.wait()
    if interrupts:
        sys.exit(128 + interrupts[0])
    new_output = log.read_bytes()[old_bytes:] if log.exists() else b""
    last_words = new_output.decode(errors="replace").strip().rpartition("\n")[2].removeprefix("berth: ")
    raise BerthError(f"the sandbox did not start: {last_words or 'it was stopped'}")


def wait_until_ready(state: StateDir, show_step: Callable[[str], None]) -> None:
    """For a sandbox that another command has started."""
    if not _follow(state, lambda: is_running(state), show_step):
        raise BerthError(f"the sandbox stopped before it was ready (logs: {state.logs})")


def down(state: StateDir) -> bool:
    """Returns whether there was a sandbox to remove."""
    owner = state.owner()
    if owner is None:
        return False
    if owner != OWNER:
        raise BadInput(f"{state.path} belongs to `{owner}` and holds no sandbox: nothing was removed")
    if supervisor := state.read_run().processes.get(SUPERVISOR):
        _end([supervisor], signal.SIGTERM)
    # After a supervisor was killed its children are ending by themselves, and may still write files.
    _end(state.read_run().processes.values(), signal.SIGQUIT)
    with state.lock(OWNER):
        state.remove()
    return True


@contextlib.contextmanager
def _noting_interrupts() -> Iterator[list[int]]:
    """An exception could strike between the start of the supervisor and the code that would stop it."""
    noted: list[int] = []
    before = {
        number: signal.signal(number, lambda number, _: noted.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield noted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _follow(state: StateDir, is_alive: Callable[[], bool], show_step: Callable[[str], None]) -> bool:
    shown = None
    while is_alive():
        run = state.read_run()
        if run.is_alive():  # Else the record is that of an earlier run.
            if run.ready:
                return True
            if run.step != shown:
                show_step(shown := run.step)
        time.sleep(_POLL_S)
    return False


def _end(processes: Iterable[ProcessId], first_signal: signal.Signals) -> None:
    alive = [process for process in processes if process.is_alive()]
    for number in (first_signal, signal.SIGKILL):
        for process in alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, number)
        deadline = time.monotonic() + _STOP_GRACE_S
        while (alive := [each for each in alive if each.is_alive()]) and time.monotonic() < deadline:
            time.sleep(_POLL_S)
