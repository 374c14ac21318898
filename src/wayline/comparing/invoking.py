"""Give a task to any graph, and read what it returns as a trial's result."""

import contextlib
import copy
import dataclasses
import time
import uuid
from collections.abc import Collection, Mapping
from typing import Any, get_origin, get_type_hints

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from typing_extensions import is_typeddict

from wayline.engine.model.setup import Setup
from wayline.engine.run.scope import STOP
from wayline.engine.run.sync_async import in_background
from wayline.graphs.compiled import Graph
from wayline.nodes import inspection
from wayline.nodes.conversation import HAS_ANSWER
from wayline.nodes.inspection import AnyGraph
from wayline.state.budget import Usage
from wayline.state.errors import AgentStopped, AuthorError
from wayline.state.trace import Finished
from wayline.state.values import as_text, choices, plain

Task = dict[str, Any]
_MOST_ROWS = 100
_ANSWERS = ("answer", "output", "structured_response")


def check_task(task: Task, graphs: Mapping[str, AnyGraph], where: str) -> None:
    """Refuse a task of which a part would reach no graph, or that would give some graph nothing."""
    inputs, context = task.get("inputs", {}), task.get("context", {})
    taken = {name: _inputs_of(graph) for name, graph in graphs.items()}
    fields = [_fields(graph.context_schema) for graph in graphs.values()]
    for part, given, lists in (("inputs", inputs, [*taken.values()]), ("context", context, fields)):
        known = list(dict.fromkeys(key for keys in lists for key in keys or ()))
        for key in sorted((task.keys() & known) - {"task", "expected", "inputs", "context"}):
            raise AuthorError(
                f"{where}: {key!r} would not reach the graph. Put it under {part!r}, or under 'metadata'."
            )
        for key in given if isinstance(given, Mapping) and None not in lists else ():
            if key not in known:
                raise AuthorError(f"{where}: no graph takes {key!r} in its {part}. {choices(key, known)}")
    for name, graph in graphs.items():
        if "task" in task and "task" in inputs:
            raise AuthorError(f"{where}: 'task' is given twice, once among the inputs. Remove one.")
        own = _input(graph, task)
        if _setup(graph) and not own.keys() & {"task", "messages", "inputs"}:
            raise AuthorError(f"{where}: the agent {name!r} needs a 'task' in words, or inputs for a plan. Add one.")
        if not own and (task.get("task") or inputs):
            raise AuthorError(f"{where}: {name!r} takes no part of it. Give 'inputs'. {choices('', taken[name] or ())}")
        try:
            _context(graph, task)
        except ValidationError as error:  # its own text would show the values, which may be secrets
            problems = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise AuthorError(f"{where}: the context does not fit {name!r}. {problems}.") from None
        except TypeError as error:
            raise AuthorError(f"{where}: the context does not fit {name!r}. {error}.") from None


def gives_answer(graph: AnyGraph) -> bool:
    """Return whether a graph's result shows which part of it is the answer."""
    keys = _result_keys(graph)
    return keys is None or len(keys) == 1 or bool({"messages", *_ANSWERS} & set(graph.stream_channels_list))


def _setup(graph: AnyGraph) -> Setup | None:
    return graph.setup if isinstance(graph, Graph) else None


def _accounts(graph: AnyGraph) -> Collection[str]:
    return graph.accounts if isinstance(graph, Graph) else ()


def _plan_inputs(graph: AnyGraph) -> list[str]:
    return [name for plan in setup.given_plans for name in plan.inputs] if (setup := _setup(graph)) else []


def _input_schema(graph: AnyGraph) -> Any:
    return getattr(getattr(graph, "builder", None), "input_schema", None)


def _inputs_of(graph: AnyGraph) -> list[str] | None:
    """Return the names that a graph takes as inputs, or None if it does not say."""
    if setup := _setup(graph):
        return ["task", "messages", *setup.extension.inputs, *_plan_inputs(graph)]
    keys = inspection.input_keys(graph)
    if keys is None or "__root__" in keys:
        return None
    return list(dict.fromkeys([*keys, *(_fields(_input_schema(graph)) or ())]))


