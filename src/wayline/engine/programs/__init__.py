"""Programs: their checks, the table of verbs, and the sandbox that runs them."""
