"""Check that an optional extra is installed, and say how to install it."""

import importlib.util

from wayline.state.errors import AuthorError

_MODULES = {
    "cluster": ["fastapi", "temporalio", "psycopg", "psycopg_pool"],
    "local": ["xllamacpp", "huggingface_hub", "gguf", "safetensors", "ml_dtypes"],
    "mcp": ["mcp"],
    "serve": ["fastapi", "uvicorn", "prometheus_client", "cronsim"],
    "notebook": ["pygraphviz", "IPython"],
    "pictures": ["pygraphviz"],  # which both `notebook` and `serve` bring
}


def has(extra: str) -> bool:
    return all(importlib.util.find_spec(module) for module in _MODULES[extra])


def install_command(extra: str) -> str:
    return f'pip install "wayline[{extra}]" (in a clone: pip install ".[{extra}]")'


def require(extra: str, purpose: str) -> None:
    if not has(extra):
        raise AuthorError(f"{purpose} needs the `{extra}` extra: {install_command(extra)}.")
