"""The server's tables, and how a database is brought up to date."""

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
]
"""The database's format version is how many of these it has had. Add to the list; never change a released entry."""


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
