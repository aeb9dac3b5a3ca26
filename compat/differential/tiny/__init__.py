"""`--tiny`: runs a program that was written for a large model and a GPU on a small model and a CPU."""

from ..importing import when_imported
from ..session import Session
from . import configs, devices, files
from .checkpoints import install as install_on_models
from .configs import shrink_in_place

__all__ = ["install", "install_on_models", "shrink_in_place"]


def install(session: Session) -> None:
    devices.install()
    files.install(session)
    when_imported("transformers.configuration_utils", lambda module: configs.install(session, module.PretrainedConfig))
