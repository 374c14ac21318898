"""Plays every role of a model from what it is sent, whichever provider carries it.

A task names things in rounds: "Find lamp and desk, then code." A fact reads "lamp is 34", and the brain knows only
the facts that are in its prompt, so whatever Wayline loses on the way is missing from the answer.
"""

import json
import re
from dataclasses import dataclass, field

from wayline.engine.model.prompts import CANNOT, Prompts

LESSON = "End with the word Checked."
CALLS = {"code": ("manual", {}), "receipt": ("order", {"item": "lamp"})}
"""How to find a thing. All others are looked up."""


@dataclass
class Prompt:
    system: str
    turns: list[tuple[str, str]]
    """The role (user, assistant or tool) and the text of each."""
    tools: list[str]
    """Those that may be called."""

    @property
    def text(self):
        return "\n".join([self.system, *(text for _, text in self.turns)])


@dataclass
class Say:
    text: str = ""
    calls: list[tuple[str, dict]] = field(default_factory=list)


def think(prompt):
    last = prompt.turns[-1][1]
    roles = [role for role in ROLES if getattr(Prompts, role) in f"{prompt.system}\n{last}"]
    assert roles, f"the brain has no role for this prompt: {prompt.system[:200]}"
    said = ROLES[roles[0]](prompt)
    if isinstance(said, str) and Prompts.output in prompt.system:
        said = typed(said, thinks=roles[0] in ("cot", "plan_solve"))
        if "look_up" in prompt.tools:
            return Say(json.dumps(said))
    if isinstance(said, dict):
        return Say(calls=[(prompt.tools[0], said)]) if prompt.tools else Say(json.dumps(said))
    return Say(said) if isinstance(said, str) else said


def facts(text):
    return dict(re.findall(r"\b([a-z]+\d*) is (\d+)", text))


def rounds(prompt):
    asked = "\n".join(text for role, text in prompt.turns if role == "user")
    task = re.findall(r"Find ([a-z\d, ]+)\.(?! ->)", asked)[-1]
    return [part.split(" and ") for part in task.split(", then ")]


def missing(prompt):
    known = facts(prompt.text)
    return [left for names in rounds(prompt) if (left := [name for name in names if name not in known])]


def call_for(name):
    return CALLS.get(name, ("look_up", {"name": name}))


def answer(prompt):
    if left := missing(prompt):
        return f"{CANNOT} nothing says what {left[0][0]} is."
    known = facts(prompt.text)
    found = ", ".join(f"{name} is {known[name]}" for names in rounds(prompt) for name in names)
    return f"{found}. Checked." if LESSON in prompt.text else f"{found}."


def react(prompt):
    left = missing(prompt)
    if not left or not prompt.tools:
        return answer(prompt)
    more = re.search(r'read_result\(id="([^"]+)", start=(\d+)\)', prompt.turns[-1][1])
    if more and "code" in left[0] and "read_result" in prompt.tools:
        return Say(calls=[("read_result", {"id": more[1], "start": int(more[2])})])
    return Say("I will look." if len(left[0]) > 1 else "", [call_for(name) for name in left[0]])


def program(prompt):
    lines = []
    for name in (name for names in missing(prompt) for name in names):
        tool, args = call_for(name)
        if name == "code" and Prompts.program_react in prompt.system:
            tool, args = "react", {"goal": "Find code."}
        lines.append(f"{name} = {tool}({', '.join(map(json.dumps, args.values()))})")
    return "\n".join(["```python", *lines, "```"])


def goals(prompt):
    return {"steps": [{"id": f"E{n}", "goal": f"Find {' and '.join(r)}."} for n, r in enumerate(rounds(prompt), 1)]}


def route(prompt):
    return {"reason": "by what is known", "route": "react" if missing(prompt) else "direct"}


def judge(prompt):
    passed = "Checked." in prompt.turns[-1][1].rpartition("Answer:")[2]
    return {"feedback": "Good." if passed else "It was not checked.", "score": 9 if passed else 2, "passed": passed}


def typed(text, thinks):
    """Write an answer as a `Report`. Each fact's note is the whole text."""
    found = [{"name": name, "value": int(value), "note": text} for name, value in facts(text).items()]
    value = text[text.index(CANNOT) :] if CANNOT in text else {"facts": found}
    return {"thought": "I read the task.", "value": value} if thinks else {"value": value}


def summary(prompt):
    return "So far: " + ", ".join(f"{name} is {value}" for name, value in facts(prompt.text).items())


def reasoned(prompt):
    return f"First I read the task.\nFinal Answer: {answer(prompt)}"


ROLES = {
    "summary": summary,
    "router": route,
    "judge": judge,
    "reflect": lambda prompt: LESSON,
    "program": program,
    "goal_planner": goals,
    "react": react,
    "act": react,
    "cot": reasoned,
    "plan_solve": reasoned,
    "direct": answer,  # the solver's prompts hold this one
}
"""By the name of the prompt that asks for each. The first that fits is played."""
