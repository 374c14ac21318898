"""What programs may rely on. Take away or narrow a line of `api.txt` only with an upgrade step in `CHANGELOG.md`.

After adding to the API, write the file again with `python -m tests.test_api`.
"""

import dataclasses
import importlib
import inspect
import typing
from pathlib import Path

import typer
from pydantic import BaseModel
from typing_extensions import is_typeddict

from wayline.cli import app
from wayline.engine.model.prompts import Prompts
from wayline.graphs.compiled import Graph
from wayline.serve import create_app
from wayline.serve.requests import NewRun
from wayline.state.schema import AgentInput, AgentResult
from wayline.state.strategy import STRATEGIES

SNAPSHOT = Path(__file__).with_name("api.txt")
MODULES = [
    "",
    ".errors",
    ".events",
    ".nodes",
    ".graphs",
    ".scorers",
    ".serve",
    ".testing",
    ".tools",
    ".view",
    ".comparing",
]
ONLY = {
    "Setup": [],
    "Toolbox": ["of"],
    "Picture": ["svg", "mermaid", "html", "save"],
    "Report": ["results", "to_json", "to_csv", "save"],
    "NodeRuntime": ["context", "store", "findings", "results", "step", "ask", "aask", "call", "acall"],
    "Row": [],
    "Step": ["kind"],
    "Plan": ["parse", "from_data", "from_python", "to_data", "to_python", "to_yaml", "dependencies"],
}
"""For these classes, the other members are Wayline's own."""


def signature(function):
    """Without annotations, which Pythons print differently."""
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def described(name, value):
    if members := typing.get_args(value):
        yield f"{name} one of {', '.join(member.__name__ for member in members)}"
        return
    if isinstance(value, type) and issubclass(value, Graph):
        yield name
        return
    if not isinstance(value, type):
        yield name + signature(value)
        return
    if is_typeddict(value):
        yield f"{name} keys {', '.join(value.__annotations__)}"
        return
    if value.__name__ in ("Picture", "Report", "NodeRuntime"):  # Wayline makes these
        yield from (f"{name}.{member}" for member in ONLY[value.__name__] if hasattr(value, member))
        return
    built = dataclasses.is_dataclass(value) or "__init__" in vars(value) or issubclass(value, BaseModel)
    made = value.__init__ if "__init__" in vars(value) else value
    yield name + (signature(made) if built else f" is a {value.__base__.__name__}")
    for member in ONLY.get(value.__name__, vars(value)):
        found = getattr(value, member, None)
        if not member.startswith(("_", "model_config", "model_post_init")):
            if inspect.isfunction(found) or inspect.ismethod(found):
                yield f"{name}.{member}{signature(found)}"
            elif inspect.isdatadescriptor(found) or type(found).__name__ == "cached_property":
                yield f"{name}.{member}"


def surface():
    for path in MODULES:
        module = importlib.import_module(f"wayline{path}")
        for name in module.__all__:
            yield from described(f"{module.__name__}.{name}", getattr(module, name))
    yield from (f"input {key}" for key in AgentInput.__annotations__)
    yield from (f"result {key}" for key in AgentResult.__annotations__)
    yield from (f"strategy {name}" for name in STRATEGIES)
    yield from (f"prompt {field.name}" for field in dataclasses.fields(Prompts))
    for name, command in typer.main.get_command(app).commands.items():
        for flag in command.params:
            default = "" if flag.default is None else f" = {str(flag.default)!r}"
            variable = f" ${flag.envvar}" if flag.envvar else ""
            yield f"wayline {name} {' '.join(flag.opts + flag.secondary_opts)}{default}{variable}"
    yield from (f"{verb.upper()} {path}" for path, verbs in create_app({}).openapi()["paths"].items() for verb in verbs)
    yield from (f"run option {name}" for name in NewRun.model_fields)


def test_the_public_names_signatures_flags_and_routes_are_as_released():
    assert list(surface()) == SNAPSHOT.read_text(encoding="utf-8").splitlines()


def test_every_public_function_and_class_says_what_it_is_for():
    modules = [importlib.import_module(f"wayline{path}") for path in MODULES]
    docs = {name: getattr(module, name).__doc__ or "" for module in modules for name in module.__all__}
    assert [name for name, doc in docs.items() if not doc or doc.startswith(f"{name}(")] == []


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in surface()), encoding="utf-8")
