"""CPU tensors that say they are on cuda:0, and follow CUDA's rules."""

import re
import threading

import torch
from torch import Tensor
from torch._C import DisableTorchFunction, TensorBase, _functorch
from torch.overrides import TorchFunctionMode

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
ASSERT = "CUDA error: device-side assert triggered"

# These read no values, so they work on any mix of devices, and after an assert.
_METADATA = {
    *("__get__", "__set__", "__len__", "__hash__", "_parse_to", "device", "size", "dim", "numel", "stride"),
    *("is_floating_point", "is_contiguous", "is_same_size", "result_type", "data_ptr", "element_size"),
    *("untyped_storage", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "reshape_as"),
}
_MOVES = {"to", "cuda", "cpu", "type_as"}
# CUDA checks their indices inside the kernel.
_INDEXING = re.compile(r"gather|embedding|take\w*|scatter\w*|index_\w+")
_BAD_INDEX = re.compile(r"out of (DATA )?bounds|index out of range")

_ruined = threading.Event()


def raise_if_ruined():
    if _ruined.is_set():
        raise RuntimeError(ASSERT)


def _storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    with DisableTorchFunction():
        return TensorBase.untyped_storage(tensor) if torch._C._has_storage(tensor) else None


def is_on_cuda(tensor):
    return getattr(_storage(tensor), "is_emulated", False)


def marked(tensor):
    if (storage := _storage(tensor)) is not None:
        storage.is_emulated = True
    return tensor


def _device(tensor):
    with DisableTorchFunction():
        # A new object each time, as torch gives.
        return torch.device("cuda", 0) if is_on_cuda(tensor) else TensorBase.device.__get__(tensor)


def _tensors(value):
    if isinstance(value, Tensor):
        return [value]
    return [tensor for item in value for tensor in _tensors(item)] if isinstance(value, list | tuple) else []


def _move(name, tensor, args, kwargs):
    is_copy, dtype, memory_format = kwargs.pop("copy", False), None, None
    if name in ("cuda", "cpu"):
        device = torch.device(name)
    elif args and isinstance(args[0], Tensor):
        device, dtype = _device(args[0]), args[0].dtype
    else:
        device, dtype, _, memory_format = torch._C._nn._parse_to(*args, **kwargs)
    device = device or _device(tensor)
    if CUDA.type in (device.type, _device(tensor).type):
        raise_if_ruined()
    is_copy = is_copy or (device.type == "cuda") != is_on_cuda(tensor)
    real = CPU if device.type == "cuda" else device
    moved = tensor.to(real, dtype, copy=is_copy, memory_format=memory_format or torch.preserve_format)
    return marked(moved) if device.type == "cuda" else moved


def _create(function, args, kwargs):
    wants_cuda = isinstance(kwargs["device"], int) or torch.device(kwargs["device"]).type == "cuda"
    if wants_cuda:
        raise_if_ruined()
    made = function(*args, **{**kwargs, "device": CPU} if wants_cuda else kwargs)
    if not isinstance(made, Tensor):
        return made
    if any(_storage(made) is _storage(given) and is_on_cuda(given) != wants_cuda for given in _tensors(args)):
        made = made.clone()  # As `as_tensor` copies between devices.
    return marked(made) if wants_cuda else made


def _check_subscript(tensor, index, value=None):
    """Return whether a kernel reads the indices. A CUDA tensor takes indices from the CPU too."""
    indices = [found for found in _tensors(index) if found.ndim]
    if not is_on_cuda(tensor) and any(map(is_on_cuda, indices)):
        raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
    parts = index if isinstance(index, tuple) else (index,)
    uses_kernel = bool(indices) or any(isinstance(part, list) for part in parts)
    if uses_kernel and isinstance(value, Tensor) and value.ndim and is_on_cuda(value) != is_on_cuda(tensor):
        raise RuntimeError("Expected all tensors to be on the same device, but found cuda:0 and cpu (index_put)")
    return uses_kernel and is_on_cuda(tensor)


def _compute(function, name, args, kwargs, inputs):
    raise_if_ruined()
    if name in ("numpy", "__array__"):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")
    if name in ("__getitem__", "__setitem__"):
        checks_in_kernel, gives_cuda = _check_subscript(*args), is_on_cuda(args[0])
    else:
        checks_in_kernel, gives_cuda = _INDEXING.fullmatch(name), True
        if name != "copy_" and any(tensor.ndim and _device(tensor) == CPU for tensor in inputs):
            raise RuntimeError(f"Expected all tensors to be on the same device, but found cuda:0 and cpu ({name})")
    if name == "histc" and not args[0].is_floating_point():  # Only CUDA counts integers.
        return marked(function(args[0].float(), *args[1:], **kwargs).to(args[0].dtype))
    try:
        output = function(*args, **kwargs)
    except (IndexError, RuntimeError) as error:
        if checks_in_kernel and _BAD_INDEX.search(str(error)):
            _ruined.set()
            raise RuntimeError(ASSERT) from None
        raise
    for tensor in _tensors(output) if gives_cuda else ():
        if not any(tensor is given for given in inputs):
            marked(tensor)
    return output


class _Rules(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        # torch switches a mode off while it runs, and a read of a quantized layer does more work in its own handler.
        copy = next((kind for kind in types if kind.__name__ == "LayerCopy"), None)
        if copy and torch._C._is_torch_function_enabled():
            with _Rules():
                return copy.__torch_function__(function, types, args, kwargs)
        if name in _METADATA:
            return function(*args, **kwargs)
        if name in _MOVES:
            return _move(name, args[0], args[1:], kwargs)
        if kwargs.get("device") is not None:
            return _create(function, args, kwargs)
        inputs = _tensors([args, list(kwargs.values())])
        if any(map(is_on_cuda, inputs)):
            return _compute(function, name, args, kwargs, inputs)
        return function(*args, **kwargs)


def _keep_the_mark_in_copies():
    reduce, deep_copy = Tensor.__reduce_ex__, Tensor.__deepcopy__

    def reduced(tensor, protocol):
        if type(tensor) is not Tensor or not is_on_cuda(tensor):
            return reduce(tensor, protocol)
        with DisableTorchFunction():
            return Tensor.cuda, (tensor.detach().clone(),)

    def deep_copied(tensor, memo):
        with DisableTorchFunction():
            if type(tensor) is Tensor and is_on_cuda(tensor):
                return marked(tensor.detach().clone())
        return deep_copy(tensor, memo)

    Tensor.__reduce_ex__, Tensor.__deepcopy__ = reduced, deep_copied


def _enter_in_new_threads():
    start = threading.Thread._bootstrap_inner

    def under_the_rules(thread):
        with _Rules():
            start(thread)

    threading.Thread._bootstrap_inner = under_the_rules


def install():
    Tensor.device = property(_device)
    Tensor.is_cuda = property(is_on_cuda)
    Tensor.is_cpu = property(lambda tensor: _device(tensor) == CPU)
    _keep_the_mark_in_copies()
    _enter_in_new_threads()
    _Rules().__enter__()
