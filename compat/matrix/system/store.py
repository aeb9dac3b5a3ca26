"""The cache folder: things that are built once, under a lock, and stamped last."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, ReadWriteLock, Timeout

from ..errors import SetupError
from ..logins import redact
from .files import digest, write_atomically

_LOCK_POLL_SECONDS = 0.2
_WITH_A_URL = re.compile(r'(?m)^(?:Requires-Dist:|.*"url":).*')


class Store:
    def __init__(self, cache_dir: Path, check_cancelled: Callable[[], None] = lambda: None) -> None:
        # A folder of its own, so that `clean` is safe whatever the cache folder is set to.
        # Its number must rise whenever the same inputs start to build something different.
        self.root = cache_dir / "store-v1"
        self._check_cancelled = check_cancelled

    def folder(self, *parts: str) -> Path:
        path = self.root.joinpath(*parts)
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise self._unusable(error) from error
        return path

    def new_folder(self, *parts: str, prefix: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=prefix, dir=self.folder(*parts)))

    def _unusable(self, error: OSError) -> SetupError:
        return SetupError(f"cannot use the cache folder {self.root.parent}: {error.strerror}")

    @contextmanager
    def _whole_store_lock(self) -> Iterator[ReadWriteLock]:
        self.folder()
        if not os.access(self.root.parent, os.W_OK):
            raise SetupError(f"cannot use the cache folder {self.root.parent}: it is read-only")
        lock = ReadWriteLock(self.root.with_suffix(".lock"), is_singleton=False)
        try:
            yield lock
        finally:
            lock.close()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep `clean` away. Any number of runs may hold this."""
        with self._whole_store_lock() as lock, lock.read_lock():
            yield

    def clean(self) -> bool:
        """Delete everything, and tell whether there was anything."""
        if not self.root.exists():
            return False
        try:
            with self._whole_store_lock() as lock, lock.write_lock(timeout=1):
                # Stamps go first, so that an interruption leaves nothing that looks finished.
                for stamp in self.root.glob("*/*/stamp.json"):
                    stamp.unlink()
                shutil.rmtree(self.root)
        except Timeout:
            raise SetupError(f"another kvcompat is using {self.root.parent}; clean it when that ends") from None
        return True

    @contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        lock = FileLock(self.folder("locks") / f"{name}.lock")
        while not lock.is_locked:
            self._check_cancelled()
            try:
                lock.acquire(timeout=_LOCK_POLL_SECONDS)
            except Timeout:
                continue
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def editing(self, path: Path) -> Iterator[None]:
        """Lock a file of the user's against other runs, without putting a lock file beside it."""
        with self._locked(f"file-{digest(path.resolve())}"), ExitStack() as stack:
            # Runs with other cache folders meet at the file's own folder, where the system can lock one.
            with suppress(ImportError, OSError):
                import fcntl

                folder = os.open(path.resolve().parent, os.O_RDONLY)
                stack.callback(os.close, folder)
                fcntl.flock(folder, fcntl.LOCK_EX)
            yield

    def built(self, kind: str, name: str, build: Callable[[Path], None]) -> Path:
        """Return the finished, unchanged folder called `name`, building it if there is none."""
        with self._locked(f"{kind}-{name}"):
            home = self.folder(kind, name)
            if folder := _stamped_folder(home):
                return folder
            shutil.rmtree(home, ignore_errors=True)
            # Always a new path: the installer of a killed run may still be writing to the old one.
            folder = self.new_folder(kind, name, prefix="")
            try:
                build(folder)
                _redact_metadata(folder)
            except BaseException:
                shutil.rmtree(home, ignore_errors=True)
                raise
            stamp = {"folder": folder.name, "fingerprint": _fingerprint(folder)}
            write_atomically(home / "stamp.json", json.dumps(stamp).encode())
            return folder


def _redact_metadata(folder: Path) -> None:
    """An installed package remembers the URLs that it and its requirements came from."""
    for site in (folder, folder / "site-packages", *folder.glob("lib/*/site-packages")):
        for path in (*site.glob("*.dist-info/direct_url.json"), *site.glob("*.dist-info/METADATA")):
            text = path.read_text(encoding="utf-8", errors="surrogateescape")
            clean = _WITH_A_URL.sub(lambda line: redact(line[0]), text)
            # A borrowed torch is linked in, and is not ours to change.
            if clean != text and not path.parent.is_symlink():
                write_atomically(path, clean.encode(errors="surrogateescape"))


def is_intact(folder: Path) -> bool:
    """Tell whether a folder from `Store.built` is still as it was built."""
    return _stamped_folder(folder.parent) == folder


def _stamped_folder(home: Path) -> Path | None:
    try:
        stamp = json.loads((home / "stamp.json").read_bytes())
        folder: Path = home / stamp["folder"]
        return folder if _fingerprint(folder) == stamp["fingerprint"] else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _fingerprint(folder: Path) -> str:
    """Digest the names, sizes and times of all files but bytecode, which running code adds."""
    files, pending = [], [str(folder)]
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    status = entry.stat(follow_symlinks=False)
                    files.append((entry.path, status.st_size, status.st_mtime_ns))
                elif entry.name != "__pycache__":
                    pending.append(entry.path)
    return digest(sorted(files))
