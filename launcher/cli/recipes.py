from ..console import table
from ..lookup import installed, summary


def recipes() -> None:
    """List the installed recipes."""
    print(table({name: summary(point) for name, point in installed().items()}))
