"""The dialect of a small model on llama.cpp, which writes calls as lines, under a grammar.

Calls take half the tokens of JSON, and a grammar can say what a JSON schema cannot: that a step refers only to earlier
ones, and that a name comes from the task.
"""
