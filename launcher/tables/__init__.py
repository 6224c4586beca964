"""Tables as people save them: their cells, and the numbers and dates in those."""

from . import numerals, stamps
from .sheet import MOST_CELLS, Line, Sheet, read_sheet

__all__ = ["MOST_CELLS", "Line", "Sheet", "numerals", "read_sheet", "stamps"]
