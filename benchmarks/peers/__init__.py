"""Wayline beside its peers. What a peer's environment imports from here needs only the standard library."""
