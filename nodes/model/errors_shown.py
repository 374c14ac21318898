"""Show the model the errors that a server's clients are not shown."""

from dataclasses import replace
from functools import partial

from langchain_core.messages import AnyMessage

from wayline.nodes.model.reply import Reply
from wayline.nodes.model.request import CallModel, Request
from wayline.nodes.runtime.run import Run
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.runtime.withheld import has_withheld, revealed
from wayline.state.values import map_text


async def show_errors(inner: CallModel, scope: Scope, request: Request) -> Reply:
    if has_withheld(scope.run):
        request = replace(request, messages=[_with_errors(scope.run, message) for message in request.messages])
    return await inner(scope, request)


def _with_errors(run: Run, message: AnyMessage) -> AnyMessage:
    content = map_text(message.content, partial(revealed, run))
    return message if content == message.content else message.model_copy(update={"content": content})
