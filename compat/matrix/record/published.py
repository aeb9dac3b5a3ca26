"""The listed releases together with those that the index has gained since the list was made."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from packaging.specifiers import SpecifierSet
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from ..errors import InputError, SetupError
from ..releases import Catalog, Release, Span, UnlistedReleaseError, exact_version, minor_of
from ..system.indexes import read_index_settings
from .config import Matrix, bundled_matrix, bundled_path


@dataclass(frozen=True)
class Published:
    listed: Catalog
    current: Catalog  # With the newer minors and patches. Gaps in the list were left on purpose, and stay.
    everything: Catalog  # Older and left-out releases too.
    unseen: tuple[Version, ...] = ()  # Where the index gave no answer: the next releases that it may have.

    def unseen_in(self, specifier: str) -> list[Version]:
        return list(SpecifierSet(specifier).filter(self.unseen))

    def catalog_for(self, requests: Sequence[str]) -> Catalog:
        """A version that the list has keeps its meaning there."""
        if is_listed(self.listed, requests):
            return self.listed
        try:
            self.current.select(requests)
        except InputError:
            return self.everything
        return self.current


def check_spelling(requests: Sequence[str]) -> None:
    """A mistyped version should not wait for the index."""
    try:
        for text in requests:
            Span.parse(text)
    except ValueError as error:
        raise InputError(str(error)) from error


def is_listed(catalog: Catalog, requests: Sequence[str]) -> bool:
    """Tell whether the requests mean the same whatever else has been released."""
    try:
        catalog.select(requests)
    except InputError:
        return False
    return bool(requests) and all(text.strip().lower() == "main" or _has_a_top(text) for text in requests)


def _has_a_top(text: str) -> bool:
    return isinstance(Span.parse(text).last, Version | tuple)


def select(matrix: Matrix, requests: Sequence[str], *, all_patches: bool = False) -> list[Release]:
    """Like the catalog's `select`, but the index is asked about a release that is newer than the list."""
    try:
        return matrix.catalog.select(requests, all_patches=all_patches)
    except UnlistedReleaseError:
        return find_published(matrix, lambda _: None).current.select(requests, all_patches=all_patches)


def one_release(matrix: Matrix, text: str, role: str) -> Release:
    if len(found := select(matrix, [text])) != 1:
        raise InputError(f"{role} takes one release, and {text!r} names {len(found)}")
    return found[0]


def known_releases(matrix: Matrix) -> Catalog:
    """Give those that are known without an index: the file's own, and those that kvcompat ships."""
    shipped = matrix.catalog if matrix.path.resolve() == bundled_path().resolve() else bundled_matrix().catalog
    return matrix.catalog.joined(shipped.versions, shipped.yanked)


def yanked_by_version() -> dict[Version, bool]:
    """List the index's final releases, and say of each whether it is yanked."""
    from ..system.index_pages import list_files  # HTTP and TLS take long to import.

    is_yanked: dict[Version, bool] = {}
    for name, yanked in list_files("transformers"):
        with suppress(ValueError):
            version = exact_version(
                str((parse_wheel_filename if name.endswith(".whl") else parse_sdist_filename)(name)[1])
            )
            if not version.is_prerelease:
                is_yanked[version] = yanked and is_yanked.get(version, True)
    if not is_yanked:
        raise SetupError("the package index lists no release of transformers")
    return is_yanked


def find_published(matrix: Matrix, notify: Callable[[str], None]) -> Published:
    listed, known, unseen = matrix.catalog, known_releases(matrix), []
    try:
        on_index = yanked_by_version()
        # A mirror may hide a yank, or lack a release that others can install.
        everything = known.joined(on_index, (version for version, is_yanked in on_index.items() if is_yanked))
    except SetupError as error:
        notify(f"New releases are not checked: {error}\n{_describe_age(matrix)}")
        everything = known
        newest = everything.versions[-1]
        unseen = [f"{newest.major}.{newest.minor + 1}.0", f"{newest.major + 1}.0.0"]
        if not read_index_settings().is_offline:  # A person who works offline has chosen to do without new patches.
            unseen += [f"{last.major}.{last.minor}.{last.micro + 1}" for last in everything.last_patches]
    current = [version for version in everything.versions if version in listed.versions or _is_newer(version, listed)]
    return Published(listed, Catalog(tuple(current), everything.yanked), everything, tuple(map(Version, unseen)))


def _is_newer(version: Version, listed: Catalog) -> bool:
    of_its_major = [known for known in listed.versions if known.major == version.major]
    return version > listed.minors.get(minor_of(version), of_its_major or listed.versions)[-1]


def _describe_age(matrix: Matrix) -> str:
    start = f"The list of releases in {matrix.path} ends at {matrix.catalog.versions[-1]}"
    if matrix.listed_on is None:
        return f"{start}, and does not say how old it is."
    return f"{start}, and is {(date.today() - matrix.listed_on).days} days old ({matrix.listed_on})."
