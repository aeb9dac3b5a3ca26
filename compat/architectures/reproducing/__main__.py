"""Gives the script for each task of the runner's orders."""

from typing import Any

from ..__main__ import main


def _script(name: str, orders: dict[str, Any], device: str) -> dict[str, Any]:
    from .writing import script_for

    return {"script": script_for(orders["models"][name])}


if __name__ == "__main__":
    main(_script)
