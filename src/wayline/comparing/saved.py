"""The file that a comparison's results are kept in: one line of JSON each."""

import json
from pathlib import Path
from typing import Any

from wayline.records import from_json, to_json
from wayline.state.errors import AuthorError

FORMAT = 1
_LINE_START = b'{"format": '


def keep(path: Path, key: str, score: float, agent: str, result: dict[str, Any]) -> None:
    entry = {"format": FORMAT, "key": key, "agent": agent, "score": score, "result": to_json(result)}
    with path.open("ab", buffering=0) as file:  # one write, so that lines do not mix
        file.write(json.dumps(entry).encode() + b"\n")


def saved_lines(path: Path) -> list[dict[str, Any]]:
    entries = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            entry = json.loads(line)
        except ValueError:
            was_cut_short = _LINE_START.startswith(line[: len(_LINE_START)])  # by a kill
            if was_cut_short or not line.strip():
                continue
            entry = None
        if not isinstance(entry, dict) or entry.get("format") != FORMAT:
            raise AuthorError(
                f"{path}, line {number}: this is not a saved comparison of format {FORMAT}. Name another file."
            )
        entries.append(entry)
    return entries


def load(path: Path) -> dict[str, tuple[dict[str, Any], float]]:
    """Return the saved results and scores by their keys. The file is made, or left ready for its next line."""
    try:
        with path.open("ab+") as file:
            entries = saved_lines(path)
            if file.tell() and not path.read_bytes().endswith(b"\n"):
                file.write(b"\n")
    except OSError as error:
        raise AuthorError(f"Results cannot be saved in {path}: {error.strerror}.") from None
    return {entry["key"]: (from_json(entry["result"]), entry["score"]) for entry in entries}
