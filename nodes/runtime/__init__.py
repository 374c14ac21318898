"""What every node stands on: one code path for sync and async, the budget meter, and the journal."""
