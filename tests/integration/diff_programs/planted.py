"""Each test passes on every release. All but `test_nothing` compute something else on 5.x, by a change planted here."""

import contextlib
import multiprocessing
import threading

import pytest
import torch
import transformers
from small import GREEDY, IS_NEW, SIZES, small, tokens


@pytest.fixture
def model():
    torch.manual_seed(0)
    return small()


def damp(module, args, output):
    if IS_NEW:
        output *= 0.9


def test_a_layer(model):
    model.model.layers[1].mlp.register_forward_hook(damp)
    model(tokens())


def test_nothing(model):
    model.generate(tokens(), **GREEDY)


def test_one_logit():
    def nudge(module, args, output):
        output[:, -1, 7] += 0.005 * IS_NEW

    model = small(vocab_size=50_000)
    model.lm_head.register_forward_hook(nudge)
    model(tokens())


def test_an_early_position(model):
    model.lm_head.register_forward_hook(lambda module, args, output: damp(module, args, output[:, 2]))
    model(tokens())


def test_only_a_gradient(model):
    model.model.norm.weight.register_hook(lambda gradient: gradient * (1.1 if IS_NEW else 1))
    model(tokens(), labels=tokens()).loss.backward()


def test_only_the_loss(model):
    model.forward(tokens(), labels=tokens(seed=int(IS_NEW)))


def test_only_the_last_token(model):
    model.generate(tokens(), forced_eos_token_id=5 + IS_NEW, **GREEDY)


def test_assisted_decoding(model):
    model.generate(
        tokens(), prompt_lookup_num_tokens=2, repetition_penalty=0.1 if IS_NEW else 9.0, **GREEDY | {"eos_token_id": 2}
    )


def test_other_tokens(model):
    model(tokens(seed=10 + IS_NEW))


def test_a_call_more(model):
    for _ in range(1 + IS_NEW):
        model(tokens(seed=20))


def test_a_call_fewer(model):
    for _ in range(2 - IS_NEW):
        model(tokens(seed=30))


def test_the_order_of_results(model):
    for scale in (1, 2) if IS_NEW else (2, 1):
        model.model.norm.weight.data.fill_(scale)
        model(tokens(seed=40))


def test_an_error_that_is_caught(model):
    with contextlib.suppress(ValueError, RuntimeError):
        model(tokens(seed=50), labels=tokens(length=8 - IS_NEW))


def test_a_head_of_ones_own(model):
    torch.nn.Linear(32, 2)(model.model(tokens()).last_hidden_state[:, -int(IS_NEW)])


@pytest.mark.parametrize(
    "worker", [threading.Thread, multiprocessing.get_context("fork").Process], ids=["thread", "process"]
)
def test_in_a_worker(model, worker):
    torch.set_num_threads(1)
    running = worker(target=test_a_layer, args=(model,))
    running.start()
    running.join()


def test_a_head_that_gets_another_shape(model):
    states = model.model(tokens()).last_hidden_state
    torch.nn.Linear(32, 2)(states[0] if IS_NEW else states[:, -1])


def test_a_later_member_of_a_tuple(model):
    def as_tuple(module, args, output):
        return (output.logits, tuple(3 * states for states in output.hidden_states)) if IS_NEW else output

    model.register_forward_hook(as_tuple)
    model(tokens(), output_hidden_states=True)


def test_a_constant_of_ones_own():
    class Gated(transformers.LlamaForCausalLM):
        def __init__(self, config):
            super().__init__(config)
            self.gate = torch.nn.Parameter(torch.full([32], 1.0 + IS_NEW))
            self.lm_head.register_forward_pre_hook(lambda module, args: args[0] * self.gate)

    Gated(transformers.LlamaConfig(**SIZES))(tokens())


def test_a_backbone_that_is_loaded(model, tmp_path):
    class Around(transformers.PreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.backbone = type(model).from_pretrained(tmp_path)
            if IS_NEW:
                self.backbone.lm_head.reset_parameters()

    model.save_pretrained(tmp_path)
    Around(transformers.PretrainedConfig()).backbone(tokens())


def test_the_padded_row_of_a_sound():
    sizes = {"conv_dim": [8], "conv_stride": [20], "conv_kernel": [20], "num_conv_pos_embedding_groups": 2}
    model, mask = small("Wav2Vec2", "ForCTC", **sizes), torch.ones(2, 400, dtype=torch.long)
    mask[1, 200:] = 0
    model.lm_head.register_forward_hook(lambda module, args, output: damp(module, args, output[1]))
    model(torch.rand(2, 400), attention_mask=mask)
