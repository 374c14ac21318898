"""What a server sends with a reply and must see again: Gemini's and OpenRouter's signatures, and empty reasoning."""

from typing import Any

KEY = "send_back"
"""Where an `AIMessage` keeps it, among its `additional_kwargs`."""
_PIECEWISE = ("text", "summary")


class Signed:
    """Gathers it from a whole message, or from the pieces of a stream."""

    def __init__(self) -> None:
        self._fields: dict[str, Any] = {}

    def read(self, said: dict[str, Any], *, whole: bool) -> None:
        if said.get("extra_content"):
            self._fields["extra_content"] = said["extra_content"]
        if said.get("reasoning_content") == "":  # DeepSeek wants the field back even so
            self._fields["reasoning_content"] = ""
        for piece in said.get("reasoning_details") or []:
            details = self._fields.setdefault("reasoning_details", [])
            if whole or not details or not _continues(piece, details[-1]):
                details.append(dict(piece))
                continue
            joined = {key: (details[-1].get(key) or "") + piece[key] for key in _PIECEWISE if piece.get(key)}
            details[-1] |= {key: value for key, value in piece.items() if value} | joined

    def kept(self, calls: list[dict[str, Any]]) -> dict[str, Any]:
        """A call's own is kept by its place, since its id may be replaced."""
        of_calls = [call.get("extra_content") for call in calls]
        fields = {key: value for key, value in self._fields.items() if value or calls}
        return {KEY: {"fields": fields, "calls": of_calls}} if fields or any(of_calls) else {}


def _continues(piece: dict[str, Any], last: dict[str, Any]) -> bool:
    is_text = piece.get("type") in ("reasoning.text", "reasoning.summary") and not last.get("signature")
    return is_text and all(piece.get(key) == last.get(key) for key in ("type", "index"))


def put_back(wire: dict[str, Any], kept: dict[str, Any], unwanted: set[str]) -> None:
    wire |= {key: value for key, value in kept["fields"].items() if key not in unwanted}
    for call, extra in zip(wire.get("tool_calls", []), kept["calls"], strict=False):
        if extra:
            call["extra_content"] = extra
