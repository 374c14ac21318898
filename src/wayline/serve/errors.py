"""What the store and the schedulers raise. `app.py` gives each refusal its HTTP status."""


class Refused(Exception):
    """A request cannot be carried out. The message is written for the client."""


class NotFound(Refused):
    """The thread or run does not exist, or is another owner's."""


class Conflict(Refused):
    """The thread cannot take this run."""


class TooManyRuns(Refused):
    """The owner has as many unfinished runs as are allowed."""


class SchedulerUnavailable(Refused):
    """The scheduler cannot be reached, so the run was not stored."""


class TakenOver(Exception):
    """Another worker has the thread now, so this one must write nothing more."""
