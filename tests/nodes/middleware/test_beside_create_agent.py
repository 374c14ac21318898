"""Each middleware that LangChain exports, under `create_agent` and under Wayline's ReAct, on the same script."""

import re
from dataclasses import dataclass, field

import pytest
from deepagents.middleware import FilesystemMiddleware
from langchain.agents import create_agent
from langchain.agents import middleware as m
from langchain_core.exceptions import ModelRefusalError
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.conftest import ROOT
from tests.kit import THREAD, assert_sendable, roles
from tests.nodes.middleware.kit import Classifier, Desk, Model, is_hosted
from wayline import build_agent
from wayline.testing import call

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")
LOOK, PAY = call("customer", name="ann"), call("refund", to="ann", amount=250)
ROUTE = {"model_route": {"type": "choice", "choice": "b", "probabilities": {"a": 0.1, "b": 0.9}, "confidence": 0.9}}


class Claude(Model):
    def _get_ls_params(self, *args, **options):
        return {"ls_provider": "anthropic"}


@dataclass
class Case:
    make: object
    script: list
    shows: object
    """What must be true of either run, so that the two do not merely agree."""
    resume: object = None
    stop_reason: str = "done"
    model: type = Model
    own_calls: int = 0
    """How many model calls the middleware itself makes."""
    keys: list = field(default_factory=list)


def notes(folder):
    (folder / "notes.txt").write_text("the key is blue")
    return str(folder)


def asks(*decisions):
    return {"decisions": list(decisions)}


