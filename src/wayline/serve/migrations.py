"""The server's tables, and how an older database gets them."""

from wayline.serve import webhooks
from wayline.serve.database import Database
from wayline.state.errors import AuthorError

MIGRATIONS = [
    [
        """CREATE TABLE wayline_threads (
            key TEXT PRIMARY KEY, owner TEXT NOT NULL, id TEXT NOT NULL, graph TEXT, metadata TEXT NOT NULL,
            status TEXT NOT NULL, temporary INTEGER NOT NULL, epoch INTEGER NOT NULL, runs INTEGER NOT NULL,
            created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL)""",
        """CREATE TABLE wayline_runs (
            id TEXT PRIMARY KEY, thread TEXT NOT NULL, number INTEGER NOT NULL, owner TEXT NOT NULL,
            graph TEXT NOT NULL, request TEXT NOT NULL, status TEXT NOT NULL, cancelled INTEGER NOT NULL,
            tries INTEGER NOT NULL, checkpoint TEXT, output TEXT,
            created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL)""",
        """CREATE TABLE wayline_events (
            run TEXT NOT NULL, id INTEGER NOT NULL, name TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (run, id))""",
        "CREATE INDEX wayline_threads_by_owner ON wayline_threads (owner, created)",
        "CREATE INDEX wayline_threads_by_age ON wayline_threads (temporary, updated)",
        "CREATE UNIQUE INDEX wayline_runs_by_thread ON wayline_runs (thread, number)",
        "CREATE INDEX wayline_runs_unfinished ON wayline_runs (owner) WHERE status IN ('pending', 'running')",
    ],
    [
        """CREATE TABLE wayline_parts (
            thread TEXT NOT NULL, digest TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (thread, digest))""",
        "ALTER TABLE wayline_runs ADD COLUMN caller TEXT",
        "UPDATE wayline_runs SET caller = owner",
        "ALTER TABLE wayline_runs ADD COLUMN context TEXT",
        "ALTER TABLE wayline_runs ADD COLUMN abandoned INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE wayline_threads ADD COLUMN task TEXT",
        "CREATE INDEX wayline_threads_by_id ON wayline_threads (id)",
        "CREATE INDEX wayline_threads_waiting ON wayline_threads (created) WHERE status = 'interrupted'",
        "CREATE TABLE wayline_probe (data TEXT NOT NULL)",
    ],
    [
        "CREATE TABLE wayline_timers (id TEXT PRIMARY KEY, target TEXT NOT NULL, due DOUBLE PRECISION NOT NULL)",
        "CREATE INDEX wayline_timers_by_time ON wayline_timers (due)",
        "CREATE INDEX wayline_timers_by_target ON wayline_timers (target)",
        "ALTER TABLE wayline_threads ADD COLUMN waiting TEXT",
        "UPDATE wayline_threads SET waiting = 'decision' WHERE status = 'interrupted'",
        "ALTER TABLE wayline_threads ADD COLUMN waits TEXT",
        "ALTER TABLE wayline_threads ADD COLUMN stalls INTEGER NOT NULL DEFAULT 0",
        "DROP INDEX wayline_threads_waiting",
        "CREATE INDEX wayline_threads_waiting ON wayline_threads (waiting, created) WHERE status = 'interrupted'",
        "ALTER TABLE wayline_runs ADD COLUMN due DOUBLE PRECISION",
        "CREATE INDEX wayline_runs_delayed ON wayline_runs (owner) WHERE status = 'delayed'",
        """CREATE TABLE wayline_crons (
            id TEXT PRIMARY KEY, owner TEXT NOT NULL, thread TEXT, thread_id TEXT, graph TEXT NOT NULL,
            schedule TEXT NOT NULL, zone TEXT, ends DOUBLE PRECISION, enabled INTEGER NOT NULL,
            payload TEXT NOT NULL, request TEXT NOT NULL, context TEXT, task TEXT,
            due DOUBLE PRECISION, last_tick DOUBLE PRECISION, last_thread TEXT, last_run TEXT,
            created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL)""",
        "CREATE INDEX wayline_crons_by_owner ON wayline_crons (owner)",
        "CREATE INDEX wayline_crons_by_thread ON wayline_crons (thread)",
        *webhooks.TABLES,
    ],
]
"""The database's format version is how many of these it has had. Add to the list; never change a released entry."""
_REQUESTS = [
    """CREATE TABLE IF NOT EXISTS wayline_requests (
        run TEXT PRIMARY KEY, thread TEXT NOT NULL, content TEXT NOT NULL, key TEXT UNIQUE, sender TEXT NOT NULL,
        state TEXT NOT NULL, retries INTEGER NOT NULL, seen INTEGER NOT NULL, heard DOUBLE PRECISION NOT NULL)""",
    "CREATE INDEX IF NOT EXISTS wayline_requests_by_content ON wayline_requests (content)",
    "CREATE INDEX IF NOT EXISTS wayline_requests_by_sender ON wayline_requests (sender)",
    "CREATE INDEX IF NOT EXISTS wayline_requests_by_thread ON wayline_requests (thread)",
]
"""The requests that may be retried. Its rows last a day and older releases ignore them, so it needs no version."""


async def migrate(database: Database) -> None:
    """Apply the migrations that the database has not had yet."""
    async with database.transaction(exclusive=True) as query:
        await query("CREATE TABLE IF NOT EXISTS wayline_migrations (version INTEGER PRIMARY KEY)")
        version = len(await query("SELECT version FROM wayline_migrations"))
        if version > len(MIGRATIONS):
            raise AuthorError(
                f"The database has format version {version}, and this Wayline reads {len(MIGRATIONS)}. Upgrade it."
            )
        for number, statements in enumerate(MIGRATIONS[version:], version + 1):
            for statement in statements:
                await query(statement)
            await query("INSERT INTO wayline_migrations VALUES (?)", number)
        for statement in _REQUESTS:
            await query(statement)
