"""ALBEF's weights as the encoder of a new model of the paper's size."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import BertTokenizer, PreTrainedModel

from modeling_paml.configuration_paml import GridConfig
from modeling_paml.grid_model import GridModel

from ...core.backbones import BERT_LAYER
from ...core.downloads import quiet_transformers
from ...core.errors import PamlError
from ...core.files import atomic_folder
from ...core.models import save_model
from ...core.outputs import claim
from ...processing.image_processing_paml import ALBEF_MEAN, ALBEF_STD, PamlImageProcessor
from ...processing.processing_paml import PamlProcessor
from ..presets import PRESETS
from .checkpoint import Checkpoint, Shapes

PAPER = PRESETS["paper"]
LAYERS = 12  # of the ViT, and of BERT
HEADS = 12
PATCH = 16
FIRST_FUSION_LAYER = 6
WORD_POSITIONS = 512

# Where each part lies in ALBEF. The ViT's names on the left are those of transformers' files on
# disk, which every version reads; its names in memory change.
VIT_LAYER = {
    "layernorm_before": "norm1",
    "attention.output.dense": "attn.proj",
    "layernorm_after": "norm2",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
}
FUSION_LAYER = BERT_LAYER | {
    "cross_attention.query": "crossattention.self.query",
    "cross_attention.key": "crossattention.self.key",
    "cross_attention.value": "crossattention.self.value",
    "cross_attention.output": "crossattention.output.dense",
    "cross_norm": "crossattention.output.LayerNorm",
}


@dataclass(frozen=True)
class Conversion:
    """What became of a file's tensors. `dropped` lists their names by the pattern that matched."""

    used: int
    dropped: dict[str, list[str]]
    positions_before: int
    positions_after: int


