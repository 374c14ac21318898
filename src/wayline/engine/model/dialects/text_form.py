"""Read Thought / Action / Observation text, in English and Chinese."""

import re
from collections.abc import Collection
from contextlib import suppress

from wayline.engine.model.exchange import CUT_OFF, ToolRequest, Turn, call_in, stray_calls
from wayline.engine.model.streaming import Trimmed
from wayline.state.errors import ReplyError
from wayline.state.literals import check_size, closing, find_object, read_arguments, read_value
from wayline.state.plan import SOLE_INPUT, bracket_arguments, unquote
from wayline.state.values import as_text

_LABELS = {
    "input": r"action[ _]?input|(?:行动|动作|工具)(?:输入|参数)",
    "action": r"action|行动|动作",
    "thought": r"thought|思考|想法",
    "observation": r"observation|观察(?:结果)?",
    "answer": r"final[ _]?answer|answer|最终答案|最终回答|答案",
}
_MARK = re.compile(
    r"^(?P<fence>[ \t]{0,8}```)|^[ \t>#*_`-]{0,12}(?:\d{1,3}[.、)][ \t*]{0,4})?(?:"
    + "|".join(f"(?P<{kind}>{words})" for kind, words in _LABELS.items())
    + r")[ \t]{0,3}\d{0,4}(?:[*_`]{0,3}[ \t]{0,3}[:：](?:\*{1,3}|__|`(?=\s))?|\*{0,3}[ \t]{0,3}$)",
    re.I | re.M,
)
_LONGEST_LABEL = 64
_HEAD = re.compile(r"([^\[(（{\n]{0,100})([\[(（{]?)")
_UNLABELLED = re.compile(r"^(?:(?P<finish>finish[\[(])|\{|```)|<tool_call>", re.I | re.M)
_HALF_A_LABEL = re.compile(r"\n[ \t>#*_`-]{0,12}(Ob[a-z]{0,8}|OB[A-Z]{0,8}|观|观察结)\Z")
_FINISH = {"finish", "final answer", "final_answer", "answer", "完成", "结束", "最终答案"}
_NO_ACTION = {"", "none", "n/a", "na", "null", "nothing", "no action", "无"}
_FORMAT = "Write `Action:` with `Action Input:` to call a tool, or `Final Answer:` with the answer."


def parse_text(text: str, *, cut_off: bool = False, tools: Collection[str] = ()) -> Turn:
    """The first action or answer counts. Whatever follows an action is the model's invention."""
    check_size(text)
    text = text.strip()
    half = _HALF_A_LABEL.search(text, max(0, len(text) - 32))
    if half and ("observation".startswith(half[1].lower()) or "观察结果".startswith(half[1])):
        with suppress(ReplyError):  # a server's stop word left the start of `Observation`
            if (turn := _parse(text[: half.start()], cut_off, tools)).calls:
                turn.repairs.append("Dropped half a label after the model's action.")
                return turn
    return _parse(text, cut_off, tools)


def _parse(text: str, cut_off: bool, tools: Collection[str]) -> Turn:
    lead, parts = _sections(text)
    thought = lead
    for index, (kind, body) in enumerate(parts):
        if kind == "thought":
            thought = body
        elif kind == "observation":
            raise ReplyError(f"Only a tool writes an observation. {_FORMAT}")
        elif kind == "answer":
            return _answer(thought, body, cut_off)
        elif kind == "action" and body.strip("`*. ").lower() not in _NO_ACTION:
            following = parts[index + 1 :]
            given = following.pop(0)[1] if following and following[0][0] == "input" else None
            if cut_off and not following:
                raise ReplyError(CUT_OFF)
            turn = turn_of(thought, _action(body, given, tools), tools)
            if following and turn.calls:
                turn.repairs.append("Dropped what the model wrote after its action.")
            return turn
    last = parts[-1][1] if parts else lead
    if not cut_off and (bare := _UNLABELLED.search(last)):
        before, action = last[: bare.start()].strip(), last[bare.start() :].strip()
        if calls := [_action(action, None, tools)] if bare["finish"] else stray_calls(action):
            return turn_of(before, calls[0], tools)
    raise ReplyError(CUT_OFF if cut_off else f"The reply has no action and no answer. {_FORMAT}")


def answer_so_far(text: str) -> str:
    """The text after `Final Answer:`, if no action came first."""
    mark = next((mark for mark in _labels(text)[0] if not mark["thought"]), None)
    return text[mark.end() :].lstrip().lstrip("*") if mark and mark["answer"] else ""


class StreamedAnswer:
    """`answer_so_far` for a stream. Of the text before the answer, it keeps only what bears on the next label."""

    def __init__(self) -> None:
        self._before, self._is_answering, self._has_acted = "", False, False
        self._without_space, self._without_stars = Trimmed(), Trimmed("*")

    def __call__(self, piece: str) -> str:
        if self._has_acted:
            return ""
        if not self._is_answering:
            text = self._before + piece
            if not (piece := answer_so_far(text)):
                self._keep(text)
                return ""
            self._is_answering = True
        return self._without_stars(self._without_space(piece))

    def _keep(self, text: str) -> None:
        ended, newline, line = text.rpartition("\n")
        marks, is_fenced = _labels(ended + newline)
        mark = next((mark for mark in marks if not mark["thought"]), None)
        self._has_acted = bool(mark and not mark["answer"])
        before = "Answer:\n" if mark else "```\n" if is_fenced else ""
        self._before = before + line[:_LONGEST_LABEL] + line[_LONGEST_LABEL:][-_LONGEST_LABEL:]


