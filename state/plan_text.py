"""The text forms of a plan: Python, JSON, YAML and ReWOO's `#E1 = Tool[input]`."""

import re
from typing import Any

import yaml

from wayline.state.errors import PlanError, ReplyError
from wayline.state.literals import check_size, find_object, read_value
from wayline.state.programs.text import program_in
from wayline.state.values import plain

SOLE_INPUT = "input"
"""The name of an argument that was written without one. It goes to the tool's main parameter."""

_STEP = re.compile(r"(?<![\w#])#(E\d{1,9})[*`]{0,3}[ \t\u00a0]{0,9}[=＝]")
_CALL = re.compile(r"[ \t\u00a0*`]{0,9}([^\W\d][\w .-]{0,80})\[")
_STRUCTURED = re.compile(
    r"""^[ \t{]{0,80}["']?(?:steps|program)["']?[ \t]{0,9}:|\{\s{0,80}"steps"|\A\s*(?:\{|\[\s*\{|- id:)""", re.M | re.I
)
_YAML = re.compile(r"^(?:(?:steps|program)[ \t]{0,9}:|- )", re.M | re.I)
_FENCE = re.compile(r"^```.*$", re.M)


def is_steps(text: str) -> bool:
    """Whether a text looks like JSON, YAML or ReWOO's form, whole or not."""
    return bool(_STRUCTURED.search(text) or _STEP.search(text))


def read_plan(text: str) -> dict[str, Any]:
    """Read a plan's text as data, which `Plan.from_data` then checks."""
    try:
        check_size(text)
        text = text.removeprefix("\ufeff").replace("\r\n", "\n")
        if (program := program_in(text)) is not None:
            return {"program": program}
        body = parts[1] if len(parts := _FENCE.split(text)) == 3 and _STRUCTURED.search(parts[1]) else text
        if not _STRUCTURED.search(body):
            return _read_rewoo(text)
        if body.lstrip().startswith("["):
            data = read_value(body)
        else:
            data = read_yaml(body) if _YAML.search(body) else find_object(body)
    except ReplyError as error:
        raise PlanError(f"The plan cannot be read. {error}") from None
    if not isinstance(data, dict | list):
        raise PlanError('A plan is an object with a list of "steps".')
    return {"steps": data} if isinstance(data, list) else data


def _read_rewoo(text: str) -> dict[str, Any]:
    marks = list(_STEP.finditer(text))
    steps: list[dict[str, Any]] = []
    cut_off = []
    for mark, end in zip(marks, [*(m.start() for m in marks[1:]), len(text)], strict=False):
        call = _CALL.match(text, mark.end(), end)
        argument = _bracketed(text[call.end() : end]) if call else None
        if call is None or argument is None:
            cut_off.append(mark[1])
        elif (name := call[1].strip()).upper() == "LLM":
            steps.append({"id": mark[1], "prompt": unquote(argument)})
        else:
            steps.append({"id": mark[1], "tool": name, "args": bracket_arguments(argument)})
    if not steps:
        raise PlanError('The text holds no whole step. Write {"steps": [...]}, or lines like #E1 = Tool[input].')
    return {"steps": steps, "cut_off": cut_off}


def _bracketed(text: str) -> str | None:
    """Return the text up to the `]` that matches a `[` just before it. Quotes are prose here, and need not pair."""
    depth = 1
    for mark in re.finditer(r"[\[\]]", text):
        depth += 1 if mark.group() == "[" else -1
        if depth == 0:
            return text[: mark.start()].strip()
    return None


def bracket_arguments(text: str, *, keep_quotes: bool = False) -> dict[str, Any]:
    """Read the arguments in `Tool[...]`: an object of named ones, or else one text."""
    if re.match(r"""\s*\{\s*["'}]""", text) and isinstance(value := read_value(text), dict):
        return value
    return {SOLE_INPUT: text if keep_quotes else unquote(text)} if text else {}


def unquote(text: str) -> str:
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" and text[0] not in text[1:-1]
    return text[1:-1] if quoted else text


class _Loader(yaml.SafeLoader):
    """YAML without its traps: `no` and `12:30` stay text, and a key cannot be given twice."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012  (PyYAML's own way to start afresh)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a key is given twice", problem_mark=node.start_mark)
        return mapping


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(?:0|[1-9][0-9]{0,17})",
    "float": r"-?[0-9]+\.[0-9]+(?:[eE][-+]?[0-9]+)?",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, style="|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def write_yaml(data: Any) -> str:
    return str(yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=116))


def read_yaml(text: str) -> Any:
    try:
        _check_tokens(text)
        return plain(yaml.load(text, _Loader))
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " A colon is followed by a no-break space. Type a plain one." if ":\u00a0" in text else ""
        raise ReplyError(f"The YAML is wrong{line}: {error.problem}.{hint}") from None
    except RecursionError:
        raise ReplyError("The YAML is nested too deeply.") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise ReplyError(f"The YAML is wrong: {error}") from None


_OPENING = (
    yaml.FlowSequenceStartToken,
    yaml.FlowMappingStartToken,
    yaml.BlockSequenceStartToken,
    yaml.BlockMappingStartToken,
)
_CLOSING = (yaml.FlowSequenceEndToken, yaml.FlowMappingEndToken, yaml.BlockEndToken)


def _check_tokens(text: str) -> None:
    """Refuse what YAML would silently drop, and what could make a small file huge or slow."""
    depth, read_to = 0, 0
    for token in yaml.scan(text, _Loader):
        if isinstance(token, _OPENING):
            depth += 1
        elif isinstance(token, _CLOSING):
            depth -= 1
        if isinstance(token, yaml.AliasToken | yaml.TagToken) or depth > 64:
            problem = "aliases, tags and deep nesting are not supported"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=token.start_mark)
        # What lies between two tokens is space and comments. An unquoted reference is read as a comment.
        skipped = text[read_to : token.start_mark.index].split("\n", 1)[0]
        if read_to and text[read_to - 1] != "\n" and (lost := re.match(r"[ \t]*(#\w+)", skipped)):
            line = text.count("\n", 0, read_to) + 1
            raise ValueError(
                f"on line {line}, {lost[1]} starts a comment. Quote the value, or put a space after the #."
            )
        read_to = max(read_to, token.end_mark.index)
