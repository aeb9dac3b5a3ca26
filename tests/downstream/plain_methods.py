"""The libraries' methods written out again, over a decoder that shares no code with them or with transformers."""

import torch

from kvcompat.testing.reference import reference_forward
from kvcompat.testing.weights import HEAD_DIM, HEADS, KV_HEADS, LAYERS


def reference_logits(family, ids, prompt, visible):
    """`visible(layer, head, queries, keys)` lists the tokens that the last query sees, once the prompt is over."""
    total = ids.shape[1]
    hidden = [torch.zeros(1, HEADS, total, total, dtype=torch.bool) for _ in range(LAYERS)]
    # A layer's choice depends on what the layers before it chose.
    for layer in range(LAYERS):
        trace = reference_forward(family, ids, hidden_keys=hidden)
        queries, keys = trace.queries[layer][0], trace.layers[layer][0][0].repeat_interleave(HEADS // KV_HEADS, 0)
        for token in range(prompt, total):
            for head in range(HEADS):
                hidden[layer][0, head, token] = True
                hidden[layer][0, head, token, visible(layer, head, queries[:, : token + 1], keys[:, : token + 1])] = (
                    False
                )
    logits = reference_forward(family, ids, hidden_keys=hidden).logits
    return logits, float((logits - reference_forward(family, ids).logits).abs().max())


def best(scores, count):
    return sorted(range(len(scores)), key=lambda token: -float(scores[token]))[:count]


def window_votes(queries, keys, prompt, window, pooling):
    """Sum the attention that the prompt's last queries give each earlier token, and its neighbours."""
    rows = range(prompt - window, prompt)
    votes = sum((keys[: row + 1] @ queries[row] / HEAD_DIM**0.5).softmax(0)[: prompt - window] for row in rows)
    return torch.stack(
        [votes[max(token - pooling // 2, 0) : token + pooling // 2 + 1].sum() for token in range(len(votes))]
    )


def text(ids):
    return " ".join(f"t{token}" for token in ids.flatten().tolist())


def recorded_logits(model):
    steps = []
    model.lm_head.register_forward_hook(lambda module, args, logits: steps.append(logits[0, -1].clone()))
    return steps
