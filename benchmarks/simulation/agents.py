"""Build the parts that are agents: ReAct, planners, hand-written plans, agents with own nodes, and teams."""

from typing import Any

from benchmarks.simulation import plans, waits
from benchmarks.simulation.case import Part, Payment
from benchmarks.simulation.features import has
from benchmarks.simulation.model import Model
from benchmarks.simulation.site import Site, answer_of
from benchmarks.simulation.tools import payment_tool
from wayline import Plan, Strategy, build_agent, build_team, node
from wayline.errors import ToolError
from wayline.tools import calculator


def react(site: Site, part: Part) -> Any:
    return _agent(site, part, strategy="react")


def written_program(site: Site, part: Part) -> Any:
    name = "rewoo" if "rewoo" in part.traits else "hybrid"
    return _agent(site, part, strategy=Strategy.named(name, **_repair(part)))


def written_steps(site: Site, part: Part) -> Any:
    asks_for_json = {"plan_format": "json"} if has("plan_format") else {}  # any planner takes steps in its reply
    return _agent(site, part, strategy=Strategy.named("hybrid", **asks_for_json, **_repair(part)))


def written_goals(site: Site, part: Part) -> Any:
    return _agent(site, part, strategy="plan_execute")


def fixed_program(site: Site, part: Part) -> Any:
    chance = site.link.case.chance(part.name, "program rewritten" in site.changes)
    lines = plans.program_lines(site.link.case, part, part.jobs, chance)
    return _fixed(site, part, Plan.from_python(plans.program(part, lines)))


def fixed_steps(site: Site, part: Part) -> Any:
    return _fixed(site, part, Plan.from_data(plans.steps(part, part.jobs, site.link.case.chance(part.name))))


def own_node(site: Site, part: Part) -> Any:
    """Return a ReAct agent whose first jobs are done by a `@node`."""
    own, rest = part.jobs[:2], part.jobs[2:]
    calls = [plans.as_call(job, site.link.case.chance(job.name)) for job in own]
    caught = ToolError if "catches" in part.traits else ()

    def pay(state: Any, runtime: Any) -> None:
        for job, (tool, args) in zip(own, calls, strict=True):
            if isinstance(job, Payment):
                waits.wait_in_node(site.link, runtime, job)
            try:
                runtime.call(tool, args)
            except caught:
                continue
        site.link.reach(f"node {part.name}")

    async def pay_async(state: Any, runtime: Any) -> None:
        for job, (tool, args) in zip(own, calls, strict=True):
            if isinstance(job, Payment):
                await waits.await_in_node(site.link, runtime, job)
            try:
                await runtime.acall(tool, args)
            except caught:
                continue
        await site.link.areach(f"node {part.name}")

    place = {"after": "answer" if "late" in part.traits else "begin"}
    own_node = node(name="pay", **place)(pay_async if "async" in part.traits else pay)
    return _agent(site, part, rest, strategy="react", nodes=[own_node])


def team(site: Site, part: Part) -> Any:
    """Return a team in which each member does its jobs, and hands over to the next."""
    following = [*(member.name for member in part.jobs[1:]), ""]
    members = [site.inside(hands_to=name).build(job) for job, name in zip(part.jobs, following, strict=True)]
    return build_team(members, name=part.name, description="Pays.", **site.options)


def _repair(part: Part) -> dict[str, bool]:
    return {"repair": False} if "no repair" in part.traits else {}


def _fixed(site: Site, part: Part, plan: Plan) -> Any:
    return _agent(site, part, plan=plan, strategy="hybrid" if "may be repaired" in part.traits else None)


def _agent(site: Site, part: Part, jobs: tuple[plans.Job, ...] | None = None, **options: Any) -> Any:
    """Build an agent with the tools for all of the part's jobs. Its model sees to `jobs`, by default all of them."""
    roles = Model(site.link, part, part.jobs if jobs is None else jobs, site.hands_to).roles()
    payments = {job.tool: job for job in part.jobs if isinstance(job, Payment)}
    tools = [payment_tool(site.link, job, is_async="async" in part.traits) for job in payments.values()]
    tools += [_subagent(site, job) for job in part.jobs if isinstance(job, Part)]
    if part.waits:
        tools += waits.reporting_tools(site.link)
    if "tool added" in site.changes:
        tools.append(calculator)
    if "judged" in part.traits:
        options["judge"] = lambda answer: not site.link.reach(f"verdict {part.name}")
    if "checked" in part.traits and has("runtime.step"):
        options["nodes"] = _checks(site, part)
    about = {"name": part.name, "description": "Pays."}
    return build_agent(roles["executor"], tools, models=roles, **about, **options, **site.options)


def _checks(site: Site, part: Part) -> list[Any]:
    """Return nodes that pass each step and the answer. A mishap can strike in them, between a write and the next."""

    def check(state: Any) -> None:
        site.link.reach(f"node {part.name}")

    return [node(name=f"check_{place}", after=place)(check) for place in ("step", "answer")]


def _subagent(site: Site, part: Part) -> Any:
    """Return a part as a tool: the graph itself, or a function that invokes it."""
    if "invoked" not in part.traits:
        return site.inside().build(part)
    is_async = "async" in part.traits
    graph = site.inside(is_async=is_async).build(part)

    def invoke(task: str) -> str:
        return answer_of(part, graph.invoke({"task": task}))

    async def ainvoke(task: str) -> str:
        return answer_of(part, await graph.ainvoke({"task": task}))

    tool = ainvoke if is_async else invoke
    tool.__name__, tool.__doc__ = part.name, "Pays."
    return tool
