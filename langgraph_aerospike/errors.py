"""The errors that this package raises. Each message names the cause and the cure."""


class SaverError(Exception):
    """Base of every error of this package."""


class UsageError(SaverError, ValueError):
    """A URL, option or argument is wrong or over a limit. Nothing was changed."""


class NotFoundError(SaverError, LookupError):
    """The call needs a thread or checkpoint that does not exist."""


class ConflictError(SaverError):
    """What the thread holds now rules the call out. Nothing was changed."""


class ThreadBusyError(ConflictError):
    """Another run holds the thread's lock, and did not end in time."""


class WorkDueError(ConflictError):
    """New input would drop a question, or steps that are still due."""


class InDoubtError(ConflictError):
    """A step may have had its effect, and someone has to settle whether it did."""


class UnavailableError(SaverError):
    """No answer came within the deadline. A write may have landed; repeating it is safe."""


class RefusedError(SaverError):
    """The server said no, and would say so again: it is full, or the login is wrong."""


class UnreadableError(SaverError):
    """Stored data is damaged, needs another key, or has a newer format."""
