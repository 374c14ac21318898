"""Read a file that a person saved."""

import codecs
import os
from pathlib import Path

from wayline.state.errors import AuthorError


def decode(data: bytes) -> str | None:
    """UTF-8, UTF-16 with its mark, or GBK, as Chinese Windows saves. None for anything else."""
    marked = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if marked else ("utf-8-sig", "gb18030"):
        try:
            text = data.decode(encoding)
            if encoding == "gb18030":  # Western accents can decode as rare characters: common ones are in GB2312
                rare = len(text) - len(text.encode("gb2312", "ignore").decode("gb2312"))
                if rare * 10 > len(text) - len(text.encode("ascii", "ignore")):
                    return None
            return None if "\0" in text else text.replace("\r\n", "\n").replace("\r", "\n")
        except UnicodeError:
            continue
    return None


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        text = decode(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise AuthorError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    if text is None:
        raise AuthorError(f"{path} is not text in UTF-8, UTF-16 or GBK. Save it as UTF-8.")
    return text
