"""Check a request for a run, and store it. Every way of starting one comes through here."""

import functools
import json
import logging
import uuid
from collections.abc import Container, Sequence
from contextlib import suppress
from typing import Any, cast

import jsonschema
from jsonschema.protocols import Validator
from langchain_core.messages import BaseMessage, convert_to_messages

from wayline.engine.plans.inputs import checked_input
from wayline.engine.run.retrying import check_retry
from wayline.graphs.compiled import Graph
from wayline.serve import shapes
from wayline.serve.access import check_own, find_thread
from wayline.serve.database import Row
from wayline.serve.decisions import bound_decisions
from wayline.serve.errors import BUSY, NotFound, refuse, refusing
from wayline.serve.graphs import Served, agent_setup, input_schema, schema_of, shown_keys
from wayline.serve.requests import Config, NewRun
from wayline.serve.retries import KeyTaken, Sending
from wayline.serve.runner import Runner
from wayline.serve.sender import OnLeave, Sender
from wayline.serve.service import Service
from wayline.serve.settings import Caller, stored_context
from wayline.serve.turns import Submission, last_of_task, same_task
from wayline.serve.waiting import is_decision
from wayline.serve.webhooks import check_url
from wayline.state.values import as_text, choices, clip

log = logging.getLogger("wayline")
_NO_SELF_REVIEW = "You may not decide your own thread's questions. They wait for another reviewer."


async def submit(
    service: Service,
    caller: Caller,
    thread_id: str | None,
    asked: NewRun,
    *,
    modes: list[str] | None = None,
    sender: Sender | None = None,
    on_leave: OnLeave = "continue",
    no_waits: bool = False,
) -> tuple[Row, Row]:
    """Return the request's thread and its run: a new one, or for a `sender`'s retry the one that it started before.

    `modes` are the events to store, in place of those asked for. `no_waits` says that the client cannot come back
    for a result, so the planner is not told of waits.
    """
    own = {"stream_mode": asked.stream_mode if modes is None else modes, "no_waits": no_waits}
    if sender is None:
        return await _start(service, caller, thread_id, asked, own, None)
    sender.watch()
    sending = Sending(sender, caller, on_leave)
    while (run := await service.retries.join(sending)) is None:
        with suppress(KeyTaken):
            started = await _start(service, caller, thread_id, asked, own, sending)
            service.retries.follow(sending)
            return started
    service.retries.follow(sending)
    return await _joined_thread(service, caller, thread_id, run), run


async def _joined_thread(service: Service, caller: Caller, thread_id: str | None, run: Row) -> Row:
    """Return the thread of the run that a retry has joined. Refuse the retry if that run will not go on."""
    if thread_id is None:
        thread = await service.store.thread_of(run)
    elif (thread := await find_thread(service.store, caller, thread_id))["key"] != run["thread"]:
        raise NotFound(f"There is no thread {thread_id}.")  # the one that the reviewer decided is closed to them now
    log.info("retry joined its run", extra=_about(thread, run))
    if run["cancelled"] and run["status"] not in ("success", "error"):
        refuse(
            f"This request was sent before, and its run was cancelled, perhaps after some writes. Check the thread "
            f"{thread['id']}, where a run with no input goes on with it. A new request would start over.",
            409,
            {"X-Should-Retry": "false"},
        )
    return thread


