"""Thought / Action / Observation, as plain text."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from wayline.engine.model.chain import ask
from wayline.engine.model.dialects.asking import Turn, TurnRequest
from wayline.engine.model.dialects.base import Dialect
from wayline.engine.model.dialects.examples import react_example
from wayline.engine.model.dialects.text_form import StreamedAnswer, parse_text
from wayline.engine.model.dialects.transcript import Notation, Said, transcribed
from wayline.engine.model.reply import Reply
from wayline.engine.run.scope import Scope
from wayline.state.values import as_text


class TextDialect(Dialect):
    async def turn(self, scope: Scope, asked: TurnRequest) -> tuple[Turn, Reply]:
        rules = self.setup.prompts.text_format if self.thinks else self.setup.prompts.text_format_act
        notation = Notation(rules, asked.tools.listing(), self._written, example=react_example())
        request = replace(transcribed(asked.request, asked.tools, notation), visible=StreamedAnswer)
        return await ask(scope, request, partial(read_text, tools=asked.tools))

    def _written(self, said: Said) -> str:
        actions = [f"{name}\nAction Input: {as_text(args)}" for name, args in said.calls]
        return labelled(said.thought if self.thinks else "", actions, said.answer)


def labelled(thought: str, actions: list[str], answer: str) -> str:
    lines = [f"Action: {action}" for action in actions] or [f"Final Answer: {answer}"]
    return "\n".join([f"Thought: {thought}", *lines] if thought else lines)


def read_text(reply: Reply, tools: Collection[str] = ()) -> tuple[Turn, Reply]:
    if reply.calls:
        return Turn(reply.text, reply.calls), reply
    return parse_text(reply.text, cut_off=reply.cut_off, tools=tools), reply