EDIT = {"type": "edit", "edited_action": {"name": "refund", "args": {"to": "ann", "amount": 9}}}
CASES = {
    "AutoModeMiddleware": Case(
        lambda _: m.AutoModeMiddleware(
            tools=["refund"], classifier=Classifier(answers={"is_risky": {"type": "noul", "noul": 0.9}})
        ),
        [LOOK, PAY, "No."],
        lambda seen: seen.log == [("customer", "ann")],
        own_calls=1,
    ),
    "ContextEditingMiddleware": Case(
        lambda _: m.ContextEditingMiddleware(edits=[m.ClearToolUsesEdit(trigger=1, keep=1)]),
        [LOOK, PAY, "Paid."],
        lambda seen: "[cleared]" in seen.requests[2] and "shop.org" not in str(seen.requests[2]),
    ),
    "FilesystemFileSearchMiddleware": Case(
        lambda folder: m.FilesystemFileSearchMiddleware(root_path=notes(folder), use_ripgrep=False),
        [call("grep_search", pattern="blue"), "In notes."],
        lambda seen: seen.requests[1][-1] == "/notes.txt",
    ),
    "HumanInTheLoopMiddleware": Case(
        lambda _: m.HumanInTheLoopMiddleware({"refund": True}),
        [[LOOK, PAY], "Paid."],
        lambda seen: ("refund", "ann", 250) in seen.log and seen.asked[0]["action_requests"][0]["name"] == "refund",
        resume=asks({"type": "approve"}),
    ),
    "HumanInTheLoopMiddleware, rejected": Case(
        lambda _: m.HumanInTheLoopMiddleware({"refund": True}),
        [PAY, "Not paid."],
        lambda seen: seen.log == [] and "too much" in seen.requests[1][-1],
        resume=asks({"type": "reject", "message": "too much"}),
    ),
    "HumanInTheLoopMiddleware, edited": Case(
        lambda _: m.HumanInTheLoopMiddleware({"refund": True}),
        [PAY, "Paid 9."],
        lambda seen: seen.log == [("refund", "ann", 9)],
        resume=asks(EDIT),
    ),
    "HumanInTheLoopMiddleware, per call": Case(
        lambda _: m.HumanInTheLoopMiddleware({"refund": True}, interrupt_mode="per_call"),
        [PAY, "Paid 9."],
        lambda seen: seen.log == [("refund", "ann", 9)],
        resume=EDIT,
    ),
    "LLMToolEmulator": Case(
        lambda _: m.LLMToolEmulator(tools=["refund"], model=Model(["pretended"])),
        [PAY, "Paid."],
        lambda seen: seen.log == [] and seen.requests[1][-1] == "pretended",
        own_calls=1,
    ),
    "LLMToolSelectorMiddleware": Case(
        lambda _: m.LLMToolSelectorMiddleware(model=Model(lambda _: call("ToolSelectionResponse", tools=["customer"]))),
        [LOOK, "250."],
        lambda seen: seen.tools == [["customer"], ["customer"]],
        own_calls=2,
    ),
    "ModelCallLimitMiddleware": Case(
        lambda _: m.ModelCallLimitMiddleware(run_limit=2),
        [LOOK, PAY],
        lambda seen: "limit" in seen.answer,
        stop_reason="budget",
    ),
    "ModelFallbackMiddleware": Case(
        lambda _: m.ModelFallbackMiddleware(Model([PAY])),
        [RuntimeError("down"), "Paid."],
        lambda seen: seen.log == [("refund", "ann", 250)],
    ),
    "ModelRefusalMiddleware": Case(
        lambda _: m.ModelRefusalMiddleware(),
        [AIMessage([{"type": "refusal", "text": "I cannot."}], response_metadata={"stop_reason": "refusal"})],
        lambda seen: seen.raised is ModelRefusalError,
    ),
    "ModelRetryMiddleware": Case(
        lambda _: m.ModelRetryMiddleware(initial_delay=0),
        [RuntimeError("down"), RuntimeError("down"), "Hello."],
        lambda seen: seen.answer == "Hello.",
    ),
    "ModelRouterMiddleware": Case(
        lambda _: m.ModelRouterMiddleware(
            choices={name: m.ModelChoice(Model([f"I am {name}."]), name) for name in "ab"},
            instructions="Choose.",
            classifier=Classifier(answers=ROUTE),
        ),
        [],
        lambda seen: seen.answer == "I am b.",
        own_calls=1,
        keys=["model_route"],
    ),
    "PIIMiddleware": Case(
        lambda _: m.PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True),
        [LOOK, "Write to help@shop.org today."],
        lambda seen: "@" not in str([seen.requests, seen.answer, seen.messages]),
    ),
    "ProviderToolSearchMiddleware": Case(
        lambda _: m.ProviderToolSearchMiddleware(searchable_tools=["refund"]),
        [PAY, "Paid."],
        lambda seen: seen.deferred == ["refund"] and seen.hosted,
        model=Claude,
    ),
    "ShellToolMiddleware": Case(
        lambda folder: m.ShellToolMiddleware(workspace_root=folder),
        [call("shell", command="X=kept"), call("shell", command="echo $X"), "Kept."],
        lambda seen: seen.requests[2][-1].strip() == "kept",
    ),
    "SummarizationMiddleware": Case(
        lambda _: m.SummarizationMiddleware(Model(["Ann is owed 250."]), trigger=("messages", 5), keep=("messages", 2)),
        [LOOK, PAY, "Paid."],
        lambda seen: "Ann is owed 250." in seen.requests[2][0] and len(seen.messages) == 4,
        own_calls=1,
    ),
    "TodoListMiddleware": Case(
        lambda _: m.TodoListMiddleware(),
        [call("write_todos", todos=[{"content": "pay", "status": "in_progress"}]), "Noted."],
        lambda seen: seen.state == {"todos": [{"content": "pay", "status": "in_progress"}]},
        keys=["todos"],
    ),
    "ToolCallLimitMiddleware": Case(
        lambda _: m.ToolCallLimitMiddleware(tool_name="refund", run_limit=1),
        [PAY, call("refund", to="bob", amount=1), "Paid one."],
        lambda seen: seen.log == [("refund", "ann", 250)],
    ),
    "ToolCallLimitMiddleware, ending": Case(
        lambda _: m.ToolCallLimitMiddleware(run_limit=1, exit_behavior="end"),
        [LOOK, PAY],
        lambda seen: seen.log == [("customer", "ann")] and "limit" in seen.answer,
        stop_reason="budget",
    ),
    "ToolErrorMiddleware": Case(
        lambda _: m.ToolErrorMiddleware(lambda error, request: f"Sorry: {type(error).__name__}"),
        [call("flaky"), "It is down."],
        lambda seen: seen.requests[1][-1] == "Sorry: ConnectionRefusedError",
    ),
    "ToolRetryMiddleware": Case(
        lambda _: m.ToolRetryMiddleware(initial_delay=0),
        [call("flaky"), "It is up."],
        lambda seen: len(seen.log) == 3 and seen.requests[1][-1] == "up",
    ),
    "ToolSearchMiddleware": Case(
        lambda _: m.ToolSearchMiddleware(searchable_tools=["refund"]),
        [call("tool_search", query="send money back"), PAY, "Paid."],
        lambda seen: ["refund" in names for names in seen.tools] == [False, True, True] and seen.log,
    ),
    "ToolSearchMiddleware, dispatched": Case(
        lambda _: m.ToolSearchMiddleware(searchable_tools=["refund"], loading="dispatch"),
        [
            call("tool_search", query="money"),
            call("call_tool", name="refund", arguments=PAY.tool_calls[0]["args"]),
            "Ok",
        ],
        lambda seen: seen.log == [("refund", "ann", 250)],
    ),
    "deepagents' FilesystemMiddleware": Case(
        lambda _: FilesystemMiddleware(),
        [
            [
                call("write_file", file_path="/a.txt", content="one"),
                call("write_file", file_path="/b.txt", content="2"),
            ],
            call("edit_file", file_path="/a.txt", old_string="one", new_string="three"),
            call("read_file", file_path="/a.txt"),
            "Three.",
        ],
        lambda seen: "three" in seen.requests[3][-1] and sorted(seen.state["files"]) == ["/a.txt", "/b.txt"],
        keys=["files"],
    ),
}


