"""Replay decoder layers with position_ids only, as calibration scripts do."""

import torch

from ._model import tiny


@torch.no_grad()
def main():
    body, ids = tiny().model, torch.arange(3, 9)[None]
    hidden, mask = body.embed_tokens(ids), torch.full((6, 6), -1e9).triu(1)[None, None]
    for layer in body.layers:
        hidden = layer(hidden, attention_mask=mask, position_ids=torch.arange(6)[None])[0]
    torch.testing.assert_close(body.norm(hidden), body(ids).last_hidden_state, atol=1e-4, rtol=1e-4)
