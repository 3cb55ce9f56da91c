"""An asyncio loop with a virtual clock, on which several processes run, freeze and die."""

import asyncio
import contextvars
import heapq
from collections import deque
from itertools import count

from berth_runtime.telemetry import Telemetry

# Every callback belongs to the process in its context. None is the cluster and the people who use it.
PROCESS = contextvars.ContextVar("process", default=None)


class Process:
    def __init__(self, service, name, clock_skew):
        self.service, self.name, self.clock_skew = service, name, clock_skew
        self.task, self.telemetry = None, Telemetry()
        self.is_killed = self.is_stopping = False
        self.missed = None  # While it is frozen, the steps that have come due.
        self.fuse = None  # How many more steps it takes, and what then happens to it.


class _Step:
    __slots__ = ("args", "callback", "context", "due")

    def __init__(self, due, callback, args, context):
        self.due, self.callback, self.args = due, callback, args
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self):
        self.callback = None

    def when(self):
        return self.due


class _Task(asyncio.Task):
    """A TaskGroup cancels in the order of a set, which must not depend on addresses in memory."""

    def __init__(self, coroutine, serial, **options):
        self.serial = serial
        super().__init__(coroutine, **options)

    def __hash__(self):
        return self.serial


class VirtualLoop(asyncio.AbstractEventLoop):
    def __init__(self, on_error):
        self.now, self.steps = 0.0, 0
        self._on_error = on_error
        self._ready, self._timers, self._tasks = deque(), [], {}
        self._serials = count()
        self._outside = contextvars.Context()

    def run_until(self, is_over):
        asyncio._set_running_loop(self)
        try:
            while not is_over():
                self._step()
        finally:
            asyncio._set_running_loop(None)

    def _step(self):
        if self._ready:
            step = self._ready.popleft()
        else:
            due, _, step = heapq.heappop(self._timers)
            self.now = max(self.now, due)
        if step.callback is None:
            return
        process = step.context.get(PROCESS)
        if process and process.missed is not None:
            process.missed.append(step)
            return
        self.steps += 1
        step.context.run(step.callback, *step.args)
        if process and process.fuse:
            steps, blow = process.fuse
            process.fuse = (steps - 1, blow) if steps else None
            if not steps:
                self._outside.run(blow, process)

    def freeze(self, process):
        if process.missed is None:
            process.missed = []

    def thaw(self, process):
        self._ready.extend(process.missed or ())
        process.missed = None

    def outside(self, delay, callback, *args):
        """Happens whatever becomes of the process that asks for it."""
        return self.call_at(self.now + delay, callback, *args, context=self._outside)

    def wind_down(self):
        """Ends every task, so that the garbage collector finds none."""
        while self._tasks:
            for task in list(self._tasks):
                task.cancel()
            self.run_until(lambda: not self._ready)

    # What asyncio's futures, tasks and timeouts ask of a loop.

    def time(self):
        return self.now

    def call_soon(self, callback, *args, context=None):
        self._ready.append(step := _Step(self.now, callback, args, context))
        return step

    def call_at(self, when, callback, *args, context=None):
        step = _Step(when, callback, args, context)
        heapq.heappush(self._timers, (when, next(self._serials), step))
        return step

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.now + delay, callback, *args, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, *, name=None, context=None, **_):
        task = _Task(coro, next(self._serials), loop=self, name=name, context=context)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop, context=self._outside)
        return task

    def run_in_executor(self, executor, func, *args):
        future = self.create_future()
        future.set_result(func(*args))
        return future

    def call_exception_handler(self, context):
        self._on_error(context)

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def is_closed(self):
        return False
