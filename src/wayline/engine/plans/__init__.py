"""Plans: writing, checking and running their steps, and the saved plans that stand in for a planner."""
