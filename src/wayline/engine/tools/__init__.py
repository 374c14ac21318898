"""What a tool is: its definition, its schemas, and the search among many."""
