"""How a plan or a graph shows itself in a notebook, without knowing the view that draws it."""

from collections.abc import Callable
from typing import Any, ClassVar


class Displayed:
    """Gives a class its picture in a notebook. It replaces LangGraph's display, which calls a web service."""

    mimebundle_of: ClassVar[Callable[[Any], dict[str, str]]]
    """Set by the package `wayline`, which Python imports before any of its modules."""

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        return Displayed.mimebundle_of(self)
