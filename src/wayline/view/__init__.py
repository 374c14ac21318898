"""Pictures of graphs, plans and runs. They are made here, and load nothing from anywhere."""

from wayline.view.picture import Picture, draw, live

__all__ = ["Picture", "draw", "live"]
