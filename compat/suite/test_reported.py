"""Uses of stock transformers that public reports show to break, and that a plain decoder never reaches."""

import pytest
import torch
import transformers

from ..testing.models import FLASH, generate, tiny_model
from ..testing.oracle import HALF_TOLERANCE, assert_close, uncached_logits
from ..testing.weights import PAD, seeded, token_ids
from .needs import need_family


def check_draft(ids, window):
    model, draft = (tiny_model("mistral", device=ids.device, window=window) for _ in range(2))
    draft.lm_head.weight[::3] = 0  # It never proposes these tokens, so both caches must roll back.
    vars(draft.generation_config).update(
        num_assistant_tokens=4, num_assistant_tokens_schedule="constant", assistant_confidence_threshold=0.0
    )
    passes, prompt = [], ids[:1, :10]
    model.register_forward_hook(lambda *_: passes.append(None))
    output, _ = generate(model, prompt, 12, assistant_model=draft, eos_token_id=PAD, suppress_tokens=[PAD])
    assert 3 < len(passes) < 12, "the draft must be both accepted and rejected"
    right = uncached_logits(model, output.sequences)[0, 9:-1, PAD + 1 :]
    assert_close(output.sequences[0, 10:], right.argmax(-1) + PAD + 1, "tokens")
    assert_close(torch.cat(output.scores)[:12, PAD + 1 :], right[:12])


@pytest.mark.feature("assisted")
def test_a_draft_model_within_the_window(ids):
    check_draft(ids, window=40)


@pytest.mark.feature("assisted-sliding")
def test_a_draft_model_beyond_the_window(ids):
    check_draft(ids, window=6)


def with_weights(model, device):
    for name, weight in model.eval().requires_grad_(False).named_parameters():
        if weight.ndim > 1:
            weight.copy_(seeded(name, *weight.shape) / weight.shape[-1] ** 0.5)
    return model.to(device)


_SIZES = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
_HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}


@pytest.mark.feature("encoder-decoder-window")
def test_a_source_longer_than_the_decoders_window(device):
    need_family("t5gemma")
    half = {**_SIZES, **_HEADS, "head_dim": 8, "query_pre_attn_scalar": 8, "sliding_window": 8}
    halves = {name: transformers.T5GemmaModuleConfig(**half) for name in ("encoder", "decoder")}
    config = transformers.T5GemmaConfig(**halves, vocab_size=64)
    model = with_weights(transformers.T5GemmaForConditionalGeneration(config), device)
    source = token_ids(2, 20, device=device)
    output, _ = generate(model, source, 4, eos_token_id=None, suppress_tokens=[PAD])
    right = model(source, decoder_input_ids=output.sequences[:, :-1], use_cache=False).logits
    assert_close(torch.stack(output.scores, 1)[..., PAD + 1 :], right[..., PAD + 1 :])


@pytest.mark.feature("flash-3d-positions")
@pytest.mark.launches_flash
def test_three_axes_of_positions_under_flash_attention(ids, flash_calls):
    need_family("qwen3_5_text")
    linear = {f"linear_{name}": 8 for name in ("key_head_dim", "value_head_dim")}
    linear |= {f"linear_num_{name}_heads": 2 for name in ("key", "value")}

    def built(attention):
        torch.manual_seed(0)
        kinds = ["linear_attention", "full_attention"]
        config = transformers.Qwen3_5TextConfig(**_SIZES, **_HEADS, **linear, head_dim=32, layer_types=kinds)
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
        return with_weights(model, ids.device)

    right, model = uncached_logits(built("eager"), ids[:1]), built(FLASH).half()
    flash_calls.clear()
    assert_close(uncached_logits(model, ids[:1]).float(), right, tolerance=HALF_TOLERANCE)
    assert flash_calls, "the FlashAttention-2 kernel was never called"
