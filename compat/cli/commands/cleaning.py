"""The `clean` command."""

from ...matrix.system.settings import read_settings
from ...matrix.system.store import Store
from ..render.terminal import say
from .options import CacheDir


def clean(cache_dir: CacheDir = None) -> None:
    store = Store(read_settings(cache_dir=cache_dir).cache_dir)
    say(f"Removed {store.root}" if store.clean() else f"Nothing to remove in {store.root.parent}")
