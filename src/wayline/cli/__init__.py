"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import io
import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from wayline.cli.remote import Server
    from wayline.cli.threads import Threads

app = typer.Typer(
    help="Run agents that are LangGraph state graphs.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

EXIT_CODES = "Exit codes: 0 done, 1 error, 2 bad usage, 3 stopped short, 4 paused, 130 interrupted."
DEFAULT_DB = Path("~/.wayline/threads.db")
Database = Annotated[Path, Option("--db", envvar="WAYLINE_DB", help="The SQLite file that keeps threads.")]
Report = Annotated[Path | None, Option(help="Save a picture of the run, as .html, .svg or .mmd.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else, on standard output.")]
Model = Annotated[
    str | None, Option(help="provider:model, the endpoint's model, a .gguf file, or hf:owner/repository.")
]
Tools = Annotated[list[str] | None, Option(help="A Python file of tools. May be repeated.")]
StoredThread = Annotated[str, Argument(help="The thread that `wayline run` named.")]
Stay = Annotated[
    bool | None,
    Option(
        "--wait/--no-wait",
        help="Stay through every wait until the run ends, or through none.  [default: sleeps of up to a minute]",
        show_default=False,
    ),
]
EventName = Annotated[str, Argument(help="The name that `wait_for` asks for.")]
Payload = Annotated[str | None, Argument(help="What `wait_for` returns, as JSON or as @FILE.")]
EventId = Annotated[str | None, Option("--id", help="Of the events with one name and one id, the first counts.")]
Key = Annotated[str, Argument(help="The write's key, as listed.")]
Happened = Annotated[
    bool, Option("--happened/--not-happened", help="Whether it took effect. If not, it may run again.")
]
Result = Annotated[str | None, Option(help="The text that the tool would have returned.")]
ResultJson = Annotated[str | None, Option(help="A result that is no text, as JSON.")]
ServerDb = Annotated[str, Option("--db", envvar="WAYLINE_SERVER_DB", help="A SQLite file, or postgresql://...")]
Temporal = Annotated[str | None, Option(help="Temporal's HOST:PORT. Goes with PostgreSQL.")]
Queue = Annotated[str, Option(help="Temporal's task queue.")]
Slots = Annotated[int, Option(min=1, help="How many runs go on at once.")]
MaxTries = Annotated[int, Option(min=1, help="How often a run may die with its process.")]
KeepTasks = Annotated[int | None, Option(min=1, help="Prune each thread down to its last tasks, after each run.")]
DrainSeconds = Annotated[float, Option(min=0, help="How long runs may go on after SIGTERM.")]


def _threads(db: Path) -> "Threads":
    from wayline.cli.threads import Threads

    return Threads(db, DEFAULT_DB)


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
    plan: Annotated[str | None, Option(help="A plan file to run. Only with --strategy may a model repair it.")] = None,
    plans: Annotated[list[str] | None, Option(help="A folder or file of saved plans. May be repeated.")] = None,
    learn: Annotated[bool, Option("--learn", help="Save and reuse the programs that runs agree on.")] = False,
    protocol: Annotated[str | None, Option(help="auto (the default), native, json or text.")] = None,
    instructions: Annotated[str | None, Option(help="Your part of the system prompt.")] = None,
    approve: Annotated[list[str] | None, Option(help="Ask before each call of this tool. May be repeated.")] = None,
    approve_plan: Annotated[bool, Option("--approve-plan", help="Ask before a plan runs.")] = False,
    max_calls: Annotated[int | None, Option(min=1, help="The budget of model calls.  [default: 30]")] = None,
    thread: Annotated[str | None, Option(help="Go on with this conversation.")] = None,
    abandon: Annotated[bool, Option("--abandon", help="End the task that is waiting on --thread.")] = False,
    wait: Stay = None,
    db: Database = DEFAULT_DB,
    json: Json = False,
    report: Report = None,
) -> None:
    """Run a task, and show each step as it happens."""
    given = locals()
    from wayline.cli import running
    from wayline.cli.threads import Recipe

    graph, task = running.graph_and_task(graph, words or [])
    recipe = Recipe.of({**given, "graph": graph})
    first = running.read_input(task, input, graph)
    raise typer.Exit(running.Driver(_threads(db), json, report, wait).start(recipe, first, thread, abandons=abandon))


