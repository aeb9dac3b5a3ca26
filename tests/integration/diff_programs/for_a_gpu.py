"""Written for a model of 8 billion parameters on a GPU. The folder `big` has its configuration, and no real weights."""

import tempfile

import torch
from transformers import AutoModelForCausalLM, GenerationConfig

assert torch.cuda.is_available()
options = {"torch_dtype": torch.float16, "attn_implementation": "flash_attention_2", "device_map": "auto"}
model = AutoModelForCausalLM.from_pretrained("big", **options)
ids, start, end = torch.arange(3, 23, device="cuda")[None], *(torch.cuda.Event(enable_timing=True) for _ in range(2))
start.record()
model.model.layers[31].mlp.register_forward_hook(lambda module, args, output: output * torch.ones(1).half().cuda())
with torch.autocast("cuda"):
    model.generate(ids.to("cuda:0"), max_new_tokens=3, do_sample=False, pad_token_id=0)
end.record()
torch.cuda.synchronize()
assert start.elapsed_time(end) > 0

model.lm_head.weight.data.zero_()
model.save_pretrained("big")
model.save_pretrained("new")
GenerationConfig(max_length=7).save_pretrained("big")
with open("model.pkl", "wb") as stream, tempfile.NamedTemporaryFile(dir="."):  # noqa: PTH123
    torch.save({}, stream)
torch.save(model.lm_head.state_dict(), "head.pt")
assert not AutoModelForCausalLM.from_pretrained("big", torch_dtype=torch.half).cuda()(ids).logits.any(), (
    "it reads what it has saved"
)
assert not torch.load("head.pt", map_location="cuda")["weight"].any()
