"""Turn programs that differ only in their values into one function with inputs. Nothing here runs a program."""

from wayline.state.generalizing.holes import shape_of
from wayline.state.generalizing.merging import Example, generalized

__all__ = ["Example", "generalized", "shape_of"]
