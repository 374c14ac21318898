"""On a server, keep the text of an exception from clients, while models and programs can still act on it.

The state, the trace and the ledger hold a mark in its place. The text stays in the journal, which no client reads.
"""

import logging
import re
import secrets

from langchain_core.tools import ToolException

from wayline.engine.run.entries import Withheld
from wayline.engine.run.scope import Run
from wayline.state.errors import WaylineError
from wayline.state.values import clip

_MARK = re.compile(r"\[withheld ([0-9a-f]{12})\]")
_CREDENTIALS = re.compile(
    r"""(?P<before> ://[^\s/:@]{0,200}: ) [^\s/]{1,200} (?=@)
      | (?P<name> (?: (?:password|passwd|pwd|secret|api[_-]?key) ["']?\s?[=:] | token (?:=|["']:) | Bearer\s) \s?["']? )
        [^\s"'&;,]+""",
    re.IGNORECASE | re.VERBOSE,
)


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub(lambda found: f"{found['before'] or found['name']}***", text)


async def error_message(run: Run, error: BaseException, limit: int) -> str:
    """Return what the run may keep of the text of an exception from the user's code."""
    if not run.is_served:
        return clip(str(error), limit)
    text = clip(without_credentials(str(error)), limit)  # a model may repeat what it is shown
    if isinstance(error, ToolException | WaylineError) or not text:
        return text
    if (name := _name_of(run, text)) is None:
        await run.journal.append(Withheld(key=(name := secrets.token_hex(6)), text=text))
    cause = f"{type(error).__name__}: {text}"
    logging.getLogger("wayline").warning("error withheld", extra={"withheld": name, "cause": cause})
    return f"[withheld {name}]"


async def error_text(run: Run, error: BaseException, limit: int) -> str:
    """Return an exception's class and `error_message`, as Python prints them."""
    return f"{type(error).__name__}: {await error_message(run, error, limit)}"


def has_withheld(run: Run) -> bool:
    return bool(run.journal.entries(Withheld))


def revealed(run: Run, text: str) -> str:
    """Return the text with this run's marks replaced by what they stand for. Those of an earlier run stay."""
    return _MARK.sub(lambda mark: entry.text if (entry := run.journal.get(Withheld, mark[1])) else mark[0], text)


def concealed(run: Run, message: str) -> str:
    """Return the mark for the message of an error that a program was given and did not catch, if it has one."""
    return f"[withheld {name}]" if (name := _name_of(run, message)) else message


def _name_of(run: Run, text: str) -> str | None:
    return next((entry.key for entry in run.journal.entries(Withheld) if entry.key and entry.text == text), None)
