"""Errors that a person can mend. The command line prints them as one line, without a traceback."""


class BerthError(Exception):
    """The message names the cause and, where there is one, the mend. It never holds a credential."""


class BadInput(BerthError):
    """A file, flag, setting or cluster object is wrong."""


class Unreachable(BerthError):
    """A server did not answer. A write that raised this may still have happened."""


def first_error(error: BaseException) -> BaseException:
    """Task groups wrap what their tasks raise."""
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
