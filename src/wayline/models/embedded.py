"""Run a GGUF model in this process, behind an OpenAI-compatible API on loopback."""

import functools
import json
import os
import secrets
import sys
import urllib.request
from pathlib import Path
from typing import Any

from wayline import extras
from wayline.state.errors import AuthorError, ProviderError

DEFAULT = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CONTEXT = 8192
_servers: list[Any] = []  # a server stops when it is collected


@functools.cache
def serve(name: str) -> tuple[str, str, bool | None]:
    """Start the model once. Return its base URL, its key, and whether its chat template has tools."""
    extras.require("local", "Running a model in this process")
    # Threads that spin for long slow the model many times over as soon as anything else wants a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    import xllamacpp  # type: ignore[import-untyped]

    path = Path(name).expanduser() if name.endswith(".gguf") and ":" not in name[2:] else _cached(name)
    if not path.is_file():
        raise AuthorError(f"There is no file {path}. Give the path of a .gguf file, or hf:owner/repository.")
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise AuthorError(f"{path} is not a GGUF file. Download it again.")
    key = secrets.token_hex(16)  # other users of this machine, and web pages, can reach loopback too
    settings = xllamacpp.CommonParams()
    settings.model.path, settings.n_ctx, settings.api_keys = str(path), CONTEXT, [key]
    settings.hostnames, settings.port = ["127.0.0.1"], 0
    settings.offline, settings.ui, settings.verbosity = True, False, 0
    try:
        _servers.append(xllamacpp.Server(settings))
    except RuntimeError as error:
        raise ProviderError(f"llama.cpp could not load {path}: {error}") from None
    address = _servers[-1].listening_address
    request = urllib.request.Request(f"{address}/props", headers={"Authorization": f"Bearer {key}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return f"{address}/v1", key, None if "tools" in json.load(response).get("chat_template", "") else False


def _cached(name: str) -> Path:
    """The GGUF file for `owner/repository` or `owner/repository:quantisation`."""
    cache = Path(os.environ.get("WAYLINE_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "wayline")
    target = cache.expanduser() / f"{name.replace('/', '--').replace(':', '--')}.gguf"
    if not target.exists():
        from filelock import FileLock

        from wayline.models import hub

        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):
            if not target.exists():
                partial = target.with_suffix(".part")  # renamed only when whole, so an interruption breaks nothing
                partial.unlink(missing_ok=True)
                hub.fetch(name, partial, lambda text: print(text, file=sys.stderr, flush=True))
                partial.replace(target)
    return target
