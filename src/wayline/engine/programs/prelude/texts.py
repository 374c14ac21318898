"""Text: regular expressions, which CPython runs, and the parts of `str`, `io`, `json` and others that Monty lacks."""

import collections
import json
from typing import Any

from wayline.engine.programs.prelude.base import (
    CLASS_MEMBERS,
    Function,
    Lazy,
    Object,
    bare,
    builtin,
    constructs,
    drained,
    mends,
)
from wayline.engine.programs.prelude.errors import AS_THEY_ARE, remote
from wayline.engine.programs.prelude.objects import mapping, method, natively
from wayline.engine.programs.prelude.records import Record

# re

describe_pattern, find_spans, apply_pattern = remote("describe_pattern"), remote("find_spans"), remote("apply_pattern")
patterns: dict[Any, "Pattern"] = {}
TO_THE_END = 2**31


class Pattern(Object):
    def __init__(self, pattern: Any, flags: int) -> None:
        self.pattern = pattern
        self.flags, self.groups, self.groupindex = describe_pattern(pattern, flags)

    def matches_(self, how: str, string: Any, pos: int, endpos: int) -> list["Match"]:
        found = find_spans(self.pattern, self.flags, how, string, pos, endpos)
        return [Match(self, bare(string), spans, last) for spans, last in found]

    def search(self, string: Any, pos: int = 0, endpos: int = TO_THE_END) -> Any:
        return [*self.matches_("search", string, pos, endpos), None][0]

    def match(self, string: Any, pos: int = 0, endpos: int = TO_THE_END) -> Any:
        return [*self.matches_("match", string, pos, endpos), None][0]

    def fullmatch(self, string: Any, pos: int = 0, endpos: int = TO_THE_END) -> Any:
        return [*self.matches_("fullmatch", string, pos, endpos), None][0]

    def finditer(self, string: Any, pos: int = 0, endpos: int = TO_THE_END) -> Lazy:
        return Lazy(self.matches_("finditer", string, pos, endpos), lambda match: [match])

    def findall(self, string: Any, pos: int = 0, endpos: int = TO_THE_END) -> Any:
        return apply_pattern(self.pattern, self.flags, "findall", string, pos, endpos)

    def split(self, string: Any, maxsplit: int = 0) -> Any:
        return apply_pattern(self.pattern, self.flags, "split", string, maxsplit)

    def sub(self, repl: Any, string: Any, count: int = 0) -> Any:
        return self.subn(repl, string, count)[0]

    def subn(self, repl: Any, string: Any, count: int = 0) -> Any:
        if isinstance(bare(repl), str | bytes):
            return apply_pattern(self.pattern, self.flags, "subn", repl, string, count)
        parts, position, found = [], 0, self.matches_("finditer", string, 0, TO_THE_END)[: count or None]
        for match in found:
            new = repl(match)
            parts += [string[position : match.start()], string[:0] if new is None else bare(new)]
            position = match.end()
        return string[:0].join([*parts, string[position:]]), len(found)

    def __repr__(self) -> str:
        return f"re.compile({self.pattern!r})"

    def marked_(self) -> Any:
        raise TypeError("a pattern cannot be passed on. Pass on its text.")


class Match(Object):
    def __init__(self, pattern: Pattern, string: Any, spans: Any, last: int | None) -> None:
        self.re, self.string, self.regs, self.lastindex = pattern, string, spans, last
        self.lastgroup = [*[name for name in pattern.groupindex if pattern.groupindex[name] == last], None][0]

    def span(self, group: Any = 0) -> tuple[int, int]:
        number = self.re.groupindex.get(group, group)
        if number not in range(len(self.regs)):
            raise IndexError("no such group")
        return self.regs[number]  # type: ignore[no-any-return]

    def start(self, group: Any = 0) -> int:
        return self.span(group)[0]

    def end(self, group: Any = 0) -> int:
        return self.span(group)[1]

    def text_(self, group: Any, default: Any = None) -> Any:
        start, end = self.span(group)
        return default if start < 0 else self.string[start:end]

    def __getitem__(self, group: Any) -> Any:
        return self.text_(group)

    def group(self, *groups: Any) -> Any:
        return tuple([self.text_(group) for group in groups]) if groups[1:] else self.text_(groups[0] if groups else 0)

    def groups(self, default: Any = None) -> tuple[Any, ...]:
        return tuple([self.text_(number, default) for number in range(1, len(self.regs))])

    def groupdict(self, default: Any = None) -> dict[str, Any]:
        return {name: self.text_(name, default) for name in self.re.groupindex}

    def __repr__(self) -> str:
        return f"<re.Match object; span={self.span()}, match={self.group()!r}>"

    def marked_(self) -> Any:
        raise TypeError("a match cannot be passed on. Pass on its .group().")


