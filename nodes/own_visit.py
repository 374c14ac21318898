"""One visit to a user's node in an agent's graph: where the run goes from there, and what becomes of its answer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from wayline.engine.model.setup import Setup
from wayline.engine.run.branches import once
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import Scope
from wayline.nodes.answers import with_output
from wayline.nodes.conversation import replacing_answer
from wayline.nodes.node import stop
from wayline.nodes.node_calls import NodeCalls
from wayline.nodes.own import NEXT, OUT_OF_BUDGET, STEP, STOP, OwnNode
from wayline.nodes.own_call import RESULT_KEYS, applied, call_own, checked_return
from wayline.state.errors import AuthorError, ReplyError, ToolError
from wayline.state.schema import AgentState
from wayline.state.trace import Routed, StepResult, StopReason, Visit
from wayline.state.values import as_text, call_text, clip, digest

ANSWER = "answer"
"""The place that every answer passes, whichever node gave it. It is no node itself."""
ANSWERED = (ANSWER, "shape", "judge", "reflect", "finish")
"""What comes after an answer."""
_NO_ANSWER: AgentState = {"answer": "", "output": None, "pending": None}
"""The update of a node that has not passed the answer."""
Objection = dict[str, str]


@dataclass(frozen=True)
class PlacedNode:
    """A user's node at one place in a graph."""

    own: OwnNode
    name: str
    precedes: str
    """The strategy's node that the run is on its way to here."""
    lands: Mapping[str, str]
    """For each outcome, the strategy's node that it sends the run towards."""
    strategy_nodes: frozenset[str]

    @property
    def has_answer(self) -> bool:
        return self.precedes in ANSWERED

    @property
    def replans(self) -> set[str]:
        """The outcomes that ask for a new plan."""
        return {outcome for outcome, to in self.lands.items() if to == "plan" and self.precedes != "plan"}

    async def __call__(self, setup: Setup, state: AgentState, scope: Scope) -> AgentState:
        if self.own.after == STEP:
            return await self._after_steps(setup, state, scope)
        if self.precedes == ANSWER and state.get("stop_reason") and not _is_answered(state):
            return {"outcome": self._onward}
        if not state.get("stop_reason") and self._visits_in_a_row(state, scope) >= self.own.max_visits:
            detail = f"`{self.name}` ran {self.own.max_visits} times in a row, which is its max_visits."
            return {**_NO_ANSWER, **stop("loop", detail)}
        try:
            return await self._visit(setup, state, scope)
        except OutOfBudget as error:
            why = "" if str(error) in state.get("stop_detail", "") else str(error)
            stopped = _stop(state, "budget", f"{why} `{self.name}` did not finish.".strip())
            return {**_NO_ANSWER, **stopped, "outcome": OUT_OF_BUDGET if OUT_OF_BUDGET in self.lands else STOP}
        except (ToolError, ReplyError) as error:
            return {**_NO_ANSWER, **_stop(state, "failed", self._failure(error))}

    @property
    def _onward(self) -> str:
        """The outcome by which a stopping run goes on."""
        return NEXT if self.own.has_place else STOP

    def _failure(self, error: ToolError | ReplyError) -> str:
        if isinstance(error, ToolError):
            return f"`{self.name}` got no result from {error}"
        return f"The model gave no usable reply to `{self.name}`. The last problem: {error}"

    async def _visit(self, setup: Setup, state: AgentState, scope: Scope) -> AgentState:
        typed: AgentState = {}
        if self.precedes == ANSWER and not state.get("stop_reason"):
            typed = await with_output(setup, state, scope)
            if "stop_reason" in typed:
                return {**typed, **_NO_ANSWER}
            state = {**state, **typed}
        returned = await self._call_function(setup, state, scope)
        outcome, reason = returned.get("outcome") or NEXT, as_text(returned.get("reason") or "")
        update = replacing_answer(state, await applied(self.own, returned, state, scope))
        if self.has_answer and update.get("answer", state.get("answer")) != state.get("answer"):
            update["passed"] = None  # the verdict and the output were those of the old answer
            if state.get("output") is not None and update.get("output") is None:
                update["output"] = None
                goes_on = outcome != STOP and self.lands[outcome] not in WORKERS
                if goes_on and self.precedes != ANSWER:
                    outcome, reason = STOP, f'`{self.name}` replaced the answer, and returned no "output" for it.'
                elif goes_on:  # no model is shown the results again, or it could put back what the node took out
                    update |= await with_output(setup, {**state, **update}, scope, shows_sources=False)
        if "stop_reason" in update:
            return {**update, **_NO_ANSWER}
        routed = await self._routed(outcome, reason, setup, {**state, **update}, scope, update)
        is_refused = routed["outcome"] == STOP or (outcome != NEXT and bool(state.get("stop_reason")))
        return {**typed, **(_NO_ANSWER if is_refused else {}), **update, **routed}

    async def check_step(self, setup: Setup, state: AgentState, scope: Scope, step: StepResult) -> Objection | None:
        """Call the function on a step that has ended, once, inside `execute`. Return its objection, if it has one."""

        async def check(own: Scope) -> Objection | None:
            try:
                whole = replace(step, value=await scope.run.journal.tables.with_frames(step.value))
                returned = await self._call_function(setup, state, own, whole)
            except (ToolError, ReplyError) as error:
                returned = {"outcome": STOP, "reason": self._failure(error)}
            if given := returned.keys() & {*RESULT_KEYS, "messages"}:
                raise AuthorError(f"The node {self.name!r} cannot update {min(given)!r} between steps.")
            await applied(self.own, returned, state, own)
            if (outcome := returned.get("outcome") or NEXT) == NEXT:
                return None
            return {"node": self.name, "outcome": outcome, "reason": as_text(returned.get("reason") or "")}

        branch = scope.branch(f"{self.name} after {step.step.id} {digest(step.value)}")
        return await once(branch, check)

    async def _after_steps(self, setup: Setup, state: AgentState, scope: Scope) -> AgentState:
        """Take the edge that the function chose while the plan ran."""
        for result in state["results"].values():
            if result.stops_plan and (objection := result.objection) and objection["node"] == self.name:
                return await self._routed(objection["outcome"], objection["reason"], setup, state, scope, {})
        return {"outcome": NEXT}

    def _visits_in_a_row(self, state: AgentState, scope: Scope) -> int:
        visited = (r.node for r in reversed(state["trace"]) if isinstance(r, Visit) and r.path == scope.run.path)
        return list(takewhile(lambda name: name not in self.strategy_nodes, visited)).count(self.name)

    async def _call_function(
        self, setup: Setup, state: AgentState, scope: Scope, step: StepResult | None = None
    ) -> Mapping[str, Any]:
        calls = NodeCalls(
            self.own.name,
            self.own.function,
            scope,
            setup.tools,
            setup,
            is_async=self.own.is_async,
            may_use_reserve=self.has_answer,
            state=state,
            step=step,
            is_check=self.precedes == ANSWER,
        )
        returned = await call_own(self.own, calls)
        return checked_return(self.own, returned, setup, scope, goes_on_to_a_model=self.lands[NEXT] in WORKERS)

    async def _routed(
        self, outcome: str, reason: str, setup: Setup, state: AgentState, scope: Scope, given: AgentState
    ) -> AgentState:
        if outcome == STOP:
            return _stop(state, "failed", reason or f"`{self.name}` stopped the run.")
        if state.get("stop_reason"):  # nothing takes a stop back
            return {"outcome": self._onward}
        to = self.lands[outcome]
        if to in ANSWERED and not (state if self.has_answer else given).get("answer", "").strip():
            return stop("failed", f'`{self.name}` led to the end with no answer. It must return one as "answer".')
        if to not in ANSWERED and "answer" in given and not self.has_answer:
            raise AuthorError(
                f"The node {self.own.name!r} gave an answer, but the run goes on to {to!r}, which would replace it. "
                f'To end with it, add outcomes={{"answered": "{ANSWER}"}}, and return that outcome too.'
            )
        if self._goes_back(to, state):
            update = await _send_back(to, self.name, reason, setup, state, scope, has_answer=self.has_answer)
        else:
            is_for_a_model = reason and to in WORKERS and self.own.outcomes.get(outcome, to) == to
            update = await _give_feedback(to, reason, [], state, scope) if is_for_a_model else {}
        if "outcome" not in update and (outcome != NEXT or to != self.precedes):
            scope.log(Routed(to=self.own.outcomes[outcome], reason=reason))
        return {"outcome": outcome, **update}

    def _goes_back(self, to: str, state: AgentState) -> bool:
        """Whether going to `to` rejects work that was done. Before any work, a node only picks the way."""
        if to not in WORKERS or to == self.precedes:
            return False
        has_begun = bool(state.get("plan") or state.get("pending") or state["progress"].turns)
        return self.has_answer or (has_begun and to != "solve")