def convert_albef(file: Path, folder: Path) -> Conversion:
    """Write a model whose encoder is the checkpoint's, and whose other parts are untrained."""
    with claim([folder], [file]), atomic_folder(folder) as partial:
        checkpoint = Checkpoint(file)
        positions, width = _position_table_size(checkpoint)
        tokenizer = _bert_tokenizer()
        needed = {**_vit_shapes(width, positions), **_bert_shapes(width, len(tokenizer))}
        dropped = checkpoint.account(needed)

        tensors = {name: checkpoint.tensors[name].float() for name in needed}
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # the same file gives the same folder
            model = GridModel(_config(width, len(tokenizer), origin=f"ALBEF ({file.name})"))
        _fill(model.encoder.vision_backbone, _vit_weights(tensors))
        _fill(model.encoder.text_backbone, _bert_weights(tensors))
        _fill_fusion_layers(model.encoder.fusion_layers, tensors)

        photos = PamlImageProcessor(PAPER.image_size, PAPER.do_pad, ALBEF_MEAN, ALBEF_STD)
        save_model(model, PamlProcessor(photos, tokenizer), partial)
    return Conversion(len(needed), dropped, positions, 1 + (PAPER.image_size // PATCH) ** 2)


def _position_table_size(checkpoint: Checkpoint) -> tuple[int, int]:
    match shape := list(checkpoint.tensors["visual_encoder.pos_embed"].shape):
        case [1, rows, width] if rows > 1 and width and not width % HEADS:
            if math.isqrt(rows - 1) ** 2 == rows - 1:
                return rows, width
    raise PamlError(
        f"{checkpoint.path}: visual_encoder.pos_embed is {shape}, where ALBEF has a class token "
        "and a square grid, such as [1, 257, 768]"
    )


def _bert_tokenizer() -> BertTokenizer:
    try:
        path = hf_hub_download(PAPER.text_backbone, "vocab.txt", revision=PAPER.text_revision)
    except Exception as error:  # the HTTP client's errors share no base class
        cause = str(error).partition("\n")[0]
        raise PamlError(f"{PAPER.text_backbone}: vocab.txt did not download ({cause})") from None
    tokens = Path(path).read_text("utf-8").removesuffix("\n").split("\n")
    vocabulary = {token: index for index, token in enumerate(tokens)}
    return BertTokenizer(vocab=vocabulary, model_max_length=WORD_POSITIONS)


def _config(width: int, vocabulary_size: int, origin: str) -> GridConfig:
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_attention_heads": HEADS}
    vit = {"num_hidden_layers": LAYERS, "image_size": PAPER.image_size, "layer_norm_eps": 1e-6}
    bert = {"num_hidden_layers": FIRST_FUSION_LAYER, "vocab_size": vocabulary_size}
    return GridConfig(
        vision_config={"model_type": "vit", **sizes, **vit},
        text_config={"model_type": "bert", **sizes, **bert},
        vision_backbone=origin,
        text_backbone=origin,
        fusion_size=width,
        fusion_intermediate_size=4 * width,
        num_fusion_heads=HEADS,
        num_fusion_layers=LAYERS - FIRST_FUSION_LAYER,
        **PAPER.config,
    )


def _vit_shapes(width: int, positions: int) -> Shapes:
    block = {
        "norm1": (width,),
        "attn.qkv": (3 * width, width),
        "attn.proj": (width, width),
        "norm2": (width,),
        "mlp.fc1": (4 * width, width),
        "mlp.fc2": (width, 4 * width),
    }
    parts = {f"blocks.{i}.{part}": shape for i in range(LAYERS) for part, shape in block.items()}
    parts |= {"patch_embed.proj": (width, 3, PATCH, PATCH), "norm": (width,)}
    shapes = {"cls_token": (1, 1, width), "pos_embed": (1, positions, width)}
    return {f"visual_encoder.{name}": shape for name, shape in [*shapes.items(), *_biased(parts)]}


def _bert_shapes(width: int, vocabulary_size: int) -> Shapes:
    shapes: dict[str, tuple[int, ...]] = {
        "embeddings.word_embeddings.weight": (vocabulary_size, width),
        "embeddings.position_embeddings.weight": (WORD_POSITIONS, width),
        "embeddings.token_type_embeddings.weight": (2, width),
        **dict(_biased({"embeddings.LayerNorm": (width,)})),
    }
    oblong = {"intermediate.dense": (4 * width, width), "output.dense": (width, 4 * width)}
    for index in range(LAYERS):
        fuses = index >= FIRST_FUSION_LAYER
        for part in (FUSION_LAYER if fuses else BERT_LAYER).values():
            size = (width,) if part.endswith("LayerNorm") else oblong.get(part, (width, width))
            for name, shape in _biased({part: size}):
                if not (fuses and name.endswith("key.bias")):
                    shapes[f"encoder.layer.{index}.{name}"] = shape
    return {f"text_encoder.{name}": shape for name, shape in shapes.items()}


def _biased(parts: Shapes) -> Iterator[tuple[str, tuple[int, ...]]]:
    for part, shape in parts.items():
        yield f"{part}.weight", shape
        yield f"{part}.bias", shape[:1]


def _vit_weights(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    vit = _under("visual_encoder.", tensors)
    weights = {
        "embeddings.cls_token": vit["cls_token"],
        "embeddings.position_embeddings": _resized(vit["pos_embed"], PAPER.image_size // PATCH),
    }
    for kind in ("weight", "bias"):
        weights[f"embeddings.patch_embeddings.projection.{kind}"] = vit[f"patch_embed.proj.{kind}"]
        weights[f"layernorm.{kind}"] = vit[f"norm.{kind}"]
        for index in range(LAYERS):
            layer, block = f"encoder.layer.{index}", _under(f"blocks.{index}.", vit)
            for ours, theirs in VIT_LAYER.items():
                weights[f"{layer}.{ours}.{kind}"] = block[f"{theirs}.{kind}"]
            thirds = block[f"attn.qkv.{kind}"].chunk(3)
            for role, third in zip(("query", "key", "value"), thirds, strict=True):
                weights[f"{layer}.attention.attention.{role}.{kind}"] = third
    return weights


def _resized(table: Tensor, side: int) -> Tensor:
    """Resize the position table's grid in two dimensions. The class token's row stays."""
    class_row, grid = table[:, :1], table[:, 1:].mT
    grid = grid.unflatten(-1, (math.isqrt(grid.shape[-1]), -1))
    grid = F.interpolate(grid, (side, side), mode="bicubic", align_corners=False)
    return torch.cat([class_row, grid.flatten(2).mT], dim=1)


def _bert_weights(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    lower = ("embeddings.", *(f"encoder.layer.{index}." for index in range(FIRST_FUSION_LAYER)))
    bert = _under("text_encoder.", tensors)
    return {name: tensor for name, tensor in bert.items() if name.startswith(lower)}


def _fill(backbone: PreTrainedModel, weights: dict[str, Tensor]) -> None:
    """Go through `from_pretrained`, which translates names on disk to names in memory."""
    with quiet_transformers():
        loaded, report = type(backbone).from_pretrained(
            None,
            config=backbone.config,
            state_dict=weights,
            add_pooling_layer=False,
            output_loading_info=True,
        )
    if any(report.values()):
        raise RuntimeError(f"transformers did not take ALBEF's tensors whole: {report}")
    backbone.load_state_dict(loaded.state_dict())


def _fill_fusion_layers(layers: nn.ModuleList, tensors: Mapping[str, Tensor]) -> None:
    for index, layer in enumerate(layers, FIRST_FUSION_LAYER):
        for ours, theirs in FUSION_LAYER.items():
            weights = _under(f"text_encoder.encoder.layer.{index}.{theirs}.", tensors)
            layer.get_submodule(ours).load_state_dict(weights)


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
