"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer(
    help="Run agents that are LangGraph state graphs.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

EXIT_CODES = "Exit codes: 0 done, 1 error, 2 bad usage, 3 stopped short, 4 waiting for a decision, 130 interrupted."
Database = Annotated[Path, Option("--db", envvar="WAYLINE_DB", help="The SQLite file that keeps threads.")]
DEFAULT_DB = Path("~/.wayline/threads.db")
Report = Annotated[Path | None, Option(help="Save a picture of the run, as .html, .svg or .mmd.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else, on standard output.")]
Model = Annotated[str | None, Option(help="The endpoint's model, a .gguf file, or hf:owner/repository.")]
Tools = Annotated[list[str] | None, Option(help="A Python file of tools. May be repeated.")]


@app.command(epilog=EXIT_CODES)
def run(
    words: Annotated[
        list[str] | None, Argument(metavar="[GRAPH] TASK", help="The task, perhaps after file.py:name.")
    ] = None,
    graph: Annotated[str | None, Option(help="Run this graph, named as file.py:name or module:name.")] = None,
    input: Annotated[str | None, Option(help="A graph's input as JSON, in place of a task.")] = None,
    strategy: Annotated[str | None, Option(help="react (the default), plan_execute, rewoo, hybrid, auto, ...")] = None,
    model: Model = None,
    tools: Tools = None,
    mcp: Annotated[str | None, Option(help="An mcpServers JSON file, whose servers' tools are added.")] = None,
    plan: Annotated[str | None, Option(help="A plan file, which stands in for the planner.")] = None,
    protocol: Annotated[str | None, Option(help="auto (the default), native, json or text.")] = None,
    instructions: Annotated[str | None, Option(help="Your part of the system prompt.")] = None,
    approve: Annotated[list[str] | None, Option(help="Ask before each call of this tool. May be repeated.")] = None,
    approve_plan: Annotated[bool, Option("--approve-plan", help="Ask before a plan runs.")] = False,
    max_calls: Annotated[int | None, Option(min=1, help="The budget of model calls.  [default: 30]")] = None,
    thread: Annotated[str | None, Option(help="Go on with this conversation.")] = None,
    db: Database = DEFAULT_DB,
    json: Json = False,
    report: Report = None,
) -> None:
    """Run a task, and show each step as it happens."""
    given = locals()
    from wayline.cli import running
    from wayline.cli.recipe import Recipe

    graph, task = running.graph_and_task(graph, words or [])
    recipe = Recipe.of({**given, "graph": graph})
    raise typer.Exit(running.start(recipe, running.read_input(task, input, graph), thread, db, json, report))


@app.command(epilog=EXIT_CODES)
def resume(
    thread: Annotated[str, Argument(help="The thread that `wayline run` named.")],
    db: Database = DEFAULT_DB,
    json: Json = False,
    report: Report = None,
) -> None:
    """Go on with a run that was interrupted, failed, or waits for a decision."""
    from wayline.cli import running

    raise typer.Exit(running.resume(thread, db, json, report))


@app.command()
def draw(
    what: Annotated[str, Argument(help="A graph as file.py:name, a strategy's name, a plan file, or a stored thread.")],
    out: Annotated[
        Path | None, Option("--out", "-o", help="An .svg, .html or .mmd file.  [default: print Mermaid]")
    ] = None,
    expand: Annotated[bool, Option(help="Draw subgraphs open.")] = True,
    db: Database = DEFAULT_DB,
) -> None:
    """Draw a graph, a plan or a run, offline."""
    from wayline.cli import drawing

    drawing.draw(what, out, expand, db)


def main() -> None:
    try:
        app(prog_name="wayline")
    except Exception as error:
        from wayline.cli.printing import one_line
        from wayline.state.errors import WaylineError

        if os.environ.get("WAYLINE_DEBUG"):
            raise
        hint = f"{type(error).__name__}: {error} (WAYLINE_DEBUG=1 shows where)"
        said = " ".join([str(error) if isinstance(error, WaylineError) else hint, *getattr(error, "advice", [])])
        print(f"Error: {one_line(said, 2000)}", file=sys.stderr)
        sys.exit(1)
