"""What runs inside the sandbox before a program: its calls, and Python's meaning for what Monty does otherwise.

`loading.prelude` joins these files into one source, so a name at the top of one is not used again in another. They are
written in the Python that Monty has. The host imports them only to read their tables.

Monty's own functions cannot wait for the host. So whatever may call a program's function, or take the next item of a
generator, is written here, with loops where `any` or `list` would be shorter.
"""

FILES = ("base", "errors", "objects", "iterators", "tables", "calls", "records", "times", "texts", "numbers", "modules")
"""In the order in which they are loaded."""
