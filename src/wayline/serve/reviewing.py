"""What a reviewer may do with another owner's thread: read it while it waits, decide, and follow that decision."""

from wayline.serve.callers import Caller
from wayline.serve.database import Row
from wayline.serve.errors import Conflict, NotFound, refuse
from wayline.serve.settings import Settings
from wayline.serve.store import Store
from wayline.state.values import digest


async def find_thread(store: Store, caller: Caller, id: str) -> Row:
    """Return the thread that the caller knows by this id. Their own comes first."""
    if not caller.reviewer:
        return await store.thread(caller.owner, id)
    threads = await store.threads_open_to(caller.owner, id.partition("~")[0])
    if "~" in id:
        found = [thread for thread in threads if _long_id(thread) == id]
    else:
        found = [thread for thread in threads if thread["owner"] == caller.owner] or threads
    if not found:
        raise NotFound(f"There is no thread {id}.")
    if len(found) > 1:
        raise Conflict(f"Several owners have a thread {id}. Use one of these ids: {', '.join(map(_long_id, found))}.")
    return {**found[0], "id": id}


async def as_listed(store: Store, caller: Caller, thread: Row) -> Row:
    """Return the thread under an id by which the caller finds it."""
    if thread["owner"] == caller.owner or len(await store.threads_open_to(caller.owner, thread["id"])) == 1:
        return thread
    return {**thread, "id": _long_id(thread)}


def _long_id(thread: Row) -> str:
    return f"{thread['id']}~{digest(thread['owner'])[:16]}"


def check_own(thread: Row, caller: Caller) -> None:
    if thread["owner"] != caller.owner:
        refuse("The thread is another owner's. A reviewer can only read it, and decide its questions.", 403)


def check_may_decide(thread: Row, caller: Caller, settings: Settings) -> None:
    if thread["owner"] == caller.owner and not settings.self_review:
        refuse("You may not decide your own thread's questions. They wait for another reviewer.", 403)
