"""What a model is given beside its tokens: a source for its encoder, or an image."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..differential.sizes import TRAINED_LENGTH, WINDOW
from .catalog import ModelKind
from .outcomes import AbsentError
from .shrinking import PAD, START, TEXT_TOKENS

ROWS, PADDING = 2, 3
LENGTH = 18  # Of the text, after any image.
LONG_LENGTH = TRAINED_LENGTH + 6  # Of the long sequence, with any image.

_IMAGE_TOKENS = (4, 16, 1, 5, 17)  # One for each patch, or for four, with or without a class token.
_TOKEN_KINDS = ("mm_token_type_ids", "token_type_ids")


@dataclass(frozen=True)
class Prompt:
    """Two rows of tokens. Every other tensor has the rows on its first axis too."""

    ids: Tensor
    source: dict[str, Tensor] = field(default_factory=dict)  # For the encoder, in every pass.
    image: dict[str, Tensor] = field(default_factory=dict)  # Only in the first pass.
    image_token: int | None = None
    token_kinds: str | None = None  # The input that marks the image's tokens.

    @property
    def lead(self) -> int:
        """Count the tokens before the text."""
        return int(self.ids.shape[1]) - LENGTH

    @property
    def long_ids(self) -> Tensor:
        text = self.ids[:, self.lead + 1 :]
        return torch.cat([self.ids, text.flip(0, 1), text.flip(0)], 1)[:, :LONG_LENGTH]

    def rows(self, rows: list[int]) -> "Prompt":
        def chosen(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
            return {name: value.unflatten(0, (len(self.ids), -1))[rows].flatten(0, 1) for name, value in inputs.items()}

        return replace(self, ids=self.ids[rows], source=chosen(self.source), image=chosen(self.image))

    def with_padded_source(self) -> "Prompt":
        if "input_ids" not in self.source:
            raise AbsentError("its source is not text")
        return replace(self, source={name: pad(value, (0, PADDING), value=PAD) for name, value in self.source.items()})

    def beside(self, ids: Tensor) -> dict[str, Tensor]:
        """Return the other inputs of a pass over these tokens."""
        if self.image_token is None or not (is_image := ids == self.image_token).any():
            return dict(self.source)
        return {**self.image, **({self.token_kinds: is_image.long()} if self.token_kinds else {})}


def possible_prompts(model: Any, kind: ModelKind, seed: int) -> Iterator[Prompt]:
    """Nothing says how many tokens an image takes, or in which shape it comes, so there may be several to try."""
    generator = torch.Generator().manual_seed(seed)

    def text(length: int) -> Tensor:
        stop = min(TEXT_TOKENS.stop, getattr(model.config, "vocab_size", None) or TEXT_TOKENS.stop)
        return torch.randint(TEXT_TOKENS.start, stop, (ROWS, length), generator=generator).to(model.device)

    def noise(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(model.device)

    ids, config = text(LENGTH), model.config
    if kind == "causal" or (kind == "encoder-decoder" and not config.is_encoder_decoder):
        yield Prompt(ids)
    elif config.is_encoder_decoder:
        ids[:, 0] = START
        for source in _sources(model, text(2 * WINDOW), noise):
            yield Prompt(ids, source)
    else:
        yield from _with_images(model, ids, noise)


def _sources(model: Any, text: Tensor, noise: Any) -> Iterator[dict[str, Tensor]]:
    config, name = model.config, model.main_input_name
    if name == "input_ids":
        yield {name: text, "attention_mask": torch.ones_like(text)}
    elif name == "input_values":
        yield {name: noise(ROWS, 4000)}
    elif name == "pixel_values":
        size = getattr(getattr(config, "encoder", config), "image_size", 16)
        yield {name: noise(ROWS, 3, size, size)}
    elif hasattr(config, "num_mel_bins"):
        yield {name: noise(ROWS, config.num_mel_bins, 2 * config.max_source_positions)}
    else:
        yield {name: noise(ROWS, 64, getattr(config, "input_feat_per_channel", 80))}


def token_kinds_of(model: Any) -> str | None:
    return next((name for name in _TOKEN_KINDS if name in inspect.signature(model.forward).parameters), None)


def _with_images(model: Any, ids: Tensor, noise: Any) -> Iterator[Prompt]:
    config, names = model.config, inspect.signature(model.forward).parameters
    token = config.image_token_id if hasattr(config, "image_token_id") else config.image_token_index
    kinds = token_kinds_of(model)
    opening, closing = (
        next((getattr(config, name) for name in pair if getattr(config, name, None)), TEXT_TOKENS.start)
        for pair in (("vision_start_token_id", "image_start_token_id"), ("vision_end_token_id", "image_end_token_id"))
    )
    for image in _images(config.vision_config, names, noise):
        for count in _IMAGE_TOKENS:
            lead = ids.new_tensor([opening, *[token] * count, closing]).expand(ROWS, -1)
            yield Prompt(torch.cat([lead, ids], 1), image=image, image_token=token, token_kinds=kinds)


def _images(vision: Any, names: Any, noise: Any) -> Iterator[dict[str, Tensor]]:
    patch = vision.patch_size[0] if isinstance(vision.patch_size, (list, tuple)) else vision.patch_size
    side = 4 * patch
    if "image_grid_thw" in names:
        pixels = noise(ROWS * 16, 3 * getattr(vision, "temporal_patch_size", 1) * patch**2)
        yield {"pixel_values": pixels, "image_grid_thw": pixels.new_tensor([[1, 4, 4]] * ROWS).long()}
    elif "image_position_ids" in names:
        pixels, across = noise(ROWS, 36, 3 * patch**2), torch.arange(6)
        places = torch.cartesian_prod(across, across).flip(1).expand(ROWS, -1, -1).to(pixels.device)
        yield {"pixel_values": pixels, "image_position_ids": places}
    else:
        pixels = noise(ROWS, 3, side, side)
        yield {"pixel_values": pixels}
        yield {"pixel_values": pixels[:, None]}
        yield {"pixel_values": pixels, "image_sizes": pixels.new_tensor([[side, side]] * ROWS).long()}