@dataclass
class Seen:
    log: list
    requests: list
    tools: list
    deferred: list
    hosted: list
    raised: object = None
    asked: list = field(default_factory=list)
    answer: str = ""
    messages: list = field(default_factory=list)
    state: dict = field(default_factory=dict)


def texts(messages):
    """Wayline has rules of its own in the system message, and marks a failed call in its text."""
    return [message.text.removeprefix("Error: ") for message in messages if message.type != "system"]


def watch(build, case, run, folder):
    desk, model = Desk(), case.model(case.script)
    agent = build(model, desk.tools, middleware=[case.make(folder)], checkpointer=InMemorySaver())
    result, ended = None, {}
    try:
        result = run(agent, {"messages": [("user", "Refund ann, says bob@home.net")]}, THREAD)
    except ModelRefusalError as error:
        ended["raised"] = type(error)
    if case.resume:
        assert desk.log == []
        ended["asked"] = [question.value for question in result["__interrupt__"]]
        is_bare = "decisions" in case.resume
        result = run(
            agent, Command(resume=case.resume if is_bare else {result["__interrupt__"][0].id: case.resume}), THREAD
        )
    if result:
        ended |= {"answer": result["messages"][-1].text, "messages": texts(result["messages"])}
        ended["state"] = {key: result[key] for key in case.keys}
        ended["state"] |= {"files": {n: f["content"] for n, f in result["files"].items()}} if "files" in result else {}
    first = model.offers[0]["tools"] if model.offers else []
    deferred = [tool.name for tool in first if getattr(tool, "extras", None)]
    tools = [
        [name for name in model.tool_names(number) if name != "read_result"] for number in range(len(model.offers))
    ]
    requests = [texts(request) for request in model.requests]
    return Seen(sorted(desk.log), requests, tools, deferred, list(filter(is_hosted, first)), **ended), result


@pytest.mark.parametrize("name", CASES)
def test_it_does_what_it_does_under_create_agent(name, run, tmp_path):
    case = CASES[name]
    theirs, _ = watch(create_agent, case, run, tmp_path)
    ours, result = watch(build_agent, case, run, tmp_path)
    assert case.shows(theirs)
    assert ours == theirs
    if result:
        assert (result["stop_reason"], result["answer"]) == (case.stop_reason, theirs.answer)
        assert_sendable(result["messages"])
        assert len([role for role in roles(result) if role != "executor"]) == case.own_calls
        assert result["usage"].model_calls == len(roles(result))


def test_every_exported_class_has_a_case_and_a_row_in_the_docs():
    exported = [getattr(m, name) for name in m.__all__]
    classes = {c.__name__ for c in exported if isinstance(c, type) and issubclass(c, m.AgentMiddleware)}
    classes.remove("AgentMiddleware")
    assert classes <= CASES.keys()
    rows = [line for line in (ROOT / "docs/middleware.md").read_text("utf-8").splitlines() if line.startswith("|")]
    assert classes <= set(re.findall(r"\w+", " ".join(rows)))
