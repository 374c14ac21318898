"""An agent's saved plans: those that it was given, and those that it learns."""