@app.command(epilog=EXIT_CODES)
def resume(
    thread: StoredThread,
    max_calls: Annotated[int | None, Option(min=1, help="A new budget of model calls, with those made so far.")] = None,
    answer: Annotated[
        list[str] | None, Option(metavar="ID=ANSWER", help="Answer the question with this id. May be repeated.")
    ] = None,
    wait: Stay = None,
    db: Database = DEFAULT_DB,
    json: Json = False,
    report: Report = None,
) -> None:
    """Go on with a run that was interrupted, raised an error, is paused, or now has a larger budget."""
    from wayline.cli import running

    raise typer.Exit(running.Driver(_threads(db), json, report, wait).resume(thread, max_calls, answer or []))


@app.command(epilog=EXIT_CODES)
def retry(
    thread: StoredThread, wait: Stay = None, db: Database = DEFAULT_DB, json: Json = False, report: Report = None
) -> None:
    """Run the last program, or a workflow's failed node, again. Writes that are done are not made again."""
    from wayline.cli import running

    raise typer.Exit(running.Driver(_threads(db), json, report, wait).retry(thread))


@app.command()
def send(
    thread: StoredThread,
    name: EventName,
    payload: Payload = None,
    id: EventId = None,
    db: Database = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Send a thread an event, for its `wait_for`. Nothing runs."""
    from wayline.cli import answers, waits

    waits.send(_threads(db), thread, name, answers.read_payload(payload), id, as_json=json)


@app.command("waits")
def list_waits(
    thread: Annotated[str | None, Argument(help="Only this thread.")] = None,
    db: Database = DEFAULT_DB,
    json: Json = False,
) -> None:
    """List the paused threads: what each waits for, until when, and whether it can go on."""
    from wayline.cli import waits

    waits.show_waiting(_threads(db), thread, as_json=json)


@app.command("writes")
def list_writes(thread: StoredThread, db: Database = DEFAULT_DB, json: Json = False) -> None:
    """List a thread's unknown writes: those that may or may not have taken effect."""
    from wayline.cli import writes

    writes.show_unknown(writes.list_unknown(thread, db), as_json=json)


@app.command()
def resolve(
    thread: StoredThread,
    key: Key,
    happened: Happened,
    result: Result = None,
    result_json: ResultJson = None,
    db: Database = DEFAULT_DB,
) -> None:
    """Record whether an unknown write took effect. Nothing runs."""
    from wayline.cli import writes

    writes.show_resolved(writes.resolve(thread, key, writes.read_finding(happened, result, result_json), db))


@app.command()
def draw(
    what: Annotated[str, Argument(help="A graph as file.py:name, a strategy's name, a plan file, or a stored thread.")],
    out: Annotated[
        Path | None, Option("--out", "-o", help="An .svg, .html or .mmd file.  [default: print Mermaid]")
    ] = None,
    expand: Annotated[bool, Option(help="Draw subgraphs open.")] = True,
    open_agents: Annotated[bool, Option("--open-agents", help="Draw a workflow's agents open too.")] = False,
    db: Database = DEFAULT_DB,
) -> None:
    """Draw a graph, a plan or a run, offline."""
    from wayline.cli import running

    running.draw(what, out, db, expand=expand, open_agents=open_agents)


@app.command()
def inspect(
    thread: Annotated[str | None, Argument(help="The thread to open first.")] = None,
    db: Database = DEFAULT_DB,
    port: Annotated[int, Option(min=0, max=65535, help="The port on this machine.  [default: any that is free]")] = 0,
    browser: Annotated[bool, Option(help="Open it in the browser.")] = True,
) -> None:
    """Open the console on the threads of `wayline run`: see why, decide, and run again from a step."""
    from wayline.cli import serving

    serving.inspect(thread, db, port, opens_browser=browser)


@app.command()
def compare(
    tasks: Annotated[Path, Argument(help="A JSONL, JSON, YAML or CSV file of `task` or `inputs`, and `expected`.")],
    graphs: Annotated[list[str] | None, Argument(help="Graphs to compare, as file.py:name.")] = None,
    strategy: Annotated[
        list[str] | None, Option(help="Strategies, with commas or repeated.  [default: react,rewoo,hybrid]")
    ] = None,
    plan: Annotated[list[str] | None, Option(help="A plan file to compare too. May be repeated.")] = None,
    model: Model = None,
    tools: Tools = None,
    scorer: Annotated[
        str, Option(help="match, contains, exact, f1, number, number:TOLERANCE, judge, writes, or file.py:function.")
    ] = "match",
    reset: Annotated[
        str | None, Option(help="A file.py:function that puts the world back before each run. Runs go one at a time.")
    ] = None,
    repeats: Annotated[int, Option(min=1, help="How often each task is run.")] = 1,
    concurrency: Annotated[int, Option(min=1, help="How many runs go on at once.")] = 4,
    save: Annotated[
        Path | None, Option(help="Where results are kept as they come.  [default: TASKS.runs.jsonl]")
    ] = None,
    out: Annotated[list[Path] | None, Option("--out", "-o", help="Write the report as .json, .csv or .html.")] = None,
    json: Json = False,
) -> None:
    """Measure strategies, plans or graphs on your own tasks. Run it again to go on after a kill."""
    from wayline.cli import comparing

    agents = partial(comparing.contenders, graphs or [], strategy or [], plan or [], model, tools)
    comparing.compare(tasks, agents, model, scorer, reset, repeats, concurrency, save, out or [], json)


@app.command()
def freeze(
    runs: Annotated[list[str], Argument(help="Stored threads, files from `run --json`, or a comparison's saved runs.")],
    agent: Annotated[str | None, Option(help="Of a comparison's saved runs, freeze this agent's.")] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", help="The .py or .yaml file to write.  [default: print it]")
    ] = None,
    model: Annotated[str | None, Option(help="A model to write the program, for runs that were not programs.")] = None,
    name: Annotated[str | None, Option(help="The plan's name.  [default: from the tasks' words]")] = None,
    db: Database = DEFAULT_DB,
) -> None:
    """Turn successful runs into a plan file, for `run --plan`."""
    from wayline.cli import plans

    plans.freeze(runs, agent, out, db, model, name)