def _fields(schema: Any) -> list[str] | None:
    """Return the keys of a pydantic model, a dataclass or a `TypedDict`, or None if any key will do."""
    schema = get_origin(schema) or schema
    if isinstance(schema, type) and issubclass(schema, BaseModel) and schema.model_config.get("extra") != "allow":
        names = [(name, field.validation_alias) for name, field in schema.model_fields.items()]
        return [each for pair in names for each in pair if isinstance(each, str)]
    if dataclasses.is_dataclass(schema):
        return [field.name for field in dataclasses.fields(schema)]
    return list(schema.__annotations__) if is_typeddict(schema) else None


def _taken(given: Mapping[str, Any], keys: Collection[str] | None) -> dict[str, Any]:
    return {key: value for key, value in given.items() if keys is None or key in keys}


def _typed(given: Mapping[str, Any], schema: Any) -> dict[str, Any]:
    """Give text the type that its key declares, where it has one. A file may say "3" for a number, or no for False."""
    values = dict(given)
    for key in (key for key, value in given.items() if isinstance(value, str)):
        with contextlib.suppress(LookupError, NameError, TypeError, ValidationError, PydanticUserError):
            values[key] = TypeAdapter(get_type_hints(schema)[key]).validate_python(given[key])
    return values


def as_shown(value: Any) -> Any:
    """Return an input as plain data, with a large table by its size alone: every run would hold a copy."""

    def stand_in(part: Any) -> Any:
        shape = getattr(part, "shape", None)
        return f"<table of shape {shape}>" if isinstance(shape, tuple) and shape[:1] > (_MOST_ROWS,) else part

    return plain(value, stand_in)


def _input(graph: AnyGraph, task: Task) -> dict[str, Any]:
    """Return the part of a task that a graph takes. Its text is the graph's `task`, or else the last message."""
    keys, setup = _inputs_of(graph), _setup(graph)
    given = _typed(_taken(task.get("inputs", {}), keys), _input_schema(graph))
    if setup and (for_plan := _taken(given, _plan_inputs(graph))):
        given = {**_taken(given, ["task", "messages", *setup.extension.inputs]), "inputs": for_plan}
    if "task" not in task or (keys is None and given):
        return given
    if keys and "task" in keys:
        return {**given, "task": task["task"]}
    if keys is None or "messages" in keys:
        return {**given, "messages": [*given.get("messages", []), HumanMessage(task["task"])]}
    return given


def _context(graph: AnyGraph, task: Task) -> Any:
    context, schema = task.get("context"), graph.context_schema
    if not isinstance(context, Mapping):
        return context
    context = _typed(_taken(context, _fields(schema)), schema)
    is_class = isinstance(schema, type) and (issubclass(schema, BaseModel) or dataclasses.is_dataclass(schema))
    return schema(**context) if schema and is_class else context


def _is_async(graph: AnyGraph) -> bool:
    """Return whether a node, an edge or a `ToolNode`'s tool has only an async form. An agent runs such code itself."""
    branches = getattr(getattr(graph, "builder", None), "branches", {})
    edges = [branch.path for named in branches.values() for branch in named.values()]
    nodes = [*inspection.parts(graph), *(node.bound for node in graph.nodes.values())]
    return any(getattr(each, "func", True) is None for each in (*nodes, *edges, *inspection.unseen_tools(graph)))


class _Counter(BaseCallbackHandler):
    """Counts the calls of a graph that keeps no `usage` of Wayline's."""

    run_inline = True

    def __init__(self) -> None:
        self.calls: list[Usage] = []

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        counts = getattr(getattr(response.generations[0][0], "message", None), "usage_metadata", None) or {}
        read, written = counts.get("input_tokens", 0), counts.get("output_tokens", 0)
        self.calls.append(Usage(model_calls=1, input_tokens=read, output_tokens=written, usd=None))

    def on_tool_start(self, *args: Any, **kwargs: Any) -> None:
        self.calls.append(Usage(tool_calls=1))