def compiled(pattern: Any, flags: int = 0) -> Pattern:
    if isinstance(pattern, Pattern):
        return pattern
    if (pattern, flags) not in patterns:
        if len(patterns) > 500:
            patterns.clear()
        patterns[pattern, flags] = Pattern(bare(pattern), flags)
    return patterns[pattern, flags]


def matching(name: str) -> Function:
    return lambda pattern, string, flags=0: getattr(compiled(pattern, flags), name)(string)


def substituting(name: str) -> Function:
    return lambda pattern, repl, string, count=0, flags=0: getattr(compiled(pattern, flags), name)(repl, string, count)


# Methods of texts


@mends(str, "join")
def joined(separator: str, items: Any) -> str:
    return separator.join([bare(item) for item in items])


@mends(str, "translate")
def translated(text: str, table: Any) -> str:
    has_all = isinstance(table, collections.defaultdict)
    found = [table[ord(each)] if has_all or ord(each) in table else each for each in text]
    return "".join([chr(each) if isinstance(each, int) else each or "" for each in found])


@mends(str, "format_map")
def formatted_from(text: str, values: Any) -> str:
    values = mapping(values) if isinstance(values, Record) else values
    return text.format(**{name: values[name] for name in format_fields(text)})


def coding(name: str, in_cpython: Function) -> Function:
    """Return `encode` or `decode`. Monty knows few encodings."""

    def code(value: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return natively(name, value, *args, **kwargs)
        except LookupError:
            return in_cpython(value, *args, **kwargs)

    return code


format_fields = remote("format_fields")
mends(str, "encode")(coding("encode", remote("builtins.str.encode")))
mends(bytes, "decode")(coding("decode", remote("builtins.bytes.decode")))


@constructs(str)
def as_text(value: Any = "", *args: Any, **kwargs: Any) -> Any:
    return method(value, "decode")(*args, **kwargs) if args or kwargs else str(value)


@constructs(bytes)
def as_bytes(value: Any = b"", *args: Any, **kwargs: Any) -> Any:
    return method(bare(value), "encode")(*args, **kwargs) if args or kwargs else bytes(drained(value))


mends(bytes, "translate")(remote("builtins.bytes.translate"))
mends(bytes, "expandtabs")(remote("builtins.bytes.expandtabs"))
CLASS_MEMBERS[str, "maketrans"] = remote("builtins.str.maketrans")
CLASS_MEMBERS[bytes, "fromhex"] = lambda text: bytes.fromhex(text)


class StringIO(Object):
    """A text file in memory, which is either read or added to."""

    def __init__(self, initial_value: str = "", newline: str | None = "\n") -> None:
        self.parts_, self.place_, self.newline_ = [], 0, newline  # type: ignore[var-annotated]
        self.write(initial_value)
        self.place_ = 0

    def getvalue(self) -> str:
        self.parts_ = self.parts_ if len(self.parts_) == 1 else ["".join(self.parts_)]
        return str(self.parts_[0])

    def write(self, text: str) -> int:
        new = text.replace("\r\n", "\n").replace("\r", "\n") if self.newline_ is None else text
        if self.place_ is None:
            self.parts_.append("" + new)
        else:
            before, after = self.getvalue()[: self.place_], self.getvalue()[self.place_ + len(new) :]
            self.parts_, self.place_ = [before, "" + new, after], self.place_ + len(new) if after else None  # type: ignore[assignment]
        return len(text)

    def seek(self, place: int, whence: int = 0) -> int:
        self.place_ = [place, self.tell(), len(self.getvalue())][whence]
        return self.place_

    def tell(self) -> int:
        return len(self.getvalue()) if self.place_ is None else self.place_

    def read(self, size: int = -1) -> str:
        start = self.tell()
        text = self.getvalue()[start : None if size < 0 else start + size]
        self.place_ = start + len(text)
        return text

    def readline(self) -> str:
        text, start = self.getvalue(), self.tell()
        end = text.find("\n", start) + 1 or len(text)
        if self.newline_ == "" and "\r" in text[start:end].removesuffix("\r\n"):
            end = text.find("\r", start) + 1
        return self.read(max(0, end - start))

    def readlines(self) -> list[str]:
        return [line for line in self]

    def close(self) -> None:
        pass

    def __iter__(self) -> "StringIO":
        return self

    def __next__(self) -> str:
        if line := self.readline():
            return line
        raise StopIteration

    def __enter__(self) -> "StringIO":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def marked_(self) -> Any:
        raise TypeError("a StringIO cannot be passed on. Pass on its .getvalue().")


@builtin("print")
def printed(*values: Any, sep: str = " ", end: str = "\n", file: Any = None, flush: bool = False) -> None:
    if file is None:
        print(*values, sep=sep, end=end)
    else:
        file.write(sep.join([str(value) for value in values]) + end)


def as_json(value: Any, default: Any) -> Any:
    """Return a value in types that Monty's `json` takes. A tool's object is written as its fields."""
    value = bare(value)
    if isinstance(value, dict | Record):
        return {bare(key): as_json(value[key], default) for key in value}
    if isinstance(value, list | tuple):
        return [as_json(item, default) for item in value]
    return value if default is None or isinstance(value, str | int | float | None) else as_json(default(value), default)


def json_dumps(
    obj: Any,
    *,
    default: Any = None,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
    ensure_ascii: bool = True,
    allow_nan: bool = True,
    skipkeys: bool = False,
) -> str:
    layout = {"indent": indent, "separators": separators, "sort_keys": sort_keys, "ensure_ascii": ensure_ascii}
    return json.dumps(as_json(obj, default), allow_nan=allow_nan, skipkeys=skipkeys, **layout)


def json_loads(s: Any, *, parse_float: Any = None, parse_int: Any = None) -> Any:
    parsers = {"parse_float": parse_float, "parse_int": parse_int}
    return json.loads(bare(s), **{name: parser for name, parser in parsers.items() if parser})


csv_text = remote("csv_text")


class RowWriter(Object):
    def __init__(self, file: Any, /, *args: Any, **options: Any) -> None:
        self.file_, self.args_, self.options_ = file, args, options

    def cells_(self, row: Any) -> list[Any]:
        return [cell if isinstance(bare(cell), AS_THEY_ARE) else str(cell) for cell in row]

    def writerow(self, row: Any) -> Any:
        return self.file_.write(csv_text([self.cells_(row)], *self.args_, **self.options_))

    def writerows(self, rows: Any) -> None:
        self.file_.write(csv_text([self.cells_(row) for row in rows], *self.args_, **self.options_))


class DictWriter(RowWriter):
    def __init__(
        self, f: Any, fieldnames: Any, restval: Any = "", extrasaction: str = "raise", *args: Any, **options: Any
    ) -> None:
        RowWriter.__init__(self, f, *args, **options)
        self.fieldnames, self.restval, self.extrasaction = [name for name in fieldnames], restval, extrasaction

    def cells_(self, row: Any) -> list[Any]:
        others = [repr(key) for key in row if key not in self.fieldnames]
        if others and self.extrasaction == "raise":
            raise ValueError(f"dict contains fields not in fieldnames: {', '.join(others)}")
        return RowWriter.cells_(self, [row.get(name, self.restval) for name in self.fieldnames])

    def writeheader(self) -> Any:
        return self.writerow({name: name for name in self.fieldnames})


fill_template, compare_sequences = remote("fill_template"), remote("compare_sequences")


class Template(Object):
    def __init__(self, template: str) -> None:
        self.template = template

    def substitute(self, values: Any = (), /, **more: Any) -> Any:
        return self.filled_("substitute", {**mapping(values or {}), **more})

    def safe_substitute(self, values: Any = (), /, **more: Any) -> Any:
        return self.filled_("safe_substitute", {**mapping(values or {}), **more})

    def filled_(self, how: str, values: dict[str, Any]) -> Any:
        return fill_template(self.template, how, {name: str(values[name]) for name in values})


class SequenceMatcher(Object):
    def __init__(self, isjunk: None = None, a: Any = "", b: Any = "", autojunk: bool = True) -> None:
        self.given_ = isjunk, a, b, autojunk

    def ratio(self) -> Any:
        return compare_sequences("ratio", *self.given_)

    def get_opcodes(self) -> Any:
        return compare_sequences("get_opcodes", *self.given_)


# urllib.parse

ParseResult = collections.namedtuple("ParseResult", ["scheme", "netloc", "path", "params", "query", "fragment"])
SplitResult = collections.namedtuple("SplitResult", ["scheme", "netloc", "path", "query", "fragment"])
url_part = remote("url_part")


def splitting_urls(kind: Any, split: Function) -> Function:
    return lambda *args, **kwargs: kind(*split(*args, **kwargs))


def part_of_url(name: str) -> Function:
    return lambda parts: url_part(tuple(parts), name)


for each_name in ("hostname", "port", "username", "password", "geturl"):
    mends((ParseResult, SplitResult), each_name, each_name != "geturl")(part_of_url(each_name))
