"""torchvision and torchaudio are compiled against one build of torch, such as +cpu, and do not load beside another."""

from importlib import metadata
from pathlib import Path

from packaging.version import Version

from .installer import Installer
from .shared_torch import SharedTorch

_COMPANIONS = ("torchvision", "torchaudio")


def missing_builds(site_packages: Path, torch: SharedTorch) -> dict[str, str]:
    """Give the version that suits the shared torch, for each companion that is installed in another build."""
    build = Version(torch.versions["torch"]).local
    installed = {
        name: Version(package.version)
        for name in _COMPANIONS
        for package in metadata.distributions(name=name, path=[str(site_packages)])
    }
    return {name: f"{found.public}+{build}" for name, found in installed.items() if build and found.local != build}


def fetch_builds(installer: Installer, python: Path, site_packages: Path, torch: SharedTorch) -> None:
    """Ask the user's indexes, and then PyTorch's. If neither has the build, the command may still do without."""
    for name, version in missing_builds(site_packages, torch).items():
        arguments: list[str | Path] = ["pip", "install", "--python", python, "--no-deps", f"{name}=={version}"]
        if installer.attempt(*arguments, "--index-strategy=unsafe-first-match").returncode:
            installer.attempt(*arguments, f"--torch-backend={Version(version).local}")
