"""Check a program against its tools, and run its code steps in the sandbox."""
