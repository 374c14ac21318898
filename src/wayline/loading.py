"""Find the user's graphs and tools, named as `file.py:name` or `module:name`."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from wayline.state.errors import AuthorError
from wayline.state.values import choices, digest


def load_graph(spec: str) -> Pregel[Any, Any, Any, Any]:
    """Import a compiled graph. The name may also be that of an uncompiled one, or of a function that returns one."""
    source, _, name = spec.rpartition(":")
    if not source or not name.isidentifier():
        raise AuthorError(f"{spec!r} does not name a graph. Write file.py:name or module:name.")
    module = _module(source)
    if not hasattr(module, name):
        graphs = [key for key, value in vars(module).items() if isinstance(value, Pregel | StateGraph)]
        raise AuthorError(f"{source} has no graph {name!r}. {choices(name, graphs)}")
    found = getattr(module, name)
    found = found() if inspect.isfunction(found) else found
    found = found.compile() if isinstance(found, StateGraph) else found
    if not isinstance(found, Pregel):
        raise AuthorError(
            f"{spec} is a {type(found).__name__}, not a graph. Name what build_agent or compile returned."
        )
    return found


def load_function(spec: str) -> Callable[..., Any]:
    source, _, name = spec.rpartition(":")
    if not source:
        raise AuthorError(f"{spec!r} does not name a function. Write file.py:name or module:name.")
    found: object = getattr(_module(source), name, None)
    if not callable(found):
        raise AuthorError(f"{source} has no function {name!r}.")
    return found


def load_tools(source: str) -> list[Any]:
    """Return a file's `tools` list, or else its public functions and its LangChain tools."""
    module = _module(source)
    names = vars(module)
    if isinstance(listed := names.get("tools", names.get("TOOLS")), list | tuple):
        return list(listed)
    found = [
        value
        for name, value in names.items()
        if not name.startswith("_") and name != "main"
        if isinstance(value, BaseTool)
        or (inspect.isfunction(value) and (value.__module__ == module.__name__ or hasattr(value, "wayline_policy")))
    ]
    if not found:
        raise AuthorError(f"{source} holds no tools. Define functions in it, or a list named `tools`.")
    return found


def _module(source: str) -> ModuleType:
    if not source.endswith(".py"):
        sys.path.append(str(Path.cwd()))
        try:
            return importlib.import_module(source)
        except ModuleNotFoundError as error:
            raise AuthorError(f"{source} cannot be imported: {error}. For a file, write its name with .py.") from None
    path = Path(source).expanduser().resolve()
    if not path.is_file():
        raise AuthorError(f"There is no file {source}.")
    for name in (path.stem, f"{path.stem}_{digest(str(path))[:8]}"):  # checkpoints name types by module
        if (loaded := sys.modules.get(name)) is None:
            break
        if getattr(loaded, "__file__", None) == str(path):
            return loaded
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.path.insert(0, str(path.parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
