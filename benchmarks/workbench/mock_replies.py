"""What a model that knows the right calls would reply to each contender."""

import ast
import json
from typing import Any

from benchmarks.workbench.checkout import Call

ANSWER = "I have made the changes that you asked for."


def flat(name: str) -> str:
    """A tool's name for the peers, since providers refuse a dot."""
    return name.replace(".", "_")


def for_react(task: str, calls: list[Call]) -> list[Any]:
    """The fewest rounds: a read waits only for the result that gave it an argument, and all writes go in one round."""
    rounds: list[list[tuple[str, Any]]] = []
    earlier: list[tuple[Call, int]] = []
    for call in calls:
        if not call.writes:
            place = max((_known_from(str(value), task, earlier) for value in call.args.values()), default=0)
            if place == len(rounds):
                rounds.append([])
            rounds[place].append((flat(call.tool), call.args))
            earlier.append((call, place))
    writes = [(flat(call.tool), call.args) for call in calls if call.writes]
    return [*rounds, *([writes] if writes else []), ANSWER]


def _known_from(value: str, task: str, earlier: list[tuple[Call, int]]) -> int:
    """The first round in which a model has this value: 0, unless it first appears in a field of a result."""
    for call, place in earlier:
        if value.lower() in task.lower() or value in call.args.values():
            break
        if isinstance(call.result, list) and value in json.dumps(call.result):
            return place + 1
    return 0


def for_wayline(program: str, writes: set[str], reports: bool) -> list[Any]:
    """If the program `reports`, its answer holds the results of its writes. Otherwise it ignores them."""
    if reports:
        return [f"```python\n{_collecting(program, writes)}\nanswer = f'Results: {{results}}'\n```", ANSWER]
    return [f"```python\n{program}\nanswer = 'Done.'\n```", ANSWER]


def for_code_mode(program: str, tools: set[str], writes: set[str], reports: bool) -> list[Any]:
    """The same program with `await`. If it `reports`, it submits the final output itself."""
    if reports:
        code = f"{_awaiting(_collecting(program, writes), tools)}\nfinal_result(response=f'Results: {{results}}')"
    else:
        code = f"{_awaiting(program, tools)}\n'Done.'"
    return [[("run_code", {"code": code})], ANSWER]


def _collecting(program: str, writes: set[str]) -> str:
    tree = ast.parse(program)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and ast.unparse(node.value.func) in writes:
            node.value = ast.Call(ast.Name("results.append"), [node.value], [])
    return f"results = []\n{ast.unparse(tree)}"


def _awaiting(program: str, tools: set[str]) -> str:
    waits = set(tools)

    class Awaiting(ast.NodeTransformer):
        def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
            self.generic_visit(node)
            if not any(isinstance(inner, ast.Await) for inner in ast.walk(node)):
                return node
            waits.add(node.name)
            return ast.AsyncFunctionDef(**vars(node))

        def visit_Call(self, node: ast.Call) -> ast.AST:
            self.generic_visit(node)
            name = ast.unparse(node.func)
            return ast.Await(ast.Call(ast.Name(flat(name)), node.args, node.keywords)) if name in waits else node

    return ast.unparse(Awaiting().visit(ast.parse(program)))
