"""A FastAPI service of your own around an agent that pays bills: users, streamed events, approvals and restarts.

TOKEN=choose-one python examples/service.py
curl -N localhost:8000/threads/1/runs -H "Authorization: Bearer choose-one" --json '{"task": "Pay Bob 500."}'
"""

import logging
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import uvicorn
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.sse import EventSourceResponse, ServerSentEvent
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel, Field, PositiveInt

from wayline import Agent, Decision, ToolPolicy, build_agent, chat_model, resume
from wayline.errors import ResumeError, WaylineError
from wayline.events import Event

logger = logging.getLogger(__name__)


@dataclass
class User:
    account: str


class Report(BaseModel):
    """What the agent answers."""

    summary: str
    receipts: list[str]


class Run(BaseModel, extra="forbid"):
    """A new task, or decisions by their approvals' ids. With neither, an unfinished run goes on."""

    task: str | None = Field(None, pattern=r"\S")
    decisions: dict[str, Decision] | None = Field(None, min_length=1)


class Approval(BaseModel):
    """The call that waits. An interrupt's `description` is left out, since it can quote a tool's error."""

    name: str
    args: dict[str, object]


class Status(BaseModel):
    status: Literal["waiting", "unfinished", "done", "budget", "loop", "failed"]
    approvals: dict[str, Approval] = {}
    output: Report | None = None


@dataclass
class Thread:
    """One user's thread. The account is part of the stored id, so no request can name another user's."""

    agent: Agent[Report, User]
    user: User
    name: str

    @property
    def config(self) -> RunnableConfig:
        return {"configurable": {"thread_id": f"{self.user.account}/{self.name}"}}

    async def status(self) -> Status | None:
        state = await self.agent.aget_state(self.config)
        if state.created_at is None:
            return None
        if state.interrupts:
            return Status(status="waiting", approvals={question.id: question.value for question in state.interrupts})
        if state.tasks:
            return Status(status="unfinished")
        return Status(status=state.values["stop_reason"], output=state.values.get("output"))


def own_thread(
    name: str, request: Request, login: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]
) -> Thread:
    user = request.app.state.authenticate(login.credentials)
    if user is None:
        raise HTTPException(401, "This token is not valid.", {"WWW-Authenticate": "Bearer"})
    return Thread(request.app.state.agent, user, name)


OwnThread = Annotated[Thread, Depends(own_thread)]


async def started(run: Run, thread: OwnThread) -> AsyncIterator[AsyncIterator[Event]]:
    """Start a run before the response begins, so that a refusal has a status. End the run with the request."""
    before = await thread.status()
    if run.task and run.decisions:
        raise HTTPException(422, "Send a task or decisions, and not both.")
    if before is None and not run.task:
        raise HTTPException(404, "You have no such thread.")
    if before and before.status in ("waiting", "unfinished") and run.task:  # a task that is sent again would pay again
        raise HTTPException(409, "The last task has not ended. Decide its approvals, or send {} to go on with it.")

    given = resume(run.decisions) if run.decisions else run.task
    async with aclosing(
        thread.agent.astream(given, thread.config, context=thread.user, stream_mode="custom")
    ) as events:
        try:
            await anext(events, None)  # a `start` or a `visit`, which no client is sent
        except ResumeError as error:
            raise HTTPException(409, str(error)) from error
        yield events


routes = APIRouter(prefix="/threads/{name}")


@routes.get("")
async def read_thread(thread: OwnThread) -> Status:
    if status := await thread.status():
        return status
    raise HTTPException(404, "You have no such thread.")


@routes.post("/runs", response_class=EventSourceResponse)
async def stream_run(
    thread: OwnThread, events: Annotated[AsyncIterator[Event], Depends(started)]
) -> AsyncIterator[ServerSentEvent]:
    """Send chosen fields of chosen events. The others hold prompts, raw replies and the text of tools' errors."""
    try:
        async for event in events:
            if event.kind == "call":
                yield ServerSentEvent(event="call", data={"id": event.id, "tool": event.tool, "args": event.args})
            elif event.kind == "observation":
                yield ServerSentEvent(event="observation", data={"id": event.id, "status": event.status})
    except WaylineError:
        logger.exception("The run of %s broke off.", thread.config)
        yield ServerSentEvent(event="error", data="The run broke off. Send {} to go on with it.")
    yield ServerSentEvent(event="status", data=await thread.status())


def create_app(
    model: BaseChatModel,
    authenticate: Callable[[str], User | None],
    transfer: Callable[[str, str, int, str], str],
    db: str | Path = "service.db",
) -> FastAPI:
    """`authenticate` finds a token's user. `transfer(account, to, amount, idempotency_key)` returns a receipt."""

    @ToolPolicy(needs_approval=lambda call: call.args["amount"] > 100)
    def pay(to: str, amount: PositiveInt, idempotency_key: str, runtime: ToolRuntime[User]) -> str:
        """Pay someone from the user's account, and return the receipt."""
        return transfer(runtime.context.account, to, amount, idempotency_key)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncGenerator[None]:
        async with AsyncSqliteSaver.from_conn_string(str(db)) as saver:
            app.state.agent = build_agent(model, [pay], output=Report, context_schema=User, checkpointer=saver)
            yield

    app = FastAPI(lifespan=lifespan)
    app.state.authenticate = authenticate
    app.include_router(routes)
    return app


if __name__ == "__main__":
    users = {os.environ["TOKEN"]: User("ann")}
    uvicorn.run(create_app(chat_model(), users.get, lambda account, to, amount, key: f"receipt {key[:8]}"))
