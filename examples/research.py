"""Research a question in a folder of Markdown notes: a fan-out of agents, two graders, and a report with citations.

python examples/research.py docs "How does Wayline keep a payment from being made twice?"
"""

import operator
import sys
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.language_models import BaseChatModel
from langgraph.graph import END, START
from langgraph.types import Send
from pydantic import BaseModel, Field

from wayline import Budget, CompiledWorkflow, NodeRuntime, Workflow, build_agent, chat_model
from wayline.tools import search_tool


class Finding(BaseModel):
    source: str = Field(description="The title of the passage")
    quote: str = Field(description="One sentence of the passage, word for word")


class Claim(BaseModel):
    text: str
    cites: list[int] = Field(min_length=1, description="The numbers of the quotes that support it")


class Question(TypedDict):
    question: str


class Research(Question):
    topics: list[str]
    found: Annotated[list[Finding], operator.add]
    kept: Annotated[list[Finding], operator.add]
    report: str


class ToGrade(Question):
    finding: Finding


def build(model: BaseChatModel, folder: Path) -> CompiledWorkflow[Question, Research, None]:
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*.md")}
    notes = {source: " ".join(path.read_text(encoding="utf-8").split()) for source, path in paths.items()}
    researcher = build_agent(model, [search_tool(folder)], output=list[Finding], budget=Budget(model_calls=6))

    def split(state: Research, runtime: NodeRuntime) -> dict[str, list[str]]:
        prompt = f"Name up to three topics to look up for this question: {state['question']}"
        return {"topics": runtime.ask(prompt, list[str], model=model)[:3]}

    def each_topic(state: Research) -> list[Send] | str:
        return [Send("research", f"Find quotes about: {topic}") for topic in state["topics"]] or "check_quotes"

    def each_real_quote(state: Research) -> list[Send] | str:
        """The first grader is code: a quote must stand in its source."""
        found = {(each.source, " ".join(each.quote.split())): each for each in state["found"]}
        real = [each for (source, quote), each in found.items() if quote and quote in notes.get(source, "")]
        return [Send("grade", ToGrade(question=state["question"], finding=each)) for each in real] or "write"

    def grade(state: ToGrade, runtime: NodeRuntime) -> dict[str, list[Finding]]:
        prompt = f"Does the quote help to answer the question?\nQuestion: {state['question']}\n{state['finding']}"
        return {"kept": [state["finding"]] if runtime.ask(prompt, bool, model=model) else []}

    def write(state: Research, runtime: NodeRuntime) -> dict[str, str]:
        quotes = {n: f'[{n}] {each.source}: "{each.quote}"' for n, each in enumerate(state["kept"], 1)}
        prompt = "\n".join([f"Answer from these quotes alone: {state['question']}", *quotes.values()])
        claims = runtime.ask(prompt, list[Claim], model=model) if quotes else []
        cited = [f"{claim.text} {claim.cites}" for claim in claims if quotes.keys() >= set(claim.cites)]
        return {"report": "\n".join([*cited, "", *quotes.values()]) if cited else "The notes do not say."}

    flow = Workflow(Research, input_schema=Question).add_node(split).add_node(grade).add_node(write)
    flow.add_agent("research", researcher, task=str, into="found", on_stop="check_quotes")
    flow.add_node("check_quotes", lambda state: None)
    flow.add_edge(START, "split").add_conditional_edges("split", each_topic, ["research", "check_quotes"])
    flow.add_edge("research", "check_quotes").add_conditional_edges("check_quotes", each_real_quote, ["grade", "write"])
    return flow.add_edge("grade", "write").add_edge("write", END).compile()


if __name__ == "__main__":
    print(build(chat_model(), Path(sys.argv[1])).invoke({"question": sys.argv[2]})["report"])