async def _start(
    service: Service,
    caller: Caller,
    thread_id: str | None,
    asked: NewRun,
    own: dict[str, Any],
    sending: Sending | None,
) -> tuple[Row, Row]:
    request, context = _checked_request(service, caller, asked) | own, stored_context(caller)
    if asked.command and asked.command.retry_failed:
        thread = await _thread_to_go_on(service, caller, thread_id, asked)
        request |= await _retry(service, caller, thread, asked)
    elif asked.command:
        thread = await _thread_to_go_on(service, caller, thread_id, asked)
        request |= await _decisions(service, caller, thread, asked)
        if thread["owner"] != caller.owner:
            request, context = await _as_the_owner(service, thread, request)
    elif asked.input is None:
        thread = await _thread_to_go_on(service, caller, thread_id, asked)
        check_own(thread, caller)
        if not asked.named_checkpoint:
            await _check_last_run_began(service, thread)
    else:
        thread, request["input"] = await _thread_for_input(service, caller, thread_id, asked)
    if asked.named_checkpoint and not asked.command:
        request["checkpoint_id"] = await _starting_point(service.runner, thread, asked)
    if asked.input is not None or await _is_fork(service.runner, thread, request["checkpoint_id"]):
        request["is_new_task"] = True
    elif before := await last_of_task(service.store.query, thread["key"]):
        request |= {key: value for key, value in same_task(before).items() if not request.get(key)}
        if request["webhook"] and not asked.webhook:  # its receiver knows the task by this
            request["metadata"] = asked.metadata or json.loads(before["request"])["metadata"]
    replaces_abandoned = asked.is_from_chat and "multitask_strategy" not in asked.model_fields_set
    new = Submission(
        request,
        caller.owner,
        context,
        replaces_abandoned,
        _task_in(request["input"]),
        sending.insert if sending else None,
    )
    run = await service.accept(thread, new)
    if asked.command:
        for id in request["command"]["resume"]:
            log.info("question decided", extra={**_about(thread, run), "interrupt_id": id, "decided_by": caller.owner})
    return thread, run


def _checked_request(service: Service, caller: Caller, asked: NewRun) -> dict[str, Any]:
    """Check what does not depend on the thread, and return the request as it is stored."""
    graph, given = service.graph(asked.assistant_id), json.loads(stored_context(caller) or "{}")
    if asked.command and (asked.input or asked.command.retry_failed == (asked.command.resume is not None)):
        refuse("A command holds only `resume`, with a value, or `retry_failed`, and goes without input.")
    if asked.after_seconds and (asked.command or asked.input is None):
        refuse("Only a run with input can be delayed. Leave out after_seconds.")
    if asked.webhook is not None:
        check_url(asked.webhook, service.settings.allowed_webhooks)
    return asked.model_dump(exclude={"checkpoint"}) | {
        "context": _checked_context(asked, graph, service.settings.context, given),
        "is_from_chat": asked.is_from_chat,
        "checkpoint_id": None,
    }


def checked_task(service: Service, caller: Caller, asked: NewRun) -> Submission:
    """Check a run that a cron is to start, and return it."""
    request = _checked_request(service, caller, asked) | {"is_new_task": True}
    if asked.input is None or asked.named_checkpoint:
        refuse("A cron starts a new task at each tick, so it needs input, and takes no checkpoint.")
    _check_input(asked.input, service.graph(asked.assistant_id))
    return Submission(request, caller.owner, stored_context(caller), task=_task_in(asked.input))


async def _is_fork(runner: Runner, thread: Row, checkpoint: str | None) -> bool:
    newest = await runner.newest(thread["key"]) if checkpoint else None
    return newest is not None and newest.checkpoint["id"] != checkpoint


async def submit_rerun(service: Service, caller: Caller, thread: Row, rerun: dict[str, Any]) -> Row:
    """Store a run that starts again from a step. It keeps the client's context and config of the run before."""
    request = NewRun(assistant_id=thread["graph"]).model_dump() | {"context": {}, "stream_mode": [], "rerun": rerun}
    request, owners_context = await _as_the_owner(service, thread, request)
    context = stored_context(caller) if thread["owner"] == caller.owner else owners_context
    if thread["status"] == "interrupted" and (before := await last_of_task(service.store.query, thread["key"])):
        request |= same_task(before)
    run = await service.accept(thread, Submission(request, caller.owner, context))
    log.info("run again from a step", extra={**_about(thread, run), "by": caller.owner})
    return run


def _about(thread: Row, run: Row) -> dict[str, str]:
    return {"run_id": run["id"], "thread_id": thread["id"], "owner": thread["owner"]}


async def _thread_to_go_on(service: Service, caller: Caller, id: str | None, asked: NewRun) -> Row:
    if id is None:
        refuse("A run without a thread needs input.")
    thread = await find_thread(service.store, caller, id)
    if thread["graph"] is None or not (thread["runs"] or await service.runner.newest(thread["key"])):
        refuse("The thread has nothing to go on with. Send input.", 422 if asked.named_checkpoint else 409)
    if thread["graph"] != asked.assistant_id:
        refuse(f"The thread belongs to the graph {thread['graph']}. Use a new thread.", 409)
    return thread


