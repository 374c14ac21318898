"""The public data sets, in Wayline's terms."""

import re
from typing import Any

from wayline import Plan, Step

_VARIABLE = re.compile(r"\$var(\d+)((?:[.\[][^$]*)?)\$")


def nestful_plan(graph: dict[str, Any]) -> Plan:
    """NESTFUL writes `$var1.Exchange Rate$` for our `#E1["Exchange Rate"]`."""

    def reference(match: re.Match[str]) -> str:
        parts = re.findall(r"\[\d+\]|[^.\[\]]+", match[2])
        return f"#E{match[1]}" + "".join(part if part[0] == "[" else f'["{part}"]' for part in parts)

    def convert(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: convert(item) for key, item in value.items()}
        if isinstance(value, list):
            return [convert(item) for item in value]
        return _VARIABLE.sub(reference, value) if isinstance(value, str) else value

    return Plan(
        steps=[Step(id=n["id"].replace("var", "E"), tool=n["tool"], args=convert(n["args"])) for n in graph["nodes"]]
    )
