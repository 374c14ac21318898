"""What a program asks of the host besides its calls: the time, a UUID, or an object of one of the user's classes.

Each can come out differently the next time, so the journal keeps it, and a program that starts over gets it again.
"""

import uuid
from collections.abc import Mapping
from functools import partial
from typing import Any

from wayline.engine.calls.typed_arguments import host_value
from wayline.engine.programs.annotations import OWN_MODULE, Annotations
from wayline.engine.programs.crossing import Value
from wayline.engine.programs.restating import ModelReplies, is_kept, keep_reply
from wayline.engine.run import clock
from wayline.engine.run.branches import once
from wayline.engine.run.scope import Scope
from wayline.state.classes import full_name
from wayline.state.errors import Failure
from wayline.state.typed import data_and_note
from wayline.state.values import as_text, call_text, clip
from wayline.state.writes import Write


class Readings:
    NAMES = (":clock", ":uuid", ":new", ":data")

    def __init__(
        self,
        replies: ModelReplies | None,
        annotations: Annotations,
        outside: Mapping[str, Any],
        fixed_time: float | None,
    ) -> None:
        """A `fixed_time` is for a run that an earlier release began, whose clock stood still."""
        self._replies, self._annotations, self._fixed_time = replies, annotations, fixed_time
        self._classes = {full_name(kind): kind for kind in outside.values()}
        self._repeated_uuids: list[str] = []
        self._repeats_times = False
        """Whether it has been given the first of several times that an earlier program read."""

    @property
    def are_repeated(self) -> bool:
        return self._repeats_times or bool(self._repeated_uuids)

    async def take(self, scope: Scope, name: str, given: Value) -> Value | Failure:
        if name == ":data":
            return Value(given.data[0])
        if name == ":clock" and self._fixed_time is not None:
            return Value(self._fixed_time)
        known_as = self._replies.name(name, given.data) if self._replies else ""
        if known_as:
            await keep_reply(scope, known_as)
        try:
            data, note = await once(scope, partial(self._read, name, given))
        except (ValueError, TypeError) as error:
            return Failure.of(type(error), str(error))
        if self._replies and is_kept(scope.run, known_as):
            self._repeated_uuids += [data] if name == ":uuid" else []
            self._repeats_times |= name == ":clock" and is_kept(scope.run, self._replies.second(name, given.data))
        return Value(data, note)

    async def _read(self, name: str, given: Value, scope: Scope) -> list[Any]:
        if name != ":new":
            return [clock.now() if name == ":clock" else str(uuid.uuid4()), None]
        kind, args, kwargs = host_value(given.data, given.note, self._classes)
        module, _, own = kind.rpartition(".")
        if module != OWN_MODULE and kind not in self._classes:
            raise TypeError(f"{own} is not named by the program. Write its name to make one.")
        made = (self._annotations.of_text(own) if module == OWN_MODULE else self._classes[kind])(*args, **kwargs)
        return list(data_and_note(made))

    def doubt(self, skipped: list[Write], args: dict[str, Any], *, is_meant: bool) -> str:
        """Say why a write may not be made, given its tool's earlier writes that the program has not restated."""
        own = [each for each in self._repeated_uuids if each in as_text(args)]
        for write in skipped:
            made = clip(call_text(write.tool, write.args), 300)
            fix = "Start over with the same calls in the same order. Those that were made are not made again."
            if any(each in as_text(write.args) for each in own):
                return f"uuid4() gave the value that {made} has, as it does for a program that starts over. {fix}"
            if self._repeats_times and not is_meant:
                return f"This call may be {made} with another time. {fix} If it is a new one, add again=True."
        return ""
