"""The ALBEF-style encoder (section 3.1): a vision backbone, a text backbone and fusion layers."""

import inspect
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import TransformerLayer, per_phrase
from .boxes import grid_side
from .configuration_paml import GridConfig
from .layers import new_backbone
from .positions import sine_positions


class GridPhotos(NamedTuple):
    """All that the model takes from photos, whatever the phrases."""

    image: Tensor  # f_v, (photos, cells, hidden)
    kv_cache: list[tuple[Tensor, ...]]  # for each fusion layer, the keys and values that it reads
    mask: Tensor | None  # (photos, cells)
    sizes: Tensor | None = None  # the processor's `photo_sizes`


class Encoding(NamedTuple):
    """The aligned features. A mask is true on real tokens, and None when all are real."""

    photo_image: Tensor  # f_v, (photos, cells, hidden)
    text: Tensor  # f_l, (phrases, words, hidden)
    image_mask: Tensor | None  # (phrases, cells)
    text_mask: Tensor | None  # (phrases, words)
    photo_index: Tensor  # (phrases,)
    words: Tensor  # the text backbone's own output
    image: Tensor  # f_v for each phrase, (phrases, cells, hidden)


class GridEncoder(nn.Module):
    def __init__(self, config: GridConfig) -> None:
        super().__init__()
        self.grid_size = config.grid_size
        self.use_absolute_positions = config.use_absolute_positions
        self.early_layer = config.early_vision_layer
        vision, text, size = config.vision_config, config.text_config, config.hidden_size
        self.vision_backbone = new_backbone(vision)
        self.text_backbone = new_backbone(text)
        image_size = getattr(vision, "hidden_size", None) or vision.hidden_sizes[-1]
        if self.early_layer:
            if self.early_layer >= getattr(vision, "num_hidden_layers", 0):
                raise ValueError("early_vision_layer must lie before a vision transformer's last")
            image_size *= 2
        arguments = inspect.signature(self.vision_backbone.forward).parameters
        resizes = "interpolate_pos_encoding" in arguments
        self.vision_options = {"interpolate_pos_encoding": True} if resizes else {}

        self.fusion_input: nn.Module = nn.Identity()
        if config.fusion_size != text.hidden_size:
            self.fusion_input = nn.Linear(text.hidden_size, config.fusion_size)
        self.fusion_layers = nn.ModuleList(
            TransformerLayer(
                config.fusion_size,
                config.num_fusion_heads,
                config.fusion_intermediate_size,
                config.fusion_dropout,
                image_size if config.use_fusion else None,
            )
            for _ in range(config.num_fusion_layers)
        )
        self.text_projection = nn.Linear(config.fusion_size, size)
        self.text_shortcut = None
        if config.use_text_shortcut:
            self.text_shortcut = nn.Linear(text.hidden_size, size, bias=False)
        self.image_projection = nn.Linear(image_size, size)
        self.adapter_layers = nn.ModuleList(
            TransformerLayer(size, config.num_attention_heads, 4 * size, config.attention_dropout)
            for _ in range(config.num_adapter_layers)
        )

    @property
    def photo_readers(self) -> tuple[Any, ...]:
        """The parts that `embed_photos` runs."""
        return (self.vision_backbone,)

    @property
    def phrase_readers(self) -> tuple[Any, ...]:
        """The parts that `embed_phrases` runs."""
        return (self.text_backbone,)

    def embed_photos(self, pixel_values: Tensor) -> Tensor:
        """Run the vision backbone. The result is its own grid: (photos, width, rows, columns)."""
        # Not the backbone's `dtype`, which fails on `DataParallel`'s replicas.
        layers = (m for m in self.vision_backbone.modules() if isinstance(m, nn.Conv2d | nn.Linear))
        pixel_values = pixel_values.to(next(layers).weight.dtype)
        output = self.vision_backbone(
            pixel_values, output_hidden_states=bool(self.early_layer), **self.vision_options
        )
        features = output.last_hidden_state
        if features.ndim == 4:  # a convolutional backbone
            return features
        if self.early_layer:  # it still has the colours and edges that the last layer plays down
            early = output.hidden_states[self.early_layer]
            features = torch.cat([features, F.layer_norm(early, early.shape[-1:])], -1)
        side = grid_side(features.shape[1])  # class and register tokens come first
        return features[:, -side * side :].mT.unflatten(-1, (side, side))

    def embed_phrases(self, input_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
        """Run the text backbone: (phrases, words, width)."""
        return self.text_backbone(input_ids, attention_mask=attention_mask).last_hidden_state

    def encode_photos(
        self, photo_features: Tensor, pixel_mask: Tensor | None, grid_size: int | None = None
    ) -> GridPhotos:
        """The half that runs once a photo. `grid_size` asks for a coarser grid than its own."""
        side = self.grid_size if grid_size is None else grid_size
        if not 1 <= side <= self.grid_size:
            raise ValueError(f"grid_size is from 1 to the model's own {self.grid_size}, not {side}")
        if photo_features.shape[-2:] != (side, side):
            photo_features = F.interpolate(photo_features, (side, side), mode="bilinear")
        image = photo_features.flatten(2).mT.contiguous()
        mask = None if pixel_mask is None else cell_mask(pixel_mask, side)
        readers: list[Any] = [layer.cross_attention for layer in self.fusion_layers]
        kv_cache = [() if reader is None else reader.keys_and_values(image) for reader in readers]

        image = self.image_projection(image)
        if self.use_absolute_positions:
            image = F.layer_norm(image, image.shape[-1:])  # or it grows, and drowns the positions
            image = image + sine_positions(side, image.shape[-1], image.device).to(image.dtype)
        for layer in self.adapter_layers:
            image = layer(image, mask)
        return GridPhotos(image, kv_cache, mask)

    def forward(
        self,
        photos: GridPhotos,
        phrase_features: Tensor,
        attention_mask: Tensor | None,
        photo_index: Tensor,
    ) -> Encoding:
        """The half that runs once a phrase."""
        text_mask = None if attention_mask is None else attention_mask.bool()
        text = self.fusion_input(phrase_features)
        for layer, keys_and_values in zip(self.fusion_layers, photos.kv_cache, strict=True):
            text = layer(text, text_mask, *keys_and_values, photos.mask, photo_index)
        text = self.text_projection(text)
        if self.text_shortcut is not None:  # new fusion layers soon wash out the rarer words
            text = text + self.text_shortcut(phrase_features)
        image_mask = None if photos.mask is None else per_phrase(photos.mask, photo_index)
        image = per_phrase(photos.image, photo_index)
        return Encoding(
            photos.image, text, image_mask, text_mask, photo_index, phrase_features, image
        )


def cell_mask(pixel_mask: Tensor, grid_size: int) -> Tensor:
    """Which grid cells hold any of the photo, shape (photos, cells)."""

    def spans(size: int) -> Tensor:  # adaptive pooling does this, but ONNX has none
        lines = torch.arange(grid_size, device=pixel_mask.device)[:, None] * size
        pixels = torch.arange(size, device=pixel_mask.device) * grid_size
        return ((pixels < lines + size) & (pixels + grid_size > lines)).float()

    height, width = pixel_mask.shape[-2:]
    return (spans(height) @ pixel_mask.float() @ spans(width).T).flatten(1) > 0