def means_answer(name: str, tools: Collection[str]) -> bool:
    """`finish(...)` looks like a call, and is the answer, unless a tool has that name."""
    if name in tools or name.lower() not in _FINISH:
        return False
    if alike := next((tool for tool in tools if tool.lower() == name.lower()), None):
        raise ReplyError(f"To call the tool, write its name as {alike}. To answer, use the form for an answer.")
    return True


def turn_of(thought: str, call: ToolRequest, tools: Collection[str] = ()) -> Turn:
    if not means_answer(call.name, tools):
        return Turn(thought, [call])
    values = [*call.positional, *call.args.values()]
    return _answer(thought, as_text(values[0] if len(values) == 1 else call.args or ""), cut_off=False)


def _answer(thought: str, text: str, cut_off: bool) -> Turn:
    if cut_off or not text.strip():
        raise ReplyError(CUT_OFF if cut_off else "The answer is empty. Write it out.")
    return Turn(thought, answer=text.strip())


def _sections(text: str) -> tuple[str, list[tuple[str, str]]]:
    """The text before the first label, then each (label, text). An answer runs to the end."""
    text = text.strip()
    if text.startswith("```") and text.endswith("```") and text.count("```") == 2:
        text = text[:-3].partition("\n")[2]  # the whole reply is in one fence
    marks, _ = _labels(text)
    ends = [*(mark.start() for mark in marks), len(text)]
    parts = [(str(mark.lastgroup), text[mark.end() : end].strip()) for mark, end in zip(marks, ends[1:], strict=True)]
    return text[: ends[0]].strip(), parts


def _labels(text: str) -> tuple[list[re.Match[str]], bool]:
    """The labels outside code fences, up to the answer's, and whether a fence is left open."""
    marks, fenced = [], False
    for mark in _MARK.finditer(text):
        if mark["fence"]:
            line_end = text.find("\n", mark.end())
            fenced ^= "```" not in text[mark.end() : line_end if line_end >= 0 else None]
        elif not fenced:
            marks.append(mark)
            if mark["answer"]:
                break
            fenced = bool(re.match(r"[ \t]{0,8}```[\w]{0,20}\n", text[mark.end() : mark.end() + 40]))
    return marks, fenced


def _action(body: str, given: str | None, tools: Collection[str]) -> ToolRequest:
    body = _unfenced(body)
    head = _HEAD.match(body)
    assert head  # the pattern can match nothing
    name, bracket, rest = head[1].strip("`*\"' \t.。"), head[2], body[head.end() :]
    if not name and bracket == "{" and (call := call_in(find_object(body))):
        return call
    if not name:
        raise ReplyError(f"The action names no tool. {_FORMAT}")
    finishes = means_answer(name, tools)
    if given is not None and (not bracket or rest.strip() in (")", "]", "）")):
        return ToolRequest(name, _input(_unfenced(given)))
    if bracket == "[":
        line = rest.partition("\n")[0].rstrip("`*.。 \t")
        whole = line if line.endswith("]") and line.count("]") > line.count("[") else rest.rstrip("`*.。 \t")
        if not whole.endswith("]"):
            raise ReplyError(f"Write the action as {name}[input], with nothing after it.")
        inside = whole[:-1].strip()
        return ToolRequest(name, {SOLE_INPUT: inside} if finishes else bracket_arguments(inside, keep_quotes=True))
    if bracket == "{":
        return ToolRequest(name, find_object("{" + rest))
    return _parenthesised(name, rest, finishes) if bracket else ToolRequest(name)


def _parenthesised(name: str, rest: str, finishes: bool) -> ToolRequest:
    end = closing("(" + rest, 0)
    line = rest.partition("\n")[0].rstrip("`*.。 \t")
    if end is None and not line.endswith((")", "）")):
        raise ReplyError(f"The call of {name} is cut off. Write it whole.")
    inside = rest[: end - 2] if end else line[:-1]
    try:
        positional, named = read_arguments(inside)
    except ReplyError:
        if not finishes and re.search(r"""[=,，(\[{"“]|^\s*'""", inside):
            raise
        positional, named = [inside.strip()], {}  # bare words can only be one text
    if len(positional) == 1 and isinstance(positional[0], dict) and not named:
        return ToolRequest(name, positional[0])
    return ToolRequest(name, named, positional=positional)


def _input(text: str) -> dict[str, object]:
    if text.startswith("{"):
        return find_object(text[: closing(text, 0)])
    if text.lower() in _NO_ACTION:
        return {}
    if re.match(r"\w{1,64}\s{0,3}=[^=]", text):
        return read_arguments(text)[1]
    return {SOLE_INPUT: read_value(text) if text.startswith("[") else unquote(text)}


def _unfenced(text: str) -> str:
    if text.startswith("```"):
        return re.sub(r"\A[\w]{0,20}\n|\Ajson\b", "", text[3:].partition("```")[0]).strip()
    return text.strip("`")