async def _check_last_run_began(service: Service, thread: Row) -> None:
    """Refuse to go on with a run that stored nothing, since the thread still holds the task before that one."""
    last = await service.store.newest_run(thread["key"])
    if last is None or not (last["cancelled"] or last["status"] == "error"):
        return
    request = json.loads(last["request"])
    if request["input"] is None and not request.get("rerun"):
        return
    where = {"thread_id": thread["key"], "checkpoint_ns": "", "checkpoint_id": last["checkpoint"]}
    saved = await service.store.database.saver.aget_tuple({"configurable": where})
    if saved is None or saved.metadata.get("run_id") != last["id"]:
        older = f' To go on with the task before it, send "checkpoint_id": "{saved.checkpoint["id"]}".' if saved else ""
        refuse(f"The thread's last run ended before it began, so it cannot go on. Send its input again.{older}", 409)


async def _thread_for_input(
    service: Service, caller: Caller, id: str | None, asked: NewRun
) -> tuple[Row, dict[str, Any]]:
    """Return the thread, which is made only for input that is accepted, and that input."""
    assert asked.input is not None
    graph, input, store = service.graph(asked.assistant_id), asked.input, service.store
    if id and _has_echoes(input, graph):
        state: Any = {}
        with suppress(NotFound):
            if (own := await store.thread(caller.owner, id))["graph"] == asked.assistant_id:
                state = (await service.runner.state(own["graph"], own["key"])).values
        input = _without_echoes(input, graph, state if isinstance(state, dict) else {})
    _check_input(input, graph)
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
    state = await service.runner.state(thread["graph"], thread["key"])
    is_owner = thread["owner"] == caller.owner
    if is_owner and not service.settings.self_review and all(map(is_decision, state.interrupts)):
        refuse(_NO_SELF_REVIEW, 403)
    if not state.interrupts:
        with refusing(409):
            await service.runner.check_graph(thread["graph"], thread["key"])
    decisions = await bound_decisions(service.store, thread, service.graph(thread["graph"]), state, asked)
    for answered in (each for each in state.interrupts if each.id in decisions):
        if is_decision(answered) and is_owner and not service.settings.self_review:
            refuse(_NO_SELF_REVIEW, 403)
        if not is_decision(answered) and not is_owner:
            refuse(f"The question {answered.id} is for the thread's owner. A reviewer only decides approvals.", 403)
    questions = {each.id: shapes.wire(each.value) for each in state.interrupts if each.id in decisions}
    return {"input": None, "command": {"resume": decisions}, "questions": questions}


async def _retry(service: Service, caller: Caller, thread: Row, asked: NewRun) -> dict[str, Any]:
    """Return the part of a request that asks for `retry_failed`. The runner sees by `after` whether it has begun."""
    check_own(thread, caller)
    if asked.named_checkpoint:
        refuse("`retry_failed` works on the thread's last run, so it takes no checkpoint.")
    if thread["status"] == "busy":
        refuse(BUSY, 409)
    if not isinstance(graph := service.runner.graphs[thread["graph"]], Graph):
        refuse(
            "Only a Wayline agent or Workflow has `retry_failed`. A run with no input runs a failed node again.", 409
        )
    await _check_last_run_began(service, thread)
    journal = await service.store.journal(thread["key"])
    with refusing(409):
        check_retry(graph, journal, await service.runner.state(thread["graph"], thread["key"]))
    return {"input": None, "command": {"resume": {}, "retry_failed": {"after": journal.retried_at}}}


