"""Build the parts that are graphs of nodes: workflows, fan-outs with `Send`, and plain `StateGraph`s."""

import operator
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any

from langgraph.cache.memory import InMemoryCache
from langgraph.graph import END, START, StateGraph
from langgraph.types import CachePolicy, RetryPolicy, Send
from typing_extensions import TypedDict

from benchmarks.simulation.case import Part, Payment, receipt
from benchmarks.simulation.plans import Job
from benchmarks.simulation.site import Site, answer_of
from benchmarks.simulation.tools import payment_tool
from benchmarks.simulation.waits import await_in_node, wait_in_node
from wayline import NodeRuntime, Workflow


class State(TypedDict, total=False):
    task: str
    answer: str
    done: Annotated[list[str], operator.add]


class Item(TypedDict):
    job: str


def workflow(site: Site, part: Part) -> Any:
    """Return a workflow with a node for each job: an agent's node, or one of its own."""
    flow = Workflow(State)
    for job in part.jobs:
        name = _node_name(flow, site, job)
        if isinstance(job, Part) and "invoked" not in job.traits:
            flow.add_agent(name, site.inside().build(job), task="{task}", into="done")
        else:
            flow.add_node(name, _own_node(site, part, [job]), **_policies(part))
    _wire(flow, site, part)
    return _compiled(flow, site, part)


def one_node(site: Site, part: Part) -> Any:
    """Return a workflow whose one node does all the jobs, in plain Python."""
    flow = Workflow(State)
    name = _node_name(flow, site, part)
    flow.add_node(name, _own_node(site, part, list(part.jobs)), **_policies(part))
    _end(flow.add_edge(START, name), site, part, name)
    return _compiled(flow, site, part)


def send_to_node(site: Site, part: Part) -> Any:
    flow = Workflow(State).add_node("each", _own_node(site, part, list(part.jobs)), **_policies(part))
    return _fan_out(flow, site, part)


def send_to_agent(site: Site, part: Part) -> Any:
    agent = site.inside().build(Part(part.name, "ReAct", part.traits, part.jobs))
    flow = Workflow(State).add_agent("each", agent, task=lambda item: f"Do only {item['job']}.", into="done")
    return _fan_out(flow, site, part)


def state_graph(site: Site, part: Part) -> Any:
    """Return a plain `StateGraph`, whose nodes are Wayline's graphs or invoke them."""
    flow = StateGraph(State)
    for job in part.jobs:
        name = _node_name(flow, site, job)
        work = site.inside().build(job) if is_bare_node(job, part) else _own_node(site, part, [job])
        flow.add_node(name, work, **_policies(part))
    _wire(flow, site, part)
    graph = flow.compile(name=part.name, cache=InMemoryCache())
    graph.description = "Pays."
    return graph


def is_bare_node(job: Job, part: Part) -> bool:
    """Whether a graph is itself a node of a plain one, which goes on however it has stopped."""
    if part.shape != "StateGraph" or "side by side" in part.traits:  # there they would all write `answer` at once
        return False
    return "invoked" not in job.traits


def _node_name(flow: StateGraph, site: Site, job: Job) -> str:
    is_renamed = "nodes renamed" in site.changes and isinstance(flow, Workflow)  # Wayline cannot guard a plain graph
    return f"{'settle' if is_renamed else 'pay'}_{job.name}"


def _policies(part: Part) -> dict[str, Any]:
    policies: dict[str, Any] = {}
    if "retried" in part.traits:
        policies["retry_policy"] = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)
    if "cached" in part.traits:
        policies["cache_policy"] = CachePolicy(key_func=lambda state: state.get("job") or state["task"])
    return policies


def _own_node(site: Site, part: Part, jobs: list[Job]) -> Callable[..., Any]:
    """Return a node that does the jobs, or under `Send` the one that its item names."""
    is_async = site.is_async and "async" in part.traits
    inner = site.inside(is_async=is_async)
    graphs = {job.name: inner.build(job) for job in jobs if isinstance(job, Part)}
    tools = {job.name: payment_tool(site.link, job, is_async=is_async) for job in jobs if isinstance(job, Payment)}

    def chosen(state: Any) -> list[Job]:
        return [job for job in jobs if state.get("job", job.name) == job.name]

    def work(state: Any, runtime: NodeRuntime) -> State:
        done = []
        for job in chosen(state):
            if isinstance(job, Part):
                done.append(answer_of(job, graphs[job.name].invoke({"task": "Pay."})))
            else:
                wait_in_node(site.link, runtime, job)
                done.append(runtime.call(tools[job.name], site.arguments(part, job)))
        site.link.reach(f"node {part.name}")
        return {"done": done}

    async def work_async(state: Any, runtime: NodeRuntime) -> State:
        done = []
        for job in chosen(state):
            if isinstance(job, Part):
                done.append(answer_of(job, await graphs[job.name].ainvoke({"task": "Pay."})))
            else:
                await await_in_node(site.link, runtime, job)
                done.append(await runtime.acall(tools[job.name], site.arguments(part, job)))
        await site.link.areach(f"node {part.name}")
        return {"done": done}

    def plain(state: Any) -> State:
        return work(state, None)

    async def plain_async(state: Any) -> State:
        return await work_async(state, None)

    with_runtime, without = (work_async, plain_async) if is_async else (work, plain)
    return with_runtime if tools else without


def _wire(flow: StateGraph, site: Site, part: Part) -> None:
    names = [_node_name(flow, site, job) for job in part.jobs]
    if "side by side" in part.traits:
        for name in names:
            flow.add_edge(START, name)
        _end(flow, site, part, names)
        return
    edges = list(pairwise([START, *names]))
    if "join added" in site.changes and len(names) > 1 and isinstance(flow, Workflow):
        before, last = edges.pop()
        flow.add_node("check", lambda state: {}).add_edge(START, "check").add_edge([before, "check"], last)
    for edge in edges:
        flow.add_edge(*edge)
    _end(flow, site, part, names[-1])


def _fan_out(flow: Workflow, site: Site, part: Part) -> Any:
    flow.add_conditional_edges(START, lambda state: [Send("each", Item(job=job.name)) for job in part.jobs], ["each"])
    _end(flow, site, part, "each")
    return _compiled(flow, site, part)


def _end(flow: StateGraph, site: Site, part: Part, after: str | list[str]) -> None:
    flow.add_node("close", lambda state: {"answer": receipt(part.name)}).add_edge(after, "close")
    if "node added" in site.changes:
        flow.add_node("survey", lambda state: {}).add_edge("close", "survey").add_edge("survey", END)
    else:
        flow.add_edge("close", END)


def _compiled(flow: Workflow, site: Site, part: Part) -> Any:
    return flow.compile(name=part.name, description="Pays.", cache=InMemoryCache(), **site.options)