def run_task(graph: AnyGraph, task: Task, config: RunnableConfig) -> dict[str, Any]:
    """Run a graph on a new thread, and return what `Trial.result` holds. The task's context is no part of that."""
    given, counter, began = _input(graph, task), _Counter(), time.perf_counter()
    with contextlib.suppress(TypeError):  # a run may change its input in place, and the next must not see that
        given = copy.deepcopy(given)
    config = {"configurable": {STOP: config["configurable"][STOP], "thread_id": f"compare-{uuid.uuid4()}"}}
    if "usage" not in _accounts(graph):
        config["callbacks"] = [counter]
    options: dict[str, Any] = {"context": _context(graph, task), "stream_mode": ["values", "updates"]}
    state: dict[str, Any] = {}
    ending: dict[str, Any] = {}

    def keep(mode: str, chunk: Any) -> None:  # streamed, so that what a run spent before an error is known
        nonlocal state
        if mode == "values":
            state = chunk if isinstance(chunk, dict) else {"answer": chunk}
        elif "__interrupt__" in chunk:
            ending["stop_reason"] = "paused"

    async def stream() -> None:
        async for streamed in graph.astream(given, config, **options):
            keep(*streamed)

    try:
        if _is_async(graph):
            in_background(stream()).result()
        else:
            for streamed in graph.stream(given, config, **options):
                keep(*streamed)
    except AgentStopped as stopped:
        state, ending = stopped.result, {"values": {}}
    except Exception as error:
        ending = {"stop_reason": "error", "stop_detail": f"{type(error).__name__}: {error}"}
    seconds = time.perf_counter() - began
    usage = state["usage"] if isinstance(state.get("usage"), Usage) else sum(counter.calls, Usage())
    return {**_result(graph, state, given), **ending, "usage": usage, "seconds": seconds}


def _result_keys(graph: AnyGraph) -> list[str] | None:
    """Return the keys of a graph's result, less Wayline's own accounts. None if the result is not a state."""
    if isinstance(graph.output_channels, str):
        return None
    ours = [*_accounts(graph), *(["plan", "messages"] if _setup(graph) else [])]
    return [key for key in graph.output_channels if key not in ours]


def _result(graph: AnyGraph, state: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    keys, reply = _result_keys(graph), AIMessage("")
    values = state if keys is None else {key: state.get(key) for key in keys}
    values = plain({key: as_shown(value) if value is given.get(key) else value for key, value in values.items()})
    with contextlib.suppress(ValueError, TypeError, NotImplementedError, LookupError):  # the key may hold other things
        reply = last if isinstance(last := convert_to_messages(state["messages"][-1:])[0], AIMessage) else reply
    said = {key: plain(state[key]) for key in _ANSWERS if state.get(key) is not None}
    if not {"messages", *_ANSWERS} & {*state, *values}:
        said = {"answer": next(iter(values.values())) if len(values) == 1 else values}
    output = next((value for value in said.values() if not isinstance(value, str)), None)
    answer = (
        as_text(said.get("structured_response", said.get("answer", "")))
        or reply.text
        or as_text(said.get("output", ""))
    )

    trace = state.get("trace", []) if "trace" in _accounts(graph) else []
    has_answer = bool(state.get("has_answer", True))  # a guest leaves no `Finished` record
    if reply.text == answer:
        has_answer = reply.response_metadata.get(HAS_ANSWER, has_answer)
    endings = (each for each in reversed(trace) if isinstance(each, Finished) and each.answer == answer)
    is_stopped = state.get("stop_reason") in ("budget", "loop", "failed")  # a user's key of that name may mean more
    return {
        "answer": answer,
        "has_answer": next((each.has_answer for each in endings), has_answer),
        "output": output,
        "values": {**values, **output} if _setup(graph) and isinstance(output, dict) else values,
        "stop_reason": state["stop_reason"] if is_stopped else "done",
        "stop_detail": as_text(plain(state.get("stop_detail", ""))),
        "trace": trace,
        **({"ledger": list(state.get("ledger", []))} if "ledger" in _accounts(graph) else {}),
    }
