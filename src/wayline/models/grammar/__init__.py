"""The dialect of a small model on llama.cpp, which writes programs and ReAct turns under a grammar.

A grammar can say what a prompt cannot: that only real tools and fields are used, that a name comes from the task, and
that a write waits for its condition.
"""
