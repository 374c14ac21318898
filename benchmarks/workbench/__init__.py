"""WorkBench (olly-styles/WorkBench at 42f1b6d, MIT): office tasks, scored by the state that they leave."""
