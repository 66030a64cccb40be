"""Prototype-Aware Multimodal Alignment (Xie, Zheng and Zheng): a photo and a phrase to a box.

Figure 1 is `ground`, in `grid_model.py` and in `candidate_model.py`. This file has what they share.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers import initialization as init
from transformers.utils import ModelOutput

from .attention import photo_of_each, required
from .configuration_paml import PamlConfig
from .pipeline_dispatch import register_pipelines

# Each phrase has its own copy of a photo's tokens, so outside training they go in chunks.
CPU_CHUNK, GPU_CHUNK = 32, 256


@dataclass
class PamlOutput(ModelOutput):
    """One row a phrase. Boxes are cxcywh, as fractions of the model's square input.

    loss: the mean over the phrases, when `labels` are given.
    pred_boxes: (phrases, 4), the last stage's box.
    scores: (phrases,), the chance that the box is right.
    stage_boxes: (phrases, stages, 4).
    similarity: (phrases, cells), Eq. 2's map.
    neighbours, neighbour_weights: (phrases, cells, k), the prototypes that each cell inherits.
    photo_index, photo_sizes: the inputs of those names, for post-processing.
    hidden_states: f_v, f_disv and f_q, each (phrases, cells, hidden).
    attentions: each decoder stage's attention over the photo, (phrases, heads, 1, cells).
    candidate_boxes, candidate_scores: (phrases, candidates, 4) and (phrases, candidates), from a
        model that can give every instance. Its candidates take the place of the cells above.
    candidate_tokens: (phrases, candidates), the patch of the photo that each candidate comes from.
    kind_embeddings: (phrases, heads, 2, width). Phrase a is a kind of phrase b, or the same, if
        `e[a, h, 0] @ e[b, h, 1] > 0` for any head. Such phrases do not compete for an object.
    is_plain: (phrases,), 1 where a phrase only names a thing, and 0 where it chooses among things.

    It also has the attribute `input_ids`, from which Grounding DINO's call takes the labels.
    """

    loss: Tensor | None = None
    pred_boxes: Tensor | None = None
    scores: Tensor | None = None
    stage_boxes: Tensor | None = None
    similarity: Tensor | None = None
    neighbours: Tensor | None = None
    neighbour_weights: Tensor | None = None
    photo_index: Tensor | None = None
    photo_sizes: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None
    candidate_boxes: Tensor | None = None
    candidate_scores: Tensor | None = None
    candidate_tokens: Tensor | None = None
    kind_embeddings: Tensor | None = None
    is_plain: Tensor | None = None


class PamlModel(PreTrainedModel):
    """Arguments in, a subclass's network, an output out."""

    config_class = PamlConfig
    base_model_prefix = "paml"
    main_input_name = "input_ids"
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = False
    # How the names of weights begin: those that come pretrained, never train, or fuse the two.
    backbone_keys = ("encoder.vision_backbone.", "encoder.text_backbone.")
    frozen_keys = ()
    fusion_keys = ("encoder.fusion_layers.",)
    _supports_sdpa = True

    def ground(
        self,
        photos: Any,
        phrase_features: Tensor,
        attention_mask: Tensor | None,
        photo_index: Tensor,
        labels: Tensor | None = None,
    ) -> PamlOutput:
        """Figure 1, from the backbones' outputs on."""
        raise NotImplementedError

    def encode_photos(
        self,
        pixel_values: Tensor | None = None,
        pixel_mask: Tensor | None = None,
        photo_sizes: Tensor | None = None,
        photo_features: Tensor | None = None,
        grid_size: int | None = None,
    ) -> Any:
        """Do all that depends on the photos alone. `forward` takes it as `encoded_photos`."""
        if photo_features is None:
            photo_features = self.encoder.embed_photos(required(pixel_values, "pixel_values"))
        photos = self.encoder.encode_photos(photo_features, pixel_mask, grid_size)
        return photos._replace(sizes=photo_sizes)

    def forward(
        self,
        input_ids: Tensor | None = None,
        pixel_values: Tensor | None = None,
        attention_mask: Tensor | None = None,
        pixel_mask: Tensor | None = None,
        photo_index: Tensor | None = None,
        photo_sizes: Tensor | None = None,
        labels: Tensor | None = None,
        photo_features: Tensor | None = None,
        phrase_features: Tensor | None = None,
        encoded_photos: Any = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        grid_size: int | None = None,
        **unused: Any,
    ) -> PamlOutput:
        """Ground each phrase in the photo that `photo_index` names.

        The processor makes the arguments up to `labels`, which are boxes like `pred_boxes`, and
        all zeros for an absent object. Where a phrase has several, they are (phrases, targets, 4).
        `encoded_photos` stands in for the pixels, their mask and their sizes.
        `photo_features` and `phrase_features` stand in for the outputs of frozen backbones.
        `grid_size` runs the model on a coarser grid than its own, as early training may.
        """
        if encoded_photos is not None and (pixel_values is not None or grid_size is not None):
            name = "grid_size" if pixel_values is None else "pixel_values"
            raise ValueError(f"pass {name} or encoded_photos, not both")
        photos = encoded_photos or self.encode_photos(
            pixel_values, pixel_mask, photo_sizes, photo_features, grid_size
        )
        phrases = required(input_ids if phrase_features is None else phrase_features, "input_ids")
        index = photo_of_each(phrases, photos.image.shape[0], photo_index)
        is_wanted = {
            name: getattr(self.config, f"output_{name}") if asked is None else asked
            for name, asked in [
                ("attentions", output_attentions),
                ("hidden_states", output_hidden_states),
            ]
        }

        def ground_chunk(rows: slice) -> dict[str, Any]:
            mask, targets = (None if t is None else t[rows] for t in (attention_mask, labels))
            features = phrases[rows]
            if phrase_features is None:
                features = self.encoder.embed_phrases(features, mask)
            found = self.ground(photos, features, mask, index[rows], targets)
            return {name: value for name, value in found.items() if is_wanted.get(name, True)}

        size = max(CPU_CHUNK if phrases.is_cpu else GPU_CHUNK, photos.image.shape[0])
        if self.training or phrases.shape[0] <= size:
            found = ground_chunk(slice(None))
        else:
            chunks = [ground_chunk(slice(n, n + size)) for n in range(0, phrases.shape[0], size)]
            found = {name: _join(name, chunks) for name in chunks[0]}
        output = PamlOutput(**found, photo_index=photo_index, photo_sizes=photos.sizes)
        if not torch.compiler.is_compiling():  # not a field, so that tuples keep their length
            output.input_ids = input_ids
        return output.to_tuple() if return_dict is False else output

    def get_input_embeddings(self) -> nn.Module:
        return self.encoder.text_backbone.get_input_embeddings()

    @torch.no_grad()
    def _init_weights(self, module: Any) -> None:
        """Section 4.2: Xavier, unless a part says how its own weights start."""
        if hasattr(module, "init_own_weights"):
            module.init_own_weights()
        elif isinstance(module, nn.Linear | nn.Conv2d):
            init.xavier_uniform_(module.weight)
            if module.bias is not None:
                init.zeros_(module.bias)
        elif isinstance(module, nn.LayerNorm):
            init.ones_(module.weight)
            init.zeros_(module.bias)


def _join(name: str, chunks: list[dict[str, Any]]) -> Any:
    values = [chunk[name] for chunk in chunks]
    if name == "loss":
        counts = values[0].new_tensor([chunk["scores"].shape[0] for chunk in chunks])
        return (torch.stack(values) * counts).sum() / counts.sum()
    if isinstance(values[0], tuple):
        return tuple(torch.cat(each) for each in zip(*values, strict=True))
    return torch.cat(values)


PamlModel.register_for_auto_class("AutoModel")
register_pipelines(PamlConfig.model_type, PamlConfig.pipelines)
