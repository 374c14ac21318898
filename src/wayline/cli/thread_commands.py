"""The commands under `wayline threads`."""

from typing import Annotated

import typer
from typer import Argument, Option

threads_app = typer.Typer(
    help="List a server's threads and pending questions, and decide them. The API key comes from WAYLINE_API_KEY.",
    rich_markup_mode=None,
)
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
    limit: Annotated[int, Option(min=1, max=1000, help="How many to list, newest first.")] = 50,
    json: Annotated[bool, Option("--json", help="Print the server's JSON.")] = False,
) -> None:
    context.obj = url, header or []
    if context.invoked_subcommand is None:
        from wayline.cli import remote

        remote.show_threads(remote.Server(*context.obj), status, limit, as_json=json)


def _url_and_headers(context: typer.Context, url: str | None, header: list[str] | None) -> tuple[str, list[str]]:
    """Options may stand before or after the command's name."""
    earlier_url, earlier_headers = context.obj
    return url or earlier_url, [*earlier_headers, *(header or ())]


OwnUrl = Annotated[str | None, Option("--url", help="The server.")]


@threads_app.command()
def decide(context: typer.Context, thread: ThreadId, url: OwnUrl = None, header: Headers = None) -> None:
    """Show a thread's questions, and ask for each decision."""
    from wayline.cli import remote

    raise typer.Exit(remote.ask_and_decide(remote.Server(*_url_and_headers(context, url, header)), thread))


@threads_app.command()
def approve(
    context: typer.Context, thread: ThreadId, question: QuestionId, url: OwnUrl = None, header: Headers = None
) -> None:
    """Approve one call or plan."""
    from wayline.cli import remote

    server = remote.Server(*_url_and_headers(context, url, header))
    raise typer.Exit(remote.decide_one(server, thread, question, {"type": "approve"}))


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
    from wayline.cli import remote

    server = remote.Server(*_url_and_headers(context, url, header))
    raise typer.Exit(remote.decide_one(server, thread, question, {"type": "reject", "message": message}))
