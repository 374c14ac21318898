"""The public `build_agent`, whose models may be names and whose plans may be files. The graphs know of neither."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from wayline.graphs import agent
from wayline.graphs.compiled import Graph

Build = TypeVar("Build", bound=Callable[..., Graph])


def _taking_names(build: Build) -> Build:
    @functools.wraps(build, assigned=("__name__", "__qualname__", "__doc__", "__annotations__"))
    def build_agent(*args: Any, **settings: Any) -> Graph:
        made: dict[str, object] = {}

        def model_for(given: object) -> object:
            if not isinstance(given, str):
                return given
            from wayline.models import chat_model  # slow to import

            if given not in made:
                made[given] = chat_model(given)
            return made[given]

        if "model" in settings:
            settings["model"] = model_for(settings["model"])
        if settings.get("models"):
            settings["models"] = {role: model_for(given) for role, given in settings["models"].items()}
        if settings.get("plans") is not None:
            from wayline.reading import plans_from

            settings["plans"] = plans_from(settings["plans"])
        given: Any = (*map(model_for, args[:1]), *args[1:])
        return build(*given, **settings)

    return cast("Build", build_agent)


build_agent = _taking_names(agent.build_agent)
