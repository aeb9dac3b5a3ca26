"""The text of the scripts. They share no code with the checks, so that they confirm them."""

MODEL = """\
import copy
import inspect
import os
from math import inf

import torch
from torch.nn.functional import pad
from transformers import {config} as Config, {model} as Model

SETTINGS = {settings}
LONG = torch.tensor({ids})
SHORT = LONG[:, :{short}]
torch.set_grad_enabled(False)


def build(**options):
    model = Model._from_config(Config(**copy.deepcopy(SETTINGS)), **options).eval()
    torch.manual_seed(0)
    for name, weight in model.named_parameters():  # Large enough for attention to matter.
        mean = -1 if name.endswith(("A_log", "dt_bias")) else weight.ndim < 2 and name.endswith(("weight", "gamma"))
        weight.normal_(mean, max(weight.shape[1:]) ** -0.5 if weight.ndim > 1 else 0.1)
    for name, bias in model.named_buffers():
        if name.endswith("_bias") and bias.ndim == 1 and bias.is_floating_point():
            bias.normal_(0, 0.1)
    return model


def inputs(ids):
    given = {{"{keyword}": ids, "attention_mask": (ids != 0).long()}}{inputs}
    return given


def logits(model, ids):
    return model(**inputs(ids), use_cache=False).logits


def padded_logits(model, rows):
    if model.config.is_encoder_decoder:  # Its source is padded.
        given = inputs(SHORT[:rows])
        given |= {{name: pad(given[name], (0, 3)) for name in given.keys() & {{"input_ids", "attention_mask"}}}}
        return model(**given, use_cache=False).logits.flatten(0, 1)
    batch = torch.stack([pad(SHORT[0], (3, 0)), pad(SHORT[1], (0, 3))])[:rows]
    return logits(model, batch)[batch != 0]


def check(found, right, limit=1e-3):
    error = (found - right).abs().max() / right.std()
    assert error < limit, f"the logits are off by {{error:.2g}} standard deviations"


"""

CHANGE = """\
is_first = not os.path.exists(folder := __file__ + ".checkpoint")
if is_first:
    build().save_pretrained(folder)
model = Model.from_pretrained(folder, attn_implementation="eager")
found = [logits(model, SHORT), padded_logits(model, 2), logits(model, LONG)]
if is_first:
    torch.save(found, folder + "/logits.pt")
for new, old in zip(found, torch.load(folder + "/logits.pt")):
    check(new, old, 1e-4)
"""

_NOT_CAUSAL = """\
model = build()
check(logits(model, SHORT[:, :-9]), logits(model, SHORT)[:, :-9])  # Later tokens must not matter.
"""

_NOT_LOADED = """\
model = build(attn_implementation="eager")
model.save_pretrained(folder := __file__ + ".checkpoint")
torch.use_deterministic_algorithms(True)  # Memory that loading leaves unset then holds NaN.
check(logits(Model.from_pretrained(folder, attn_implementation="eager"), SHORT), logits(model, SHORT))
"""

# For a bug that every check reports, by the words in its reason.
BY_REASON = {"not causal": _NOT_CAUSAL, "from_pretrained raises": _NOT_LOADED, "does not restore": _NOT_LOADED}

_GENERATE = """\
model, steps = build(), []
note = lambda ids, scores: steps.append((ids, scores.clone())) or scores.index_fill(1, unwanted, -inf)
unwanted = torch.tensor([token for token in range(128) if not 3 <= token < 100])
model.generate(**inputs({prompt}), max_new_tokens=4, do_sample=False, num_beams=1, use_cache=True, eos_token_id=None,
               forced_bos_token_id=None, forced_eos_token_id=None, pad_token_id=0, logits_processor=[note]{options})
for ids, scores in steps:
    check(scores[0], logits(build(), ids[:1, ids[0] != 0])[0, -1])
"""

_LOOP = """\
model, cache, start = build(), None, 0
for stop in {stops}:
    given = inputs(SHORT[:, :stop]) if cache is None else dict(input_ids=SHORT[:, start:stop])
    if start and "cache_position" in inspect.signature(model.forward).parameters:
        given["cache_position"] = torch.arange(start, stop)
    output = model(**given, past_key_values=cache, use_cache=True)
    check(output.logits, logits(model, SHORT)[:, start:stop])
    cache, start = output.past_key_values, stop
"""

