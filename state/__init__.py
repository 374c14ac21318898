"""Data only: plans, references, budgets, the trace and the graph state. No I/O."""
