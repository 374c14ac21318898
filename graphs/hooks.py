"""Wire the hooks of middleware into a strategy's blueprint."""

from wayline.graphs.blueprint import Blueprint
from wayline.nodes.setup import Setup


def with_middleware(table: Blueprint, setup: Setup) -> Blueprint:
    return table