def _is_answered(state: AgentState) -> bool:
    return bool(state.get("answer")) and not state["progress"].gave_up


def _stop(state: AgentState, reason: StopReason, detail: str) -> AgentState:
    """Return the update that stops the run. A run that was stopping already keeps its reason."""
    if earlier := state.get("stop_reason"):
        return stop(earlier, f"{state['stop_detail']} {detail}")
    return stop(reason, detail)


_IN_CONVERSATION = ("think", "respond")
WORKERS = ("plan", "solve", *_IN_CONVERSATION)
"""The strategy's nodes that can take up a task from any point."""


async def _send_back(
    to: str, by: str, reason: str, setup: Setup, state: AgentState, scope: Scope, *, has_answer: bool
) -> AgentState:
    """Send the work back to the node `to`. It counts as a replan, so no write so far is repeated by accident."""
    progress, pending = state["progress"], state.get("pending")
    said: list[AnyMessage] = []
    if has_answer:
        what, said = "The answer was not accepted", [AIMessage("[An answer that was not accepted.]")]
    elif pending and pending.tool_calls:
        what = "; ".join(clip(call_text(call["name"], call["args"]), 300) for call in pending.tool_calls)
        what = f"{what} was not run, since it was not accepted"
    elif objected := next((result for result in state.get("results", {}).values() if result.stops_plan), None):
        what = f"The result of step {objected.step.id} was not accepted"
    else:
        what = "The work so far was not accepted"
    setback = f"{what} by `{by}`. {reason}".strip()
    if progress.replans >= setup.strategy.max_replans:
        return stop("failed", setback)

    scope.run.show_answer("")
    progress = progress.but(replans=progress.replans + 1, writes_before=scope.run.ledger.count, repeats=0)
    update: AgentState = {"answer": "", "output": None, "passed": None, "pending": None, "progress": progress}
    if has_answer:
        update["refused_answer"] = state["answer"]
    if to == "plan":
        update["setback"] = setback
    if to == "plan" and state.get("plan"):  # a planner is shown a setback only beside earlier work
        return update
    if to in _IN_CONVERSATION and state.get("plan"):  # or its results would stand for the new work's
        update |= {"plan": None, "results": {}, "setback": ""}
    return {**update, **await _give_feedback(to, setback, said, state, scope)}


async def _give_feedback(to: str, text: str, said: list[AnyMessage], state: AgentState, scope: Scope) -> AgentState:
    """Put `text` where the node `to` reads it. In the conversation, it follows what the model has `said`."""
    if to not in _IN_CONVERSATION:
        return {"lessons": [*state.get("lessons", []), text]}
    await scope.run.live.update(scope.key, {"messages": [*said, HumanMessage(text)]}, "A node")
    return {}
