"""What is changed in a small model's program before it runs. Its tool calls are left as they are."""

import re

from wayline.engine.tools.toolbox import Toolbox
from wayline.models.grammar.traits import computes

_RESULT = r'E\d+(?:\[(?:\d|"[\w -]+")\])*'
_RESULTS = re.compile(rf"((float\()?{_RESULT}\)?(, )?)+")
_SUM = re.compile(rf"^(\w+ = )(?=.* [-+*/] )((?:{_RESULT}|[-+*/(). \d])+)$", re.M)


def left_to_the_solver(program: str, has_instructions: bool) -> str:
    """Take out the `answer` if it only lists results, or if the user's instructions may bear on its wording."""
    calls, found, answer = program.rpartition("\nanswer = ")
    is_computed = re.search(rf"^{re.escape(answer)} = (abs\(|float\(|(?!\w+\())", calls, re.M)
    if found and _RESULTS.fullmatch(answer) and not is_computed:
        return calls
    return f"{calls}\nresult = {answer}" if found and has_instructions else program


def with_calculator(program: str, tools: Toolbox) -> str:
    """Give plain arithmetic to the agent's calculator. As a call, it is in the trace and can be frozen."""
    name = next((name for name, tool in tools.items() if computes(tool) and tool.takes_text(*tool.parameters)), None)

    def as_call(line: re.Match[str]) -> str:
        target, expression = line.groups()
        template = re.sub(_RESULT, lambda result: "{" + result[0].replace('"', "'") + "}", expression)
        return f'{target}{name}(f"{template}")'

    return _SUM.sub(as_call, program) if name else program
