"""Computes the same on every release, in each of the ways that `diff` has to follow."""

import multiprocessing
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import transformers
from small import GREEDY, SIZES, small, tokens

REMOTE_CODE = """
import torch
from transformers import PretrainedConfig, PreTrainedModel

class Config(PretrainedConfig):
    model_type = "bag"

class Bag(PreTrainedModel):
    config_class = Config

    def __init__(self, config):
        super().__init__(config)
        self.embed, self.head = torch.nn.Embedding(100, 24), torch.nn.Linear(24, 3)
        self.post_init()

    def forward(self, ids):
        return self.head(self.embed(ids).mean(1))
"""


def decode():
    model, draft, mask = small(), small(), torch.ones(2, 8, dtype=torch.long)
    mask[0, :3] = 0
    model.generate(tokens(2), attention_mask=mask, **GREEDY | {"do_sample": True})
    model.generate(tokens(2), attention_mask=mask, num_beams=3, **GREEDY)
    model.generate(tokens(), assistant_model=draft, **GREEDY | {"eos_token_id": 2})
    model.forward(tokens(2), mask, output_hidden_states=True)


def train():
    model, head = small("Mixtral", num_local_experts=3, num_key_value_heads=2).train(), torch.nn.Linear(100, 1)
    optimizer = torch.optim.AdamW([*model.parameters(), *head.parameters()], lr=1e-3)
    for step in range(20):
        head(model(tokens(2, seed=step)).logits).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def in_half_precision():
    model = small().to(torch.bfloat16)
    logits = model(inputs_embeds=torch.randn(1, 4, 32, dtype=torch.bfloat16)).logits
    torch.nn.Linear(100, 2, dtype=torch.bfloat16)(logits)


def see():
    config = transformers.ViTConfig(**SIZES, image_size=16, patch_size=4)
    transformers.ViTForImageClassification(config).eval()(torch.rand(2, 3, 16, 16))


def with_remote_code():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "bag.py").write_text(REMOTE_CODE)
        auto_map = '{"AutoConfig": "bag.Config", "AutoModel": "bag.Bag"}'
        Path(folder, "config.json").write_text(f'{{"model_type": "bag", "auto_map": {auto_map}}}')
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=True)
        transformers.AutoModel.from_config(config, trust_remote_code=True)(tokens())


def work(seed):
    torch.manual_seed(seed)
    return small().generate(tokens(seed=seed), **GREEDY).tolist()


def side_by_side():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(work, range(4), 1)
    model = small()
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda seed: model.generate(tokens(seed=seed), **GREEDY), range(6)))
    subprocess.run([sys.executable, __file__, "see"], check=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or ("side_by_side", "decode", "train", "with_remote_code", "in_half_precision"):
        globals()[name]()
