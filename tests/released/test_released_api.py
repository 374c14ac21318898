"""All that a release listed as public still works. The `api-*.txt` files are never written again."""

import ast
import re
from pathlib import Path

import pytest

from tests.test_api import surface

RELEASES = sorted(Path(__file__).parent.glob("api-*.txt"))


def parameters(signature):
    """The positional parameters in order, the names that can be given by keyword, and each default."""
    args = ast.parse(f"def f{signature.replace('<factory>', '...')}: pass").body[0].args
    positional = [each.arg for each in (*args.posonlyargs, *args.args)]
    defaults = dict(zip(reversed(positional), reversed(args.defaults), strict=False))
    defaults |= {each.arg: value for each, value in zip(args.kwonlyargs, args.kw_defaults, strict=True) if value}
    named = {each.arg for each in (*args.args, *args.kwonlyargs)} | ({"**"} if args.kwarg else set())
    return positional, named, {name: ast.unparse(value) for name, value in defaults.items()}


def still_takes(old, new):
    old_positional, old_named, old_defaults = parameters(old)
    positional, named, defaults = parameters(new)
    added = {*positional, *named} - {*old_positional, *old_named, "**"}
    return (
        positional[: len(old_positional)] == old_positional
        and old_named <= named
        and old_defaults.items() <= defaults.items()
        and added <= defaults.keys()
    )


def holds(line, today):
    if line in today:
        return True
    name, mark, rest = re.match(r"(\S*?)(\(| keys |$)(.*)", line).groups() if "." in line.split()[0] else (line, "", "")
    later = next((each.removeprefix(name + mark) for each in today if mark and each.startswith(name + mark)), None)
    if later is None:
        return False
    return still_takes(f"({rest}", f"({later}") if mark == "(" else set(rest.split(", ")) <= set(later.split(", "))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_every_name_argument_flag_and_route_of_a_release_is_still_there(release):
    today = set(surface())
    assert [line for line in release.read_text(encoding="utf-8").splitlines() if not holds(line, today)] == []


@pytest.mark.parametrize(
    ("now", "kept"),
    [
        ("w.f(a, b=1, *, c=2, d=3)", True),
        ("w.f(a, b=1, *, c=2, d)", False),
        ("w.f(a, b=2, *, c=2)", False),
        ("w.f(a, *, b=1, c=2)", False),
        ("w.f(a, b=1)", False),
        ("w.g(a, b=1, *, c=2)", False),
    ],
)
def test_a_signature_may_only_be_widened(now, kept):
    assert holds("w.f(a, b=1, *, c=2)", {now}) == kept