async def _as_the_owner(service: Service, thread: Row, request: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    """Return the request and the login's context for a reviewer's run, as they were when the thread paused."""
    if request["context"] or request["webhook"]:
        refuse("A reviewer cannot set the context or the webhook of another owner's run.", 403)
    if (paused := await service.store.newest_run(thread["key"])) is None:
        return request, None
    before = json.loads(paused["request"])
    return request | {"context": before["context"], "config": before["config"]}, paused["context"]


async def _starting_point(runner: Runner, thread: Row, asked: NewRun) -> str:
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


_MADE_UP = "do-not-render-"
"""How the ids begin of the tool results that agent-chat-ui makes up for calls that have none."""


def _checked_context(asked: NewRun, graph: Served, allowed: Sequence[str], given: Container[str]) -> dict[str, Any]:
    """Return the client's part of the context. `given` holds the keys that the login sets."""
    configurable = (asked.config or Config()).configurable
    context = {key: value for key, value in configurable.items() if key not in ("thread_id", "checkpoint_id")}
    context |= asked.context or {}
    for key in context.keys() - set(allowed):
        refuse(f"A client may not set {clip(key, 80)!r}. {choices(key, allowed)}")
    check_no_overwrite([asked.input, context, asked.command and asked.command.resume])
    if context and graph.context_schema:
        schema = schema_of(cast("Any", graph.context_schema))
        required = [key for key in schema.get("required", ()) if key not in given]
        _check(jsonschema.Draft202012Validator({**schema, "required": required}), context, "context")
    return context


def _has_echoes(input: dict[str, Any], graph: Served) -> bool:
    """Return whether the input holds what only the server may write, which `RemoteGraph` as a node sends back."""
    return bool(_result_keys(graph) & input.keys()) or not all(map(_is_allowed, _messages(input)))


def _without_echoes(input: dict[str, Any], graph: Served, state: dict[str, Any]) -> dict[str, Any]:
    """Leave out the results and messages that the thread has already. The server's own copies stand."""
    kept = {key: value for key, value in input.items() if key not in _result_keys(graph) or key not in state}
    if "messages" in input:
        known = {getattr(message, "id", None) for message in [*state.get("messages", ()), state.get("pending")]}
        kept["messages"] = [
            given
            for given, message in zip(input["messages"], _messages(input), strict=True)
            if _is_allowed(message) or not message.id or not (message.id in known or message.id.startswith(_MADE_UP))
        ]
    return kept


def _check_input(input: dict[str, Any], graph: Served) -> None:
    _check(_validator(graph), input, "input")
    if not all(map(_is_allowed, _messages(input))):
        refuse(
            "A client may send user messages and assistant text, but no system or tool message or call, "
            "except those that the thread has already."
        )
    if setup := agent_setup(graph):
        with refusing():
            checked_input(input, setup.given_plans)


@functools.cache
def _validator(graph: Served) -> Validator:
    return jsonschema.Draft202012Validator(input_schema(graph))


@functools.cache
def _result_keys(graph: Served) -> set[str]:
    return set(shown_keys(graph) or ()) - set(input_schema(graph).get("properties", ()))


def _check(validator: Validator, value: Any, what: str) -> None:
    if error := jsonschema.exceptions.best_match(validator.iter_errors(value)):
        refuse(f"The {what} does not fit the graph's schema at {error.json_path}: {clip(error.message, 300)}.")


def _messages(input: dict[str, Any]) -> list[BaseMessage]:
    if not isinstance(given := input.get("messages", []), list):
        refuse("The input's `messages` must be a list.")
    try:
        return convert_to_messages(given)
    except Exception as error:  # LangChain raises errors of many kinds here
        first_line = str(error).partition("\n")[0]
        refuse(f"The messages cannot be read: {clip(first_line, 200)}")


def _is_allowed(message: BaseMessage) -> bool:
    """Return whether a client may send it. A tool call might run, and a system message would outrank the author's."""
    if message.type != "ai":
        return message.type == "human"
    calls = getattr(message, "tool_calls", None) or getattr(message, "invalid_tool_calls", None)
    return not calls and not message.additional_kwargs and isinstance(message.content, str)


def _task_in(input: dict[str, Any] | None) -> str | None:
    """Return the input in a few words, by which a list names its thread."""
    if not input:
        return None
    said = [message.text for message in _messages(input) if message.type == "human"]
    return as_text(input.get("task") or (said[-1] if said else input))[:200].replace("\0", "")


def check_no_overwrite(value: object) -> None:
    if _overwrites(value):
        refuse("`__overwrite__` is not accepted from a client.")


def _overwrites(value: object) -> bool:
    if isinstance(value, dict):
        return "__overwrite__" in value or value.get("type") == "__overwrite__" or any(map(_overwrites, value.values()))
    return isinstance(value, list) and any(map(_overwrites, value))
