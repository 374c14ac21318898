"""What nodes are made of. It knows no node and no graph. Each package imports only from those before it:

`run`, `tools`, `calls`, `model`, `programs`, `plans`.
"""
