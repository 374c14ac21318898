"""A plan written as Python: its text, its steps, and any plan as such text. Nothing here runs a program."""
