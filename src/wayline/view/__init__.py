"""Pictures of graphs, plans and runs. They are made here, and load nothing from anywhere."""

from wayline.view.live import live
from wayline.view.picture import Picture, draw

__all__ = ["Picture", "draw", "live"]
