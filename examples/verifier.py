"""`hybrid` with a verifier that can send the run back to the planner. Run it with `python examples/verifier.py`."""

from wayline import build_agent, chat_model, node
from wayline.tools import calculator


@node(after="answer", outcomes={"replan": "plan"})
def verify(state, runtime):
    facts = f"Task: {state['task']}\n{runtime.findings}\nAnswer: {state['answer']}"
    verdict = runtime.ask(f"{facts}\nReply OK if the answer is right, or else say what is wrong.")
    return None if verdict.strip(" .") == "OK" else {"outcome": "replan", "reason": verdict}


result = build_agent(chat_model(), [calculator], strategy="hybrid", nodes=[verify]).invoke({"task": "What is 17 * 23?"})
print(result["answer"], result["stop_reason"], result["usage"], sep="\n")
