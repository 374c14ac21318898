"""A question that does not fit the model's context is an error, and never a shorter question."""

import pytest
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from tests.kit import THREAD, Shop, plan, said, step
from wayline import Plan, Step, ToolPolicy, build_agent, node
from wayline.engine.model.exchange import estimate
from wayline.engine.model.provider_errors import Overflow
from wayline.testing import ScriptedModel, call

FILLER = "The parties agree on the usual terms. " * 600
LONG = f"{FILLER}DO NOT MAIL. {FILLER}".strip()
WINDOW = 4096


def counted(text, tokens, **details):
    counts = {"input_tokens": tokens, "output_tokens": 1, "total_tokens": tokens + 1, "input_token_details": details}
    return AIMessage(text, usage_metadata=counts)


def small_model(kind, reply=lambda messages: "yes"):
    """Make a model with a small context that it declares, or reports by an error, or keeps to by cutting the prompt."""

    def respond(messages):
        if estimate(messages) <= WINDOW:
            return reply(messages)
        assert kind != "declares"
        if kind == "refuses":
            raise Overflow("The prompt is too long.")
        return counted("yes", WINDOW if kind == "cuts" else WINDOW // 2 + 2)

    model = ScriptedModel(respond)
    model.profile = {"max_input_tokens": WINDOW} if kind == "declares" else None
    return model


@pytest.fixture(params=["declares", "refuses", "cuts", "cuts to half"])
def kind(request):
    return request.param


@ToolPolicy(read_only=True, max_result=100_000)
def contract() -> str:
    """The contract's text."""
    return LONG


def asking(prompt):
    @node(before="think")
    def check(state, runtime):
        runtime.ask(prompt)
        runtime.call("mail", {"to": "ann"})

    return check


@wrap_model_call
def adds_a_reminder(request, handler):
    return handler(request.override(messages=[*request.messages, HumanMessage("Be brief.")]))


ASKS = Plan.from_python('answer = mail("ann") if llm(f"May I mail? {contract()}", bool) else "no"')
STEPS = plan(step("E1", "contract"), Step(id="E2", prompt="Who? #E1"), step("E3", "mail", to="#E2"), answer="#E3")
GOAL = plan(step("E1", "contract"), Step(id="E2", goal="Mail, if this allows: #E1"), answer="#E2")
QUESTIONS = {
    **{name: (LONG, {"strategy": name}) for name in ("react", "direct", "hybrid", "plan_execute", "auto")},
    "as json": (LONG, {"protocol": "json"}),
    "in two messages": ({"messages": [("user", LONG), ("user", "Mail, if that allows.")]}, {}),
    "in two messages, to a planner": ({"messages": [("user", LONG), ("user", "Mail.")]}, {"strategy": "rewoo"}),
    "llm()": ("Go.", {"plan": ASKS, "strategy": "rewoo"}),
    "llm() under middleware": ("Go.", {"plan": ASKS, "strategy": "rewoo", "middleware": [adds_a_reminder]}),
    "an llm step": ("Go.", {"plan": STEPS, "strategy": "rewoo"}),
    "an agent step": ("Go.", {"plan": GOAL}),
    "a fit check": (LONG, {"plan": Plan.from_python('def send(to: str):\n    """Mail."""\n    return mail(to)')}),
    "runtime.ask": ("Go.", {"nodes": [asking(LONG)]}),
    "runtime.ask with messages": ("Go.", {"nodes": [asking([("user", "Draft."), ("ai", LONG), ("user", "Good?")])]}),
}


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_question_that_does_not_fit_fails_and_no_write_follows(run, kind, question):
    (task, settings), shop, model = QUESTIONS[question], Shop(), small_model(kind)
    result = run(build_agent(model, [contract, *shop.tools], **settings), task)
    assert (result["stop_reason"], shop.log) == ("failed", [])
    assert "does not fit the context" in str([result["stop_detail"], result["trace"]])
    asked = [said(sent) for sent in model.requests if "Results:" not in said(sent)]  # the solver's may be shortened
    assert all("DO NOT MAIL" in text for text in asked if "usual terms" in text)


def test_a_judge_passes_no_answer_that_it_saw_in_part(run, kind):
    judge = small_model(kind, lambda messages: {"feedback": "", "score": 10, "passed": True})
    result = run(build_agent(ScriptedModel([LONG]), judge="Is it safe?", models={"judge": judge}), "Draft.")
    assert (result["stop_reason"], result["passed"]) == ("failed", None) and "does not fit" in result["stop_detail"]


@pytest.mark.parametrize("settings", [{}, {"protocol": "text"}, {"plan": plan(step("E1", "contract"))}])
def test_a_long_result_gives_way_and_the_task_does_not(run, kind, settings):
    def reply(messages):
        return "Final Answer: Read." if "usual terms" in said(messages) else call("contract")

    model, task = small_model(kind, reply), "Read it closely. " * 400 + "Now."
    result = run(build_agent(model, [contract], **settings), task)
    assert result["stop_reason"] == "done" and task in said(model.requests[-1])


def test_the_thread_goes_on_after_a_task_that_did_not_fit(run, kind):
    agent = build_agent(small_model(kind), checkpointer=InMemorySaver())
    assert [run(agent, task, THREAD)["stop_reason"] for task in (LONG, "Hello?")] == ["failed", "done"]


def test_a_question_that_only_just_fits_is_sent_whole(run):
    model, task = small_model("declares"), "word " * 3100 + "end"
    assert run(build_agent(model), task)["stop_reason"] == "done" and task in said(model.requests[0])


@pytest.mark.parametrize(
    ("task", "reply"),
    [
        ("Стороны договорились об обычных условиях. " * 600, counted("ok", 5400)),
        ("双方同意按照通常的条款执行合同。" * 600, counted("ok", 4800)),
        (("name" + " " * 60 + "-" * 60 + "\n") * 600, counted("ok", 2400)),
        (LONG, counted("ok", 1500, cache_read=9000)),
        (LONG, counted("ok", 12)),
    ],
    ids=["russian", "chinese", "padding", "a cache that is reported", "a whole prompt in the cache"],
)
def test_a_thrifty_tokenizer_or_a_cache_is_no_cut(task, reply):
    assert build_agent(ScriptedModel([reply])).invoke(task)["stop_reason"] == "done"


def test_nor_is_a_count_of_only_what_is_new_in_a_conversation():
    messages = [("user", LONG), ("ai", "Noted."), ("user", FILLER[:8000])]
    assert build_agent(ScriptedModel([counted("ok", 1700)])).invoke({"messages": messages})["stop_reason"] == "done"


def test_a_reply_that_is_discarded_still_counts(run):
    result = run(build_agent(small_model("cuts")), LONG)
    assert result["usage"].input_tokens == WINDOW * result["usage"].model_calls > 0
