"""Make one tool call. ReAct turns and plan steps both come through here."""

from wayline.nodes.runtime.chain import chain
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.tools.approval import approve
from wayline.nodes.tools.check import check
from wayline.nodes.tools.early import take_early_result
from wayline.nodes.tools.invoke import invoke
from wayline.nodes.tools.journaled import journaled
from wayline.nodes.tools.ledger import enter_in_ledger
from wayline.nodes.tools.metered import metered
from wayline.nodes.tools.repeats import hold_repeats
from wayline.nodes.tools.request import ToolCall
from wayline.nodes.tools.reruns import RERUN, as_chosen
from wayline.nodes.tools.retry import retry
from wayline.nodes.tools.shortening import whole_for_code
from wayline.nodes.tools.spans import in_span
from wayline.state.trace import Observation

run_tool = chain(metered, in_span, enter_in_ledger, retry, whole_for_code, end=invoke)
"""The inner part of the chain, for a call that is already known to be valid and to need no approval."""
_CHAIN = chain(check, hold_repeats, approve, hold_repeats, take_early_result, end=run_tool)
"""Repeats are held before a person is troubled with them, and again since a person may edit a call into one."""


async def call_tool(scope: Scope, call: ToolCall) -> Observation:
    """Make the call once, in a branch of its own. Whatever the tool does wrong becomes the observation."""
    first = [as_chosen] if RERUN in scope.run.journal.entries else []
    return await journaled(chain(*first, *scope.run.tool_wrappers, end=_CHAIN), scope, call)
