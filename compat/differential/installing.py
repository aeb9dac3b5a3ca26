"""Installs each part of the recorder once what it wraps has been imported."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from . import calls, details, gradients, precision, weights
from .importing import when_imported
from .session import Session
from .trace import Orders


def install(orders: Orders) -> None:
    session = Session(orders)
    precision.install()
    gradients.install(session)
    details.install(session)
    tiny = import_module(".tiny", __package__) if orders.tiny else None
    if tiny:
        tiny.install(session)

    def on_models(modeling: Any) -> None:
        calls.install(session)
        precision.install_on_models(modeling.PreTrainedModel)
        if tiny:
            tiny.install_on_models(session, modeling.PreTrainedModel)
        weights.install(session, modeling.PreTrainedModel, tiny.shrink_in_place if tiny else None)

    def on_transformers(_: Any) -> None:
        if tiny or find_spec("flash_attn"):
            import_module(".flash", __package__).stand_in_for_flash_attn()
        if orders.legacy is not None:
            import_module("..legacy", __package__).enable(orders.legacy or None)

    when_imported("transformers.generation.utils", lambda utils: calls.wrap_generate(session, utils.GenerationMixin))
    when_imported("transformers.modeling_utils", on_models)
    when_imported("transformers", on_transformers)