_PADDED = "check(padded_logits(build(), {rows}), logits(build(), SHORT[:{rows}]).flatten(0, 1))\n"

_AROUND = """\
model = build()
before = logits(model, SHORT)
{call}
check(logits(model, SHORT), before)
"""

_AROUND_GENERATE = """\
options = dict(max_new_tokens=2, do_sample=False, output_scores=True, return_dict_in_generate=True)
scores = lambda ids: torch.stack(model.generate(**inputs(ids), **options).scores)
before, _, after = scores(SHORT[:, :-12]), scores(LONG[:, :-2]), scores(SHORT[:, :-12])
check(after, before)
"""

_GENERATE_BATCH = """\
import transformers

config = transformers.GenerationConfig(max_new_tokens=1, do_sample=False, eos_token_id=-1, pad_token_id=0)
sizes, options = dict(num_blocks=16, block_size=16, max_batch_tokens=32), {}
if hasattr(transformers, "ContinuousBatchingConfig"):
    options["continuous_batching_config"] = transformers.ContinuousBatchingConfig(**sizes)
else:
    vars(config).update(sizes)
model.generate_batch(SHORT[:1, -6:].tolist(), generation_config=config, progress_bar=False, **options)"""

_WINDOW = """\
SETTINGS.get("text_config", SETTINGS)["sliding_window"] = 8
model = build()
config = getattr(model.config, "text_config", None) or model.config
layers = next(part for name, part in model.named_modules() if name.endswith(("layers", ".h")) and "vis" not in name)
skip, reaches = lambda _, args, output: (args[0], *output[1:]) if isinstance(output, tuple) else args[0], []
for only in layers:  # How far back does each layer see, when the others are skipped?
    hooks = [layer.register_forward_hook(skip) for layer in layers if layer is not only]
    ids = SHORT[:1].repeat(17, 1)
    for distance in range(1, 17):
        ids[distance, -1 - distance] = 3 + (ids[distance, -1 - distance] == 3)
    last = logits(model, ids)[:, -1]
    reaches.append(max([far for far in range(17) if (last[far] - last[0]).abs().max() > 1e-5], default=0))
    [hook.remove() for hook in hooks]
is_limited, kinds = [reach < 12 for reach in reaches], getattr(config, "layer_types", None)
message = f"with a window of 8, the layers see {reaches} tokens back"
if getattr(config, "use_sliding_window", None) is False:
    assert not any(is_limited), f"{message}, though it is switched off"
elif kinds:
    assert all(6 <= reach < 12 for reach, kind in zip(reaches, kinds) if kind == "sliding_attention"), message
    assert all(reach >= 12 for reach, kind in zip(reaches, kinds) if kind == "full_attention"), message
else:
    assert any(is_limited) and not (all(is_limited) and getattr(config, "max_window_layers", 0) == 1), message
"""

STEPS = {
    "decode": _LOOP.format(stops="range(SHORT.shape[1] - 12, SHORT.shape[1] - 8)"),
    "continuation": _LOOP.format(stops="[SHORT.shape[1] - left for left in (12, 7, 4, 3)]"),
    "greedy": _GENERATE.format(prompt="SHORT[:, :-12]", options=""),
    "static": _GENERATE.format(prompt="SHORT[:, :-12]", options=', cache_implementation="static"'),
    "padding": _GENERATE.format(prompt="torch.stack([pad(SHORT[0], (3, -3)), SHORT[1]])[:, :-7]", options=""),
    "long-context": _GENERATE.format(prompt="LONG[:, :40]", options=""),
    "default-attention": """\
default, eager = build(), build(attn_implementation="eager")
check(logits(default, SHORT), logits(eager, SHORT))
check(padded_logits(default, 2), padded_logits(eager, 2))
""",
    "batch": "check(logits(build(), SHORT)[1:], logits(build(), SHORT[1:]))\n",
    "padded-batch": _PADDED.format(rows=2),
    "padded-row": _PADDED.format(rows=1),
    "window": _WINDOW,
    "after-longer-call": _AROUND.format(call="logits(model, LONG)") + _AROUND_GENERATE,
    "after-generate-batch": _AROUND.format(call=_GENERATE_BATCH),
}
