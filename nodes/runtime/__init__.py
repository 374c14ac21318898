"""A run's life: how it opens, what it may spend, what it keeps across a crash, and one path for sync and async."""