plans_app = typer.Typer(
    help="List, read, export and delete learned plans.", no_args_is_help=True, rich_markup_mode=None
)
app.add_typer(plans_app, name="plans")
Learner = Annotated[
    str | None, Option("--graph", help="Use the store of this agent, named as file.py:name, in place of --db.")
]
User = Annotated[str | None, Option(help="Whose plans: the user_id of the runs.  [default: runs with none]")]


@plans_app.command("list")
def list_plans(graph: Learner = None, user: User = None, db: Database = DEFAULT_DB) -> None:
    """List the plans, and say which are retired."""
    from wayline.cli import plans

    plans.show_all(plans.learned(graph, user, db))


@plans_app.command("show")
def show_plan(name: str, graph: Learner = None, user: User = None, db: Database = DEFAULT_DB) -> None:
    """Print one plan as a program."""
    from wayline.cli import plans

    plans.show(plans.learned(graph, user, db), name)


@plans_app.command("export")
def export_plans(folder: Path, graph: Learner = None, user: User = None, db: Database = DEFAULT_DB) -> None:
    """Write the plans in use to a folder, for `run --plans`."""
    from wayline.cli import plans

    plans.export(plans.learned(graph, user, db), folder)


@plans_app.command("delete")
def delete_plans(
    names: Annotated[list[str] | None, Argument(help="The plans to forget.")] = None,
    all: Annotated[bool, Option("--all", help="Forget every plan, and the runs kept to learn from.")] = False,
    graph: Learner = None,
    user: User = None,
    db: Database = DEFAULT_DB,
) -> None:
    """Forget plans."""
    from wayline.cli import plans

    plans.delete(plans.learned(graph, user, db), names or [], everything=all)


