"""A pattern wired by hand from `wayline.nodes`: ReAct that is sent back to work if it answers from memory.

python examples/by_hand.py
"""

from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import END, START, StateGraph

from wayline import chat_model
from wayline.nodes import AgentState, Setup, Toolbox, act, begin, finish, solve, think
from wayline.tools import calculator


def insist(state: AgentState) -> AgentState:
    if state["usage"].tool_calls:
        return {"outcome": "grounded"}
    return {"outcome": "guessed", "messages": [AIMessage(state["answer"]), HumanMessage("Check that with a tool.")]}


def outcome(state: AgentState) -> str:
    return state["outcome"]


def build(model: BaseChatModel | None = None) -> Any:
    setup = Setup(model or chat_model(), Toolbox.of([calculator]))
    graph = StateGraph(AgentState)
    for node in (begin, think, act, solve, finish):
        graph.add_node(node(setup))
    graph.add_node(insist)
    graph.add_edge(START, "begin")
    graph.add_edge("begin", "think")
    graph.add_conditional_edges("think", outcome, {"call": "act", "answer": "insist", "stop": "solve"})
    graph.add_conditional_edges("act", outcome, {"observe": "think", "stop": "solve"})
    graph.add_conditional_edges("insist", outcome, {"grounded": "finish", "guessed": "think"})
    graph.add_edge("solve", "finish")
    graph.add_edge("finish", END)
    return graph.compile()


if __name__ == "__main__":
    result = build().invoke({"task": "What is 1234 times 56?"})
    print(result["answer"], result["usage"], sep="\n")
