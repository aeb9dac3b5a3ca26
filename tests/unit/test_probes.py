"""The shims' looks at the stack and at bytecode, and the facts that they share with the tool. None needs torch."""

import ast
import dis
import functools
import importlib.util

from kvcompat.matrix.record.config import PACKAGE_FOLDER
from kvcompat.migrate.history.keywords import CACHE_KEYWORDS

SHIMS = PACKAGE_FOLDER / "shims"

spec = importlib.util.spec_from_file_location("probes", SHIMS / "_probes.py")
probes = importlib.util.module_from_spec(spec)
spec.loader.exec_module(probes)


def decorated(method):
    return functools.wraps(method)(lambda *args: method(*args))


class Model:
    @decorated
    def generate(self, inner):
        return inner()


def test_a_method_is_running_only_on_its_own_object():
    one, other = Model(), Model()
    seen = one.generate(lambda: [probes.is_running(model.generate, model) for model in (one, other)])
    assert (seen, probes.is_running(one.generate, one), probes.is_running(None, one)) == ([True, False], False, False)


def test_the_innermost_self_of_a_method_of_that_module():
    outer, inner = Model(), Model()
    seen = outer.generate(lambda: inner.generate(lambda: [probes.running_self(m, "generate") for m in (__name__, "x")]))
    assert (seen, probes.running_self(__name__, "generate")) == ([inner, None], None)


def test_the_name_of_the_caller():
    def asks():
        return probes.name_of_caller()

    assert asks() == "test_the_name_of_the_caller"


def test_a_starred_assignment():
    def fixed(values):
        first, second = values
        return [*first, second]

    def starred(values):
        first, *_ = values
        return first

    assert (probes.unpacks_any_number(fixed), probes.unpacks_any_number(starred)) == (False, True)


def test_the_shims_and_the_scan_know_the_same_keywords():
    nodes = ast.parse((SHIMS / "_find.py").read_text()).body
    (value,) = (node.value for node in nodes if isinstance(node, ast.Assign) and node.targets[0].id == "KEYWORDS")
    assert ast.literal_eval(value)[::-1] == CACHE_KEYWORDS


class Module:
    def _call_impl(self, *args, **kwargs):
        return self.forward(*args, **kwargs)

    def forward(self, inner, mask=None):
        mask = "changed"
        return inner._call_impl(None, mask=mask) if inner else probes.running_modules()


def test_running_modules_have_the_arguments_of_their_calls():
    outer, inner = Module(), Module()
    found = outer._call_impl(inner, "given")
    assert found == [(inner, {"inner": None, "mask": "changed"}), (outer, {"inner": inner, "mask": "given"})]


def test_the_size_that_a_caller_unpacks():
    def layer():
        return [probes.size_that_is_unpacked()] * 3

    for _ in range(100):  # Python changes the instructions of code that runs often.
        size, _, _ = (lambda: layer())()
        assert size == 3


def test_bytecode_is_read_alike_on_every_python():
    def function(config, other, **kwargs):
        "past_key_values"
        first, cache = other, kwargs
        return config.rope_scaling["type"], first, cache, ["use_cache", "cross", "decoder_"]

    assert [probes.has_constant(function, text) for text in ("past_key_values", "use_cache")] == [False, True]
    assert [probes.reads_variable(function, name) for name in ("kwargs", "args")] == [True, False]
    assert [probes.assigns(function, [name]) for name in ("cache", "other")] == [True, False]
    load = next(step for step in dis.get_instructions(function) if step.argval == "rope_scaling")
    assert probes.is_looked_into(function.__code__, load.offset)