@app.command(
    epilog="API keys come from WAYLINE_API_KEYS, as `owner:key` or `key`, with commas between. "
    "Webhooks are signed with WAYLINE_WEBHOOK_SECRET."
)
def serve(
    graphs: Annotated[
        list[str] | None, Argument(help="Graphs as file.py:name, or a langgraph.json.  [default: ./langgraph.json]")
    ] = None,
    host: Annotated[str, Option(help="Any address but loopback needs API keys or --authenticate.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 2024,
    db: ServerDb = "wayline.db",
    temporal: Temporal = None,
    queue: Queue = "wayline",
    authenticate: Annotated[
        str | None, Option(help="Your login, as file.py:function. It returns a wayline.serve.Caller, or None.")
    ] = None,
    reviewer: Annotated[
        list[str] | None, Option(help="An API key's owner who may decide others' questions. May be repeated.")
    ] = None,
    self_review: Annotated[bool, Option(help="Whether owners may decide their own threads' questions.")] = True,
    context: Annotated[list[str] | None, Option(help="A context key that clients may set. May be repeated.")] = None,
    origin: Annotated[list[str] | None, Option(help="A web origin that may call the server. May be repeated.")] = None,
    mcp: Annotated[bool, Option("--mcp", help="Also offer each graph as an MCP tool, at /mcp.")] = False,
    cancel_on_disconnect: Annotated[
        bool, Option("--cancel-on-disconnect", help="Cancel a streamed run when its client leaves.")
    ] = False,
    slots: Slots = 256,
    max_runs: Annotated[int, Option(min=1, help="How many runs one owner may have unfinished.")] = 1000,
    max_tries: MaxTries = 10,
    max_body: Annotated[int, Option(min=1, help="The largest request, in bytes.")] = 1_000_000,
    retention_days: Annotated[float | None, Option(min=0, help="Delete idle threads after this long.")] = None,
    keep_tasks: KeepTasks = None,
    allow_webhook: Annotated[
        list[str] | None, Option(help="A URL prefix that webhooks may call. May be repeated.")
    ] = None,
    drain_seconds: DrainSeconds = 30,
) -> None:
    """Serve graphs over the LangGraph HTTP protocol."""
    given = locals()
    from wayline.cli import serving

    serving.serve(graphs or [], host, port, given)


@app.command(epilog="Temporal's namespace, TLS and API key come from its usual TEMPORAL_* variables.")
def worker(
    db: ServerDb,
    temporal: Temporal,
    graphs: Annotated[list[str] | None, Argument(help="The same graphs that `wayline serve` was given.")] = None,
    queue: Queue = "wayline",
    slots: Slots = 64,
    max_tries: MaxTries = 10,
    keep_tasks: KeepTasks = None,
    drain_seconds: DrainSeconds = 30,
    metrics_port: Annotated[int | None, Option(help="Serve Prometheus metrics on this port.")] = None,
    metrics_host: Annotated[str, Option(help="The address for those metrics.")] = "127.0.0.1",
) -> None:
    """Run the runs of a cluster. Start any number of these."""
    given = locals()
    from wayline.cli import serving

    serving.worker(graphs or [], given)


threads_app = typer.Typer(
    help="List a server's threads, decide, send events, and resolve writes. The key comes from WAYLINE_API_KEY.",
    rich_markup_mode=None,
)
app.add_typer(threads_app, name="threads")
DEFAULT_URL = "http://127.0.0.1:2024"
Url = Annotated[str, Option(envvar="WAYLINE_URL", help="The server.")]
Headers = Annotated[
    list[str] | None, Option("--header", "-H", help="`Name: value`, for the server's own login. May be repeated.")
]
ThreadId = Annotated[str, Argument(help="The thread's id.")]
QuestionId = Annotated[str, Argument(help="The question's id, as listed. Its first eight characters are enough.")]


@threads_app.callback(invoke_without_command=True)
def list_threads(
    context: typer.Context,
    url: Url = DEFAULT_URL,
    header: Headers = None,
    status: Annotated[str | None, Option(help="Only those that are idle, busy, interrupted or error.")] = None,
    waiting_for: Annotated[
        list[str] | None, Option(help="Only those that wait for a decision, question, event or sleep. May be repeated.")
    ] = None,
    limit: Annotated[int, Option(min=1, max=1000, help="How many to list, newest first.")] = 50,
    json: Annotated[bool, Option("--json", help="Print the server's JSON.")] = False,
) -> None:
    context.obj = url, header or []
    if context.invoked_subcommand is None:
        _server(context, None, None).show_threads(status, waiting_for, limit, as_json=json)


def _server(context: typer.Context, url: str | None, header: list[str] | None) -> "Server":
    """Return the client for a command of `wayline threads`. Its options may stand before or after its name."""
    from wayline.cli.remote import Server

    earlier_url, earlier_headers = context.obj
    return Server(url or earlier_url, [*earlier_headers, *(header or ())], os.environ.get("WAYLINE_URL", DEFAULT_URL))


OwnUrl = Annotated[str | None, Option("--url", help="The server.")]


@threads_app.command()
def decide(context: typer.Context, thread: ThreadId, url: OwnUrl = None, header: Headers = None) -> None:
    """Show a thread's questions, and ask for each decision."""
    raise typer.Exit(_server(context, url, header).attend(thread, stays=False))


@threads_app.command("wait")
def wait_for_end(context: typer.Context, thread: ThreadId, url: OwnUrl = None, header: Headers = None) -> None:
    """Stay until a thread's task ends, and ask its questions as they come."""
    raise typer.Exit(_server(context, url, header).attend(thread, stays=True))


@threads_app.command()
def answer(
    context: typer.Context,
    thread: ThreadId,
    question: QuestionId,
    text: Annotated[str, Argument(metavar="ANSWER", help="It is read as the question's type.")],
    url: OwnUrl = None,
    header: Headers = None,
) -> None:
    """Answer one question of `ask_user`."""
    raise typer.Exit(_server(context, url, header).answer(thread, question, text))


@threads_app.command("send")
def send_served(
    context: typer.Context,
    thread: ThreadId,
    name: EventName,
    payload: Payload = None,
    id: EventId = None,
    url: OwnUrl = None,
    header: Headers = None,
    json: Json = False,
) -> None:
    """Send a thread an event, for its `wait_for`."""
    from wayline.cli import answers

    _server(context, url, header).send(thread, name, answers.read_payload(payload), id, as_json=json)


@threads_app.command()
def approve(
    context: typer.Context, thread: ThreadId, question: QuestionId, url: OwnUrl = None, header: Headers = None
) -> None:
    """Approve one call or plan."""
    raise typer.Exit(_server(context, url, header).decide_one(thread, question, {"type": "approve"}))


@threads_app.command()
def reject(
    context: typer.Context,
    thread: ThreadId,
    question: QuestionId,
    message: Annotated[str, Option(help="Why, for the model.")] = "",
    url: OwnUrl = None,
    header: Headers = None,
) -> None:
    """Reject one call or plan."""
    raise typer.Exit(_server(context, url, header).decide_one(thread, question, {"type": "reject", "message": message}))


@threads_app.command("resume")
def resume_served(context: typer.Context, thread: ThreadId, url: OwnUrl = None, header: Headers = None) -> None:
    """Go on with a run that was cancelled, raised an error, or now has a larger budget."""
    raise typer.Exit(_server(context, url, header).go_on(thread))


@threads_app.command("retry")
def retry_served(context: typer.Context, thread: ThreadId, url: OwnUrl = None, header: Headers = None) -> None:
    """Run the last program, or a workflow's failed node, again. Writes that are done are not made again."""
    raise typer.Exit(_server(context, url, header).go_on(thread, {"retry_failed": True}))


@threads_app.command("writes")
def list_served_writes(
    context: typer.Context, thread: ThreadId, url: OwnUrl = None, header: Headers = None, json: Json = False
) -> None:
    """List a thread's unknown writes: those that may or may not have taken effect."""
    from wayline.cli import writes

    writes.show_unknown(_server(context, url, header).unknown_writes(thread), as_json=json)


@threads_app.command("resolve")
def resolve_served(
    context: typer.Context,
    thread: ThreadId,
    key: Key,
    happened: Happened,
    result: Result = None,
    result_json: ResultJson = None,
    url: OwnUrl = None,
    header: Headers = None,
) -> None:
    """Record whether an unknown write took effect. Nothing runs."""
    from wayline.cli import writes

    finding = writes.read_finding(happened, result, result_json)
    writes.show_resolved(_server(context, url, header).resolve(thread, key, finding))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an answer is not lost to a narrow locale
    try:
        app(prog_name="wayline")
    except Exception as error:
        from wayline.cli.terminal import one_line
        from wayline.state.errors import WaylineError

        if os.environ.get("WAYLINE_DEBUG"):
            raise
        hint = f"{type(error).__name__}: {error} (WAYLINE_DEBUG=1 shows where)"
        said = " ".join([str(error) if isinstance(error, WaylineError) else hint, *getattr(error, "advice", [])])
        print(f"Error: {one_line(said, 2000)}", file=sys.stderr)
        sys.exit(1)
