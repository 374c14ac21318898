"""Where a run starts whose request names a checkpoint, as a chat page's edit and regenerate do."""

from langgraph.types import StateSnapshot

from wayline.serve.database import Row
from wayline.serve.errors import refuse
from wayline.serve.requests import NewRun
from wayline.serve.runner import Runner
from wayline.serve.shapes import agent_setup
from wayline.state.values import clip


async def starting_point(runner: Runner, thread: Row, asked: NewRun) -> str:
    """Return the checkpoint's id. If it is still the newest when the run begins, the run is no fork."""
    name, key, id = asked.assistant_id, thread["key"], str(asked.named_checkpoint)
    state = await runner.state(name, key, id) if thread["graph"] == name else None
    if not (state and state.created_at):
        refuse(f"The thread has no checkpoint {clip(id, 80)}.")
    if asked.input is not None or not agent_setup(runner.graphs[name]) or id == await runner.newest(key):
        return id
    # A page regenerates from just before the answer's message. By then the answer is written, and would only be copied.
    while _is_answered(state) and state.parent_config:
        before = await runner.state(name, key, state.parent_config["configurable"]["checkpoint_id"])
        if before.values["usage"].tool_calls != state.values["usage"].tool_calls:
            break
        state = before
    return str(state.config["configurable"]["checkpoint_id"])


def _is_answered(state: StateSnapshot) -> bool:
    return bool(state.values.get("goal") and state.values.get("answer"))
