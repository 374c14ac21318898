"""Plans: where one comes from, how it is checked, and how its steps run."""
