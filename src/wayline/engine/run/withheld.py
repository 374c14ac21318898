"""On a server, keep the text of an exception from clients, while models and programs can still act on it.

The state, the trace and the ledger hold a mark in its place. The text stays in the journal, which no client reads.
"""

import logging
import re
import secrets

from langchain_core.tools import ToolException

from wayline.engine.run.scope import Run
from wayline.state.errors import WaylineError
from wayline.state.values import clip, digest

_SALT = "withheld"
_MARK = re.compile(r"\[withheld ([0-9a-f]{12})\]")
_CREDENTIALS = re.compile(
    r"""(?P<before> ://[^\s/:@]{0,200}: ) [^\s/]{1,200} (?=@)
      | (?P<name> (?: (?:password|passwd|pwd|secret|api[_-]?key) ["']?\s?[=:] | token (?:=|["']:) | Bearer\s) \s?["']? )
        [^\s"'&;,]+""",
    re.IGNORECASE | re.VERBOSE,
)


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub(lambda found: f"{found['before'] or found['name']}***", text)


async def error_text(run: Run, error: BaseException, limit: int) -> str:
    """What the run says of an exception from the user's code."""
    kind = type(error).__name__
    if not run.is_served:
        return clip(f"{kind}: {error}", limit)
    text = clip(without_credentials(str(error)), limit)  # a model may repeat what it is shown
    if isinstance(error, ToolException | WaylineError) or not text:
        return f"{kind}: {text}"
    journal = run.journal
    if _SALT not in journal.entries:
        await journal.write(_SALT, {"value": secrets.token_hex()})
    name = digest(journal.entries[_SALT]["value"], text)[:12]
    await journal.write(f"withheld:{name}", {"value": text})
    logging.getLogger("wayline").warning("error withheld", extra={"withheld": name, "cause": f"{kind}: {text}"})
    return f"{kind}: [withheld {name}]"


def has_withheld(run: Run) -> bool:
    return _SALT in run.journal.entries


def revealed(run: Run, text: str) -> str:
    """The text with this run's marks replaced. Those of an earlier run stay."""
    entries = run.journal.entries
    return _MARK.sub(lambda mark: str(entries.get(f"withheld:{mark[1]}", {"value": mark[0]})["value"]), text)


def concealed(run: Run, text: str) -> str:
    """The reverse of `revealed`, for an error that a program was given and did not catch."""
    if has_withheld(run):
        kind, _, message = text.partition(": ")
        name = digest(run.journal.entries[_SALT]["value"], message)[:12]
        if f"withheld:{name}" in run.journal.entries:
            return f"{kind}: [withheld {name}]"
    return text
