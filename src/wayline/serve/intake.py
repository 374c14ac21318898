"""Check a request for a run, and store it. Every way of starting one comes through here."""

import json
import logging
import uuid
from contextlib import suppress
from typing import Any

from wayline.serve import inputs, shapes
from wayline.serve.access import check_own, find_thread
from wayline.serve.database import Row
from wayline.serve.decisions import bound_decisions
from wayline.serve.errors import NotFound, refuse
from wayline.serve.graphs import agent_setup
from wayline.serve.requests import NewRun
from wayline.serve.runner import Runner
from wayline.serve.service import Service
from wayline.serve.settings import Caller, stored_context
from wayline.serve.store import Submission
from wayline.state.values import clip

log = logging.getLogger("wayline")


async def submit(
    service: Service, caller: Caller, thread_id: str | None, asked: NewRun, *, modes: list[str] | None = None
) -> tuple[Row, Row]:
    """Return the run's thread and the run. `modes` are the events to store, in place of those asked for."""
    graph, context = service.graph(asked.assistant_id), stored_context(caller)
    if asked.command and (asked.input or asked.command.resume is None):
        refuse("A command holds only `resume`, with a value, and goes without input.")
    request: dict[str, Any] = asked.model_dump(exclude={"checkpoint"}) | {
        "context": inputs.checked_context(asked, graph, service.settings.context, json.loads(context or "{}")),
        "stream_mode": asked.stream_mode if modes is None else modes,
        "is_from_chat": asked.is_from_chat,
        "checkpoint_id": None,
    }
    if asked.command:
        thread = await _thread_to_go_on(service, caller, thread_id, asked)
        request |= await _decisions(service, caller, thread, asked)
        if thread["owner"] != caller.owner:
            request, context = await _as_the_owner(service, thread, request)
    elif asked.input is None:
        thread = await _thread_to_go_on(service, caller, thread_id, asked)
        check_own(thread, caller)
    else:
        thread, request["input"] = await _thread_for_input(service, caller, thread_id, asked)
    if asked.named_checkpoint and not asked.command:
        request["checkpoint_id"] = await starting_point(service.runner, thread, asked)
    replaces_abandoned = asked.is_from_chat and "multitask_strategy" not in asked.model_fields_set
    new = Submission(request, caller.owner, context, replaces_abandoned, inputs.task_in(request["input"]))
    run = await service.accept(thread, new)
    if asked.command:
        for id in request["command"]["resume"]:
            log.info("question decided", extra={**_about(thread, run), "interrupt_id": id, "decided_by": caller.owner})
    return thread, run


async def submit_rerun(service: Service, caller: Caller, thread: Row, rerun: dict[str, Any]) -> Row:
    """Store a run that starts again from a step. It keeps the client's context and config of the run before."""
    request = NewRun(assistant_id=thread["graph"]).model_dump() | {"context": {}, "stream_mode": [], "rerun": rerun}
    request, owners_context = await _as_the_owner(service, thread, request)
    context = stored_context(caller) if thread["owner"] == caller.owner else owners_context
    run = await service.accept(thread, Submission(request, caller.owner, context))
    log.info("run again from a step", extra={**_about(thread, run), "by": caller.owner})
    return run


def _about(thread: Row, run: Row) -> dict[str, str]:
    return {"run_id": run["id"], "thread_id": thread["id"], "owner": thread["owner"]}


async def _thread_to_go_on(service: Service, caller: Caller, id: str | None, asked: NewRun) -> Row:
    if id is None:
        refuse("A run without a thread needs input.")
    thread = await find_thread(service.store, caller, id)
    if thread["graph"] is None:
        refuse("The thread has nothing to go on with. Send input.", 422 if asked.named_checkpoint else 409)
    if thread["graph"] != asked.assistant_id:
        refuse(f"The thread belongs to the graph {thread['graph']}. Use a new thread.", 409)
    return thread


async def _thread_for_input(
    service: Service, caller: Caller, id: str | None, asked: NewRun
) -> tuple[Row, dict[str, Any]]:
    """Return the thread, which is made only for input that is accepted, and that input."""
    assert asked.input is not None
    graph, input, store = service.graph(asked.assistant_id), asked.input, service.store
    if id and inputs.has_echoes(input, graph):
        state: Any = {}
        with suppress(NotFound):
            if (own := await store.thread(caller.owner, id))["graph"] == asked.assistant_id:
                state = (await service.runner.state(own["graph"], own["key"])).values
        input = inputs.without_echoes(input, graph, state if isinstance(state, dict) else {})
    inputs.check_input(input, graph)
    thread = None
    if id is None:
        thread = await store.add_thread(caller.owner, str(uuid.uuid4()), {}, asked.on_completion == "delete")
    elif asked.if_not_exists == "create" and "~" not in id:
        thread = await store.add_thread(caller.owner, id, {})
    thread = thread or await find_thread(store, caller, str(id))
    check_own(thread, caller)
    return thread, input


async def _decisions(service: Service, caller: Caller, thread: Row, asked: NewRun) -> dict[str, Any]:
    """Return the part of a request that holds its decisions, and the questions, for the record."""
    if thread["owner"] == caller.owner and not service.settings.self_review:
        refuse("You may not decide your own thread's questions. They wait for another reviewer.", 403)
    state = await service.runner.state(thread["graph"], thread["key"])
    decisions = await bound_decisions(service.store, thread, service.graph(thread["graph"]), state, asked)
    questions = {each.id: shapes.wire(each.value) for each in state.interrupts if each.id in decisions}
    return {"input": None, "command": {"resume": decisions}, "questions": questions}


async def _as_the_owner(service: Service, thread: Row, request: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    """Return the request and the login's context for a reviewer's run, as they were when the thread paused."""
    if request["context"]:
        refuse("A reviewer cannot set the context of another owner's run.", 403)
    if (paused := await service.store.newest_run(thread["key"])) is None:
        return request, None
    before = json.loads(paused["request"])
    return request | {"context": before["context"], "config": before["config"]}, paused["context"]


async def starting_point(runner: Runner, thread: Row, asked: NewRun) -> str:
    """Return the checkpoint's id. If it is still the newest when the run begins, the run is no fork."""
    name, key, id = asked.assistant_id, thread["key"], str(asked.named_checkpoint)
    state = await runner.state(name, key, id) if thread["graph"] == name else None
    if not (state and state.created_at):
        refuse(f"The thread has no checkpoint {clip(id, 80)}.")
    if asked.input is not None or not agent_setup(runner.graphs[name]):
        return id
    if (newest := await runner.newest(key)) and newest.checkpoint["id"] == id:
        return id
    # A page regenerates from just before the answer's message. By then the answer is written, and would only be copied.
    while state.values.get("goal") and state.values.get("answer") and state.parent_config:
        before = await runner.state(name, key, state.parent_config["configurable"]["checkpoint_id"])
        if before.values["usage"].tool_calls != state.values["usage"].tool_calls:
            break
        state = before
    return str(state.config["configurable"]["checkpoint_id"])
