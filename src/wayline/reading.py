"""Read a file that a person saved."""

import math
import os
from pathlib import Path

from charset_normalizer import from_bytes

from wayline.state.errors import AuthorError
from wayline.state.plan import Plan


def decode(data: bytes) -> str | None:
    """Decode UTF-8, UTF-16 with its byte order mark, or GBK, as Chinese Windows saves. Otherwise return None."""
    # With a threshold, text that is very short or full of symbols would be refused as noise.
    matches = from_bytes(
        data, cp_isolation=["utf_8", "utf_16", "gb18030"], threshold=math.inf, preemptive_behaviour=False
    )
    # The library can rank GB18030 above valid UTF-8 that is full of symbols.
    match = next((match for match in matches if match.encoding == "utf_8"), matches.best())
    if match is None:
        return None
    text = str(match)
    if "\0" in text or (match.encoding == "gb18030" and _is_mojibake(text)):
        return None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _is_mojibake(text: str) -> bool:
    """Whether over a tenth of the non-ASCII characters are rare in Chinese, as when Western accents are read as GBK."""
    rare = len(text) - len(text.encode("gb2312", "ignore").decode("gb2312"))
    non_ascii = len(text) - len(text.encode("ascii", "ignore"))
    return rare * 10 > non_ascii


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        text = decode(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise AuthorError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    if text is None:
        raise AuthorError(f"{path} is not text in UTF-8, UTF-16 or GBK. Save it as UTF-8.")
    return text


def read_plan_file(path: str | os.PathLike[str]) -> Plan:
    """A `.py` file is read as a program, and never imported."""
    text = read_text(path)
    return Plan.from_python(text) if Path(path).suffix.lower() == ".py" else Plan.parse(text)
