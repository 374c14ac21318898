"""The task, for calls that do not get the conversation itself."""

from langchain_core.messages import AnyMessage, HumanMessage

from wayline.nodes.model.earlier import earlier_results, noting_results
from wayline.nodes.model.messages import text_of
from wayline.nodes.model.window import Window
from wayline.nodes.runtime.attachments import user_attachments
from wayline.nodes.runtime.scope import Scope
from wayline.state.media import naming
from wayline.state.schema import AgentState
from wayline.state.values import head_and_tail


def paragraphs(*parts: str | None) -> str:
    """Empty parts are left out."""
    return "\n\n".join(filter(None, parts))


def briefing(state: AgentState) -> str:
    """The task as text, with what came before it."""
    window = Window.of(state["messages"])
    before = window.whole[window.start : state["progress"].first_message]
    said = [
        f"{'User' if m.type == 'human' else 'Assistant'}: {head_and_tail(text_of(m), 4000)}"
        for m in before
        if m.type in ("human", "ai") and text_of(m)
    ]
    history = "Conversation so far:\n" + "\n".join(said) if said else ""
    return paragraphs(window.summary(), history, earlier_results(state), lessons_text(state), f"Task: {state['goal']}")


def lessons_text(state: AgentState) -> str:
    lessons = state.get("lessons")
    return "Lessons from earlier attempts:\n" + "\n".join(f"- {lesson}" for lesson in lessons) if lessons else ""


def briefed(state: AgentState, text: str) -> list[AnyMessage]:
    """`text` as the user's message, with their attachments, under any system messages of the caller's."""
    system = [message for message in state["messages"] if message.type == "system"]
    return [*system, noting_results(with_attachments(state, text), state)]


def with_attachments(state: AgentState, text: str) -> HumanMessage:
    return HumanMessage(naming(text, user_attachments(state["messages"])))


def for_step(scope: Scope, text: str) -> list[AnyMessage]:
    """As `briefed`, for a step's own call."""
    return [*scope.run.given.system, HumanMessage(naming(text, scope.run.given.names))]
