"""Parse time at the size limit over that at a tenth of it, for inputs that are built to be slow. Linear is 10."""

import contextlib
import itertools
import time
import warnings
from collections.abc import Callable

from benchmarks.common import table
from wayline import Plan, WaylineError
from wayline.engine.model.dialects.text_form import parse_text
from wayline.engine.model.exchange import split_reasoning, stray_calls
from wayline.state.literals import MAX_TEXT, find_object
from wayline.state.references import resolve

PARSERS: dict[str, Callable[[str], object]] = {
    "text protocol": parse_text,
    "JSON": find_object,
    "stray calls": stray_calls,
    "reasoning": split_reasoning,
    "plan": Plan.parse,
    "references": lambda text: resolve(text, {"E1": 1}),
}
STARTS = ["", "Action: f(", "Action: f[", "Action: f\nAction Input: ", "steps:\n", '{"steps": ', "#E1 = f["]
UNITS = [
    " ",
    "\n",
    "{",
    '{"',
    '{"a":1}',
    "[",
    "(",
    "`",
    "```",
    "```\n",
    "*",
    "#",
    "#E1",
    "#E1 = f[",
    "1+",
    "a,",
    "- ",
    "\\",
]
UNITS += ["Action:", "Action: none\n", "Thought: a\n", "<tool_call>", "<think>", "#E1.a", "{ ", "a"]


def seconds(parse: Callable[[str], object], start: str, unit: str, size: int) -> float:
    text = start + unit * ((size - len(start)) // len(unit))
    began = time.process_time()
    with contextlib.suppress(WaylineError):
        parse(text)
    return time.process_time() - began


def main() -> None:
    warnings.simplefilter("ignore")
    rows = []
    for name, parse in PARSERS.items():
        start, unit = max(itertools.product(STARTS, UNITS), key=lambda pair: seconds(parse, *pair, MAX_TEXT // 25))
        small, large = (seconds(parse, start, unit, size) for size in (MAX_TEXT // 10, MAX_TEXT))
        rows.append([name, repr(start + unit), large, large / small])
    table(["Parser", "Slowest input", "Seconds at the limit", "Ratio"], rows)


if __name__ == "__main__":
    main()
