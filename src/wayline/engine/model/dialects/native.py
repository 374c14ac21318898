"""The provider's own tool calls, and the switch to a prompted dialect where an endpoint has none."""

import re
from dataclasses import replace
from functools import partial

from wayline.engine.model.chain import ask, call_model
from wayline.engine.model.claude import BOUND_TO
from wayline.engine.model.dialects.asking import Turn, TurnRequest
from wayline.engine.model.dialects.base import Dialect
from wayline.engine.model.dialects.prompted import JsonDialect
from wayline.engine.model.dialects.text_form import turn_of
from wayline.engine.model.messages import blocks_of, text_of
from wayline.engine.model.profile import name_of, profile_of
from wayline.engine.model.provider_errors import Refused
from wayline.engine.model.reply import CUT_OFF, Reply, ending_of, stray_calls
from wayline.engine.model.request import Request
from wayline.engine.model.setup import Setup
from wayline.engine.model.streaming import Prose
from wayline.engine.run.scope import Scope
from wayline.engine.tools.tool import Toolbox
from wayline.state.errors import ReplyError
from wayline.state.trace import Repair

_MOST_PAUSES = 10
_PROSE = partial(Prose, unless=("{", "`"), until="<tool_call>")


class NativeDialect(Dialect):
    async def turn(self, scope: Scope, asked: TurnRequest) -> tuple[Turn, Reply]:
        request = replace(asked.request, tools=asked.tools.declarations, visible=_PROSE, verbatim=True)
        if asked.tool_choice and request.tools:
            request = replace(request, options={"tool_choice": asked.tool_choice})
        return await ask(scope, request, partial(_read, scope, asked), through=_to_its_end)


async def _to_its_end(scope: Scope, request: Request) -> Reply:
    """Claude pauses a long turn with its own tools, and goes on when it is sent that turn back."""
    reply = await call_model(scope, request)
    for _ in range(_MOST_PAUSES):
        begun = reply.message
        if ending_of(begun)[1] != "pause_turn" or isinstance(begun.content, str):
            break
        reply = await call_model(scope, replace(request, messages=[*request.messages, begun]))
        whole = reply.message.model_copy(update={"content": [*begun.content, *blocks_of(reply.message)]})
        if BOUND_TO in begun.response_metadata:
            whole.response_metadata[BOUND_TO] = begun.response_metadata[BOUND_TO]
        reply = replace(reply, message=whole, text=text_of(whole).strip())
    return reply


def _read(scope: Scope, asked: TurnRequest, reply: Reply) -> tuple[Turn, Reply]:
    if reply.calls:
        profile_of(asked.request.model).native_tools = True
        return Turn(reply.text, reply.calls), reply
    if reply.cut_off:
        raise ReplyError(CUT_OFF)
    if reply.dropped_tools and not asked.tools.hosted:
        scope.run.show_answer("")
        raise Refused(
            f"The server of {name_of(asked.request.model)} drops the tools: the prompt that it reports is too short "
            'to hold them. Its chat template may have no tool support, which protocol="json" does not need.'
        )
    return _left_in_text(reply, asked.tools) or Turn(answer=reply.answer()), reply


def _left_in_text(reply: Reply, tools: Toolbox) -> Turn | None:
    """Some servers fail to lift a call out of the reply's text or reasoning."""
    last_thought = reply.reasoning[max(0, reply.reasoning.rfind("<tool_call>")) :]
    calls = stray_calls(reply.text or last_thought)
    unknown = [call.name for call in calls if not tools.find(call.name)]
    if calls and not unknown:
        return Turn(calls=calls, repairs=["Took a tool call that the server left in the reply's text."])
    if not calls or not re.search(r'<tool_call>|"action_input"', reply.text):
        return None
    if (turn := turn_of("", calls[0])).answer:
        return turn
    raise ReplyError(tools.unknown(unknown[0]))


def dialect_for(setup: Setup, role: str) -> Dialect:
    """The dialect of a role's model, where native tool calls play no part."""
    return (profile_of(setup.model_for(role)).dialect or JsonDialect)(setup)


class AutoDialect(NativeDialect):
    """Native calls, until the endpoint shows that it cannot do them."""

    async def turn(self, scope: Scope, asked: TurnRequest) -> tuple[Turn, Reply]:
        profile = profile_of(asked.request.model)
        is_native_only = bool(asked.tools.hosted) or not asked.tools
        if profile.native_tools is not False or is_native_only:
            try:
                return await super().turn(scope, asked)
            except Refused as error:
                if profile.native_tools or is_native_only:
                    raise
                scope.log(Repair(text=f"Switched to the json protocol. {error}"))
        found = await dialect_for(self.setup, "executor").turn(scope, asked)
        profile.native_tools = False  # only now: the refusal may have had another cause
        return found
