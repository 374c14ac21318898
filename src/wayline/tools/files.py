"""List, read and write files inside one folder."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import WithJsonSchema

from wayline.engine.tools.policy import ToolPolicy
from wayline.engine.tools.results import item_limit, shorten
from wayline.reading import decode
from wayline.state.errors import AuthorError

MAX_LISTED = 500
MAX_BYTES = 5_000_000
_Content = Annotated[str | bytes, WithJsonSchema({"type": "string"})]
"""A model gives text either way: a file's name becomes its bytes."""


def file_tools(
    folder: str | os.PathLike[str], *, write: bool = True, approve_writes: bool = True
) -> list[Callable[..., Any]]:
    """The tools `list_files`, `read_file` and, with `write`, `write_file`. Neither `..` nor a link leads out."""
    root = Path(folder).expanduser().resolve()
    if not root.is_dir():
        raise AuthorError(f"{folder} is not a folder. Make it, or check the path.")

    def inside(path: str) -> Path:
        # At a loop of links, `realpath` gives up, and leaves the links after it in the path.
        target = Path(os.path.realpath(root / path))
        if not target.is_relative_to(root) or any(part.is_symlink() for part in _below(root, target)):
            raise PermissionError(f"{path} is outside the folder; give a path like those that list_files gives")
        return target

    @ToolPolicy(read_only=True)
    def list_files(folder: str = ".") -> list[str]:
        """Lists the files in a folder and below it."""
        if not (start := inside(folder)).is_dir():
            raise NotADirectoryError(f"{folder} is not a folder")
        unread: list[OSError] = []
        names = [path.relative_to(root).as_posix() for path in files_in(start, root, unread.append)]
        notes = [f"{Path(error.filename).relative_to(root).as_posix()} cannot be read" for error in unread]
        if notes:
            shorten(f"the folder {notes[0]}, so the list would lack its files. List other subfolders one by one.")
        if len(names) > (limit := item_limit(MAX_LISTED)):
            shorten(f"{folder} holds over {limit:,} files. List its subfolders one by one.")
            notes.append(f"and {len(names) - limit} more; list a subfolder")
        return [*names[:limit], *(f"… {note}" for note in notes)]

    @ToolPolicy(read_only=True)
    def read_file(path: str) -> str:
        """Gives the text of a file."""
        if not (target := inside(path)).is_file():
            raise FileNotFoundError(f"there is no file {path}; list_files gives those that there are")
        if target.stat().st_size > MAX_BYTES:
            raise ValueError(f"{path} is over {MAX_BYTES:,} bytes")
        if (text := decode(target.read_bytes())) is None:
            raise ValueError(f"{path} is not a text file")
        return text

    @ToolPolicy(needs_approval=approve_writes, fails_with=[OSError, ValueError])  # the file is replaced whole, or not
    def write_file(path: str, text: _Content) -> str:
        """Writes a file, in place of any that is there."""
        target = inside(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        _replace(target, text if isinstance(text, bytes) else text.encode())
        return f"Wrote {len(text)} {'bytes' if isinstance(text, bytes) else 'characters'} to {path}."

    return [list_files, read_file, write_file] if write else [list_files, read_file]


def _below(root: Path, target: Path) -> list[Path]:
    return [path for path in (target, *target.parents) if path.is_relative_to(root)]


def _replace(target: Path, data: bytes) -> None:
    """A write that fails leaves the old file whole. A hard link's other name, which may be outside, keeps its data."""
    if target.is_dir():
        raise IsADirectoryError(f"{target.name} is a folder")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"{target.name} is read-only")
    partial = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        partial.write_bytes(data)
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def files_in(start: Path, root: Path, on_error: Callable[[OSError], object]) -> Iterator[Path]:
    """In order, and without hidden files, caches, or links that lead out of `root`. Errors go to `on_error`."""
    for folder, folders, files in os.walk(start, onerror=on_error):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__", "node_modules")))
        for path in (Path(folder, name) for name in sorted(files) if not name.startswith(".")):
            if path.is_file() and path.resolve().is_relative_to(root):
                yield path
