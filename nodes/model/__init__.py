"""The one path of a model call, and the parsers of what comes back."""
