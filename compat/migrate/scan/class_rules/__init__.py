"""Rules for a file that defines a whole model. Each is named for its change, and judges one class."""

from ..scope import Scope
from ..stock import is_model
from . import (
    built_on_meta,
    flash_flag,
    initialised_again,
    layer_type_names,
    post_init,
    rope_default,
    skipped_constructor,
    tied_by_default,
    tied_keys,
    unsaved_buffers,
)

_OF_ANY_CLASS = (rope_default, tied_by_default)
_BESIDE_A_MODEL = (
    built_on_meta,
    flash_flag,
    initialised_again,
    layer_type_names,
    post_init,
    skipped_constructor,
    tied_keys,
    unsaved_buffers,
)


def check_classes(scope: Scope) -> None:
    """Call this once the top level of the file has been walked."""
    classes, reach = scope.file.classes, scope.reach
    rules = _OF_ANY_CLASS + (_BESIDE_A_MODEL if any(is_model(found.value) for found in classes) else ())
    for found in classes:
        scope.reach, scope.owner, scope.places, scope.statement = found.reach, found.value, (found.value.place,), None
        for rule in rules:
            rule.check(scope, found)
    scope.reach, scope.owner, scope.places = reach, None, ()
