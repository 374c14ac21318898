"""Which actions a task leaves open. An action is a tool that seems to be called for its effect."""

from dataclasses import dataclass

from wayline.engine.tools.tool import Tool
from wayline.engine.tools.toolbox import Toolbox
from wayline.models.grammar import words
from wayline.models.grammar.traits import acts


@dataclass(frozen=True)
class Permits:
    lookups: list[Tool]
    actions: list[Tool]
    """Those that the task does not forbid."""
    outright: list[Tool]
    """Those of them that need not wait for a condition."""
    named: list[Tool]
    """Those of them whose name has a word of the task. No other is added to the one that the model is after."""
    has_otherwise: bool


def permits(tools: Toolbox, task: str) -> Permits:
    """Where a task forbids something, an action is open only if another sentence names it. Likewise for a condition."""
    sentences = words.clauses(task)
    conditional = [each for each in sentences if words.CONDITION.search(each)]
    forbidding = [each for each in sentences if words.FORBIDS.search(each) and each not in conditional]
    plain = [each for each in sentences if each not in conditional and each not in forbidding]

    forbidden = _named(forbidding, [tool for tool in tools.values() if not tool.policy.read_only])
    lookups = [tool for tool in tools.values() if not acts(tool) and tool not in forbidden]
    actions = [tool for tool in tools.values() if acts(tool)]
    if forbidding:
        actions = [tool for tool in _named([*plain, *conditional], actions) if tool not in forbidden]
    outright = actions
    if conditional and lookups:
        outright = [tool for tool in _named(plain, actions) if tool not in _named(conditional, actions)]
    named = [tool for tool in actions if words.shares_a_word(tool.name, task)]
    return Permits(lookups, actions, outright, named, has_otherwise=bool(words.OTHERWISE.search(task)))


def _named(sentences: list[str], tools: list[Tool]) -> list[Tool]:
    """The tools that share the most words with one of the sentences. A word of a tool's name counts twice."""
    found: set[str] = set()
    for said in map(words.stems, sentences):
        shared = {
            tool.name: len(said & words.stems(tool.name)) + len(said & words.stems(f"{tool.name} {tool.description}"))
            for tool in tools
        }
        found.update(name for name, count in shared.items() if count and count == max(shared.values()))
    return [tool for tool in tools if tool.name in found]
