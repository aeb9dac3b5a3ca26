"""What torch says of its GPU, and what it does with streams and compiling."""

from types import SimpleNamespace

import torch
import torch._dynamo  # At import it would look for a real GPU.
from emulated_tensors import raise_if_ruined


class Stream:
    def __init__(self, *args, **kwargs):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def synchronize(self):
        raise_if_ruined()

    def wait_stream(self, other):
        pass


def compile_nothing(function=None, *, backend="inductor", **options):
    """Dynamo cannot trace the emulation. A compile that a test did not ask for would take minutes on a GPU."""
    if function is None:
        return lambda function: compile_nothing(function, backend=backend, **options)

    def compiled(*args, **kwargs):
        if backend != "eager" and torch._dynamo.eval_frame._stance.stance != "force_eager":
            raise RuntimeError(f"this would compile with {backend} on a GPU")
        return function(*args, **kwargs)

    return compiled


def install():
    properties = SimpleNamespace(name="emulated", major=9, minor=0, total_memory=2**33, multi_processor_count=1)
    properties.memory_clock_rate, properties.memory_bus_width = 2_619_000, 5120
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": properties.name,
        "get_device_capability": (properties.major, properties.minor),
        "get_device_properties": properties,
        "get_arch_list": ["sm_90"],
        "empty_cache": None,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
    torch.cuda.synchronize = lambda device=None: raise_if_ruined()
    torch.cuda.Stream = torch.Stream = torch.cuda.stream = Stream
    torch.cuda.default_stream = torch.cuda.current_stream = torch.accelerator.current_stream = Stream
    torch.version.cuda = "13.0"
    torch.compile = compile_nothing
