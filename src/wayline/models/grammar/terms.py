"""What can be looked up and tested at one place in a program: at its top, or inside a loop."""

from wayline.engine.tools.tool import Tool
from wayline.models.grammar.gbnf import either
from wayline.models.grammar.shapes import Kind, Shape
from wayline.models.grammar.values import Values, each

ITEM = '"item"'
_COMPARED = '(" > " | " < " | " >= " | " <= " | " == " | " != ")'


class Terms:
    """Each attribute names a rule, and is empty where nothing fits. A loop goes `over` a tool's list."""

    def __init__(self, values: Values, lookups: list[Tool], over: Tool | None = None) -> None:
        self._values, self._lookups = values, lookups
        self.key = str(values.key(over)) if over else "top"
        self._item = (values.shapes[over.name].item or Shape()) if over else None
        self._own_text, self._own_number = self._own("text"), self._own("number")
        self.text, self.number, flag = self._any("text"), self._any("number"), self._any("boolean")
        is_name = self._item is not None and self._item.kind == "text"
        wording = self._looked_up("text") if is_name else self.text
        limit = values.stated or either('"0"', self.number)
        tests = either(
            self.number and f"{self.number} {_COMPARED} {limit}",
            wording and f'{wording} (" == " | " != ") phrase',
            f'{ITEM} " != " phrase' if is_name else "",
            flag and f'"not "? {flag}',
        )
        test = values.rule(f"test-{self.key}", tests)
        self.condition = test and f'{test} ((" and " | " or ") {test})?'

    def _own(self, kind: Kind) -> str:
        """The loop's item, or a field of it."""
        return self._values.rule(
            f"own-{kind}-{self.key}", self._values.part(ITEM, self._item, kind) if self._item else ""
        )

    def _looked_up(self, kind: Kind) -> str:
        values = self._values

        def result(tool: Tool) -> str:
            call = values.rule(
                f"look{values.key(tool)}-{self.key}", values.call(tool, self._own_text, self._own_number)
            )
            return values.part(call, values.shapes[tool.name], kind)

        return each(self._lookups, result)

    def _any(self, kind: Kind) -> str:
        return self._values.rule(f"any-{kind}-{self.key}", either(self._own(kind), self._looked_up(kind)))
