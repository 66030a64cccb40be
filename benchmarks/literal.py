"""PAML as the paper runs it: one photo with one phrase, text padded to 40, and no shortcut.

It is the tests' reference and the speed benchmark's baseline. It takes a model's weights and
settings, and transformers' own backbones and tokenizer. It runs none of the product's code.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional as F


class Weights:
    """A state dict's tensors under one prefix. `weights / name` goes a level down."""

    def __init__(self, tensors: dict[str, Tensor], prefix: str = "") -> None:
        self.tensors, self.prefix = tensors, prefix

    def __truediv__(self, name: str) -> "Weights":
        return Weights(self.tensors, f"{self.prefix}{name}.")

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[self.prefix + name]

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.tensors

    def linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self[f"{name}.weight"], self.tensors.get(f"{self.prefix}{name}.bias"))

    def norm(self, name: str, x: Tensor, eps: float = 1e-5) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], self[f"{name}.weight"], self[f"{name}.bias"], eps)


class Pair(NamedTuple):
    """One photo and one phrase, encoded. `cells` and `words` are false on padding."""

    f_v: Tensor
    f_l: Tensor
    cells: Tensor
    words: Tensor


class Literal:
    """A model on a grid, with every module of the paper on and its own position encoding."""

    def __init__(self, model: Any, processor: Any) -> None:
        self.weights = Weights(model.state_dict(keep_vars=True))
        self.vision, self.text = model.encoder.vision_backbone, model.encoder.text_backbone
        self.config, self.tokenizer = model.config.to_dict(), processor.tokenizer
        self.settings = {**vars(processor), **vars(processor.image_processor)}

    @torch.inference_mode()
    def __call__(self, photo: str | Image.Image, phrases: list[str]) -> list[list[float]]:
        """Return each phrase's bounding box, in pixel xyxy."""
        upright = ImageOps.exif_transpose(Image.open(photo) if isinstance(photo, str) else photo)
        pixels, size = self.pixels(upright.convert("RGB"))
        boxes = torch.stack([self.stage_boxes(pixels, size, phrase)[-1] for phrase in phrases])
        shares = corners(boxes) * self.settings["image_size"] / torch.tensor(size * 2)
        return (shares.clamp(0, 1) * torch.tensor(upright.size * 2)).tolist()

    def pixels(self, photo: Image.Image) -> tuple[Tensor, tuple[int, int]]:
        """Section 4.2. Also return the width and height of the part that is not padding."""
        width = height = edge = self.settings["image_size"]
        if self.settings["do_pad"]:
            width, height = (max(1, round(n * edge / max(photo.size))) for n in photo.size)
        resized = photo.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
        mean, std = (torch.tensor(self.settings[name]) for name in ("image_mean", "image_std"))
        values = ((torch.from_numpy(np.array(resized)) / 255 - mean) / std).permute(2, 0, 1)
        return F.pad(values, (0, edge - width, 0, edge - height))[None], (width, height)

    def stage_boxes(self, pixels: Tensor, size: tuple[int, int], phrase: str) -> Tensor:
        """Figure 1. Return a cxcywh box for each stage."""
        w, config, heads = self.weights, self.config, self.config["num_attention_heads"]
        pair, read = self.encode(pixels, size, phrase)
        f_disv, phi = discriminate(w / "discriminative_encoder", heads, pair)
        f_q = inherit(w / "inheritance", config["num_neighbours"], f_disv)
        if not config["use_anchors"]:
            return decode(w / "decoder", heads, config["num_stages"], f_q, pair)
        dense = 10 * (phi - 0.3)
        if config["use_place_prior"]:
            dense = dense + place_prior(w / "place_prior", read[pair.words], config["grid_size"])
        if config["use_instance_picker"]:
            dense = pick_instance(w / "instance_picker", dense, f_disv, pair)
        return decode(w / "decoder", heads, config["num_stages"], f_q, pair, dense)

    def encode(self, pixels: Tensor, size: tuple[int, int], phrase: str) -> tuple[Pair, Tensor]:
        """Section 3.1. Also return the text backbone's own output."""
        w, config, side = self.weights / "encoder", self.config, self.config["grid_size"]
        image, (read, words) = self.see(pixels), self.read(phrase)
        starts = torch.arange(side) * self.settings["image_size"] // side  # each line's first pixel
        cells = ((starts < size[1])[:, None] & (starts < size[0])).flatten()

        text = w.linear("fusion_input", read) if "fusion_input.weight" in w else read
        for n in range(config["num_fusion_layers"]):
            layer = w / f"fusion_layers.{n}"
            text = bert_layer(layer, config["num_fusion_heads"], text, words, (image, cells))
        f_v, f_l = w.linear("image_projection", image), w.linear("text_projection", text)
        if config["use_text_shortcut"]:
            f_l = f_l + w.linear("text_shortcut", read)
        if config["use_absolute_positions"]:
            f_v = F.layer_norm(f_v, f_v.shape[1:]) + sines(side, f_v.shape[1])
        for n in range(config["num_adapter_layers"]):
            f_v = bert_layer(w / f"adapter_layers.{n}", config["num_attention_heads"], f_v, cells)
        return Pair(f_v, f_l, cells, words), read

    def see(self, pixels: Tensor) -> Tensor:
        """The vision transformer's patches, interpolated to the grid."""
        early, side = self.config["early_vision_layer"], self.config["grid_size"]
        options = (
            {} if self.vision.config.model_type == "dinov2" else {"interpolate_pos_encoding": True}
        )
        output = self.vision(pixels, output_hidden_states=bool(early), **options)
        tokens = output.last_hidden_state[0]
        if early:
            layer = output.hidden_states[early][0]
            tokens = torch.cat([tokens, F.layer_norm(layer, layer.shape[1:])], 1)
        patches = pixels.shape[-1] // self.vision.config.patch_size
        grid = tokens[-(patches**2) :].T.reshape(1, -1, patches, patches)
        return F.interpolate(grid, (side, side), mode="bilinear")[0].flatten(1).T

    def read(self, phrase: str) -> tuple[Tensor, Tensor]:
        length = self.settings["max_length"]
        ids = self.tokenizer(phrase.lower(), split_special_tokens=True)["input_ids"]
        ids = ids[:-1][: length - 1] + ids[-1:] * self.settings["add_separator"]
        words, padded = (
            torch.arange(length) < len(ids),
            F.pad(torch.tensor(ids), (0, length - len(ids))),
        )
        return self.text(padded[None], attention_mask=words[None].long())[0][0], words


def split(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(1, (heads, -1)).transpose(0, 1)


def mca(
    w: Weights, heads: int, x: Tensor, y: Tensor, z: Tensor, real: Tensor, r: Tensor | float = 0.0
) -> tuple[Tensor, Tensor]:
    """Eq. 21-24, with `r` added to the scaled logits. Also return the attention weights."""
    if "key_weight" in w:
        k, v = F.linear(y, w["key_weight"]), F.linear(z, w["value_weight"])
    else:
        k, v = w.linear("key", y), w.linear("value", z)
    q, k, v = (split(each, heads) for each in (w.linear("query", x), k, v))
    weights = (q @ k.mT / q.shape[-1] ** 0.5 + r).masked_fill(~real, -torch.inf).softmax(-1)
    return w.linear("output", (weights @ v).transpose(0, 1).flatten(1)), weights


def mharpe(w: Weights, heads: int, x: Tensor, z: Tensor, real: Tensor) -> Tensor:
    """Eq. 25-35."""
    q, side = split(w.linear("query", x), heads), math.isqrt(len(x))
    tables, halves = (w["row_offsets"], w["column_offsets"]), w["key.weight"].chunk(2, 1)
    r = torch.zeros(())
    for axis in (0, 1):
        place = real.view(side, side).cumsum(axis).flatten()  # Eq. 27
        offsets = (place[:, None] - place + side - 1).clamp(0, 2 * side - 2)  # Eq. 28, 33
        raw = q @ split(F.linear(tables[axis], halves[axis]), heads).mT  # Eq. 30, 32
        r = r + raw.gather(-1, offsets.expand(heads, -1, -1))  # Eq. 34-35
    return mca(w, heads, x, x, z, real, r / q.shape[-1] ** 0.5)[0]


def bert_layer(
    w: Weights, heads: int, x: Tensor, real: Tensor, photo: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    x = w.norm("self_norm", x + mca(w / "self_attention", heads, x, x, x, real)[0], 1e-12)
    if photo is not None:
        image, cells = photo
        seen, _ = mca(w / "cross_attention", heads, x, image, image, cells)
        x = w.norm("cross_norm", x + seen, 1e-12)
    return w.norm("output_norm", x + w.linear("contract", F.gelu(w.linear("expand", x))), 1e-12)


def discriminate(w: Weights, heads: int, pair: Pair) -> tuple[Tensor, Tensor]:
    """Eq. 1-8. Return f_disv and φ_sim."""
    f_v, f_l, cells, words = pair
    f_linfo, _ = mca(w / "match_attention", heads, f_v, f_l, f_l, words)  # Eq. 1
    phi = F.cosine_similarity(w.linear("match_text", f_linfo), w.linear("match_image", f_v))
    sigma, b, lam = (w[f"relevance.{name}"] for name in ("sigma", "spread", "balance"))
    phi_g = torch.exp(-((1 - phi) ** 2) / (2 * sigma**2))  # Eq. 3
    phi_l = torch.exp(-(1 - phi).abs() / b)  # Eq. 4
    phi_v = lam * phi_g + (1 - lam) * phi_l  # Eq. 5
    f_linfo, _ = mca(w / "guide_attention", heads, f_v, f_l, f_l, words)
    f_mv = w.linear("alpha", f_linfo) * f_v + w.linear("beta", f_linfo)  # Eq. 6
    f_lcv = mharpe(w / "context_attention", heads, f_mv, f_v, cells)  # Eq. 7
    return (w.norm("image_norm", f_v) + w.norm("context_norm", f_lcv)) * phi_v[:, None], phi


def algorithm_1(
    x: Tensor, e: Tensor, s: Tensor, c: Tensor, k: int, tau: Tensor | float, train: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return line 12's Q, and the new E, S and C. τ is in units of the width's square root."""
    alpha, epsilon = 0.4, 1e-5
    d = x.square().sum(1, keepdim=True) + e.square().sum(1) - 2 * x @ e.T
    nearest, index = d.topk(k, largest=False)
    w = torch.zeros_like(d).scatter(1, index, (-nearest / (tau * x.shape[1] ** 0.5)).softmax(1))
    if train:
        s = (1 - alpha) * s + alpha * w.detach().sum(0)
        c = (1 - alpha) * c + alpha * w.detach().T @ x
        s = (s + epsilon) / (s.sum() + len(s) * epsilon) * s.sum()
        e = c / s[:, None]
    return w @ e, e, s, c


def inherit(w: Weights, k: int, f_disv: Tensor) -> Tensor:
    """Algorithm 1 without its update, and Eq. 9-10."""
    x, bank = w.linear("expand", f_disv), w / "bank"
    e, s, c = bank["prototypes"], bank["cluster_sizes"], bank["cluster_sums"]
    q = x + (algorithm_1(x, e, s, c, k, bank["temperature"], train=False)[0] - x).detach()
    e_s, i_s = w.linear("gate", torch.cat([q, x], 1)).softmax(1).chunk(2, 1)  # Eq. 9
    return w.linear("contract", x * i_s + q * e_s)  # Eq. 10


def decode(
    w: Weights, heads: int, stages: int, f_q: Tensor, pair: Pair, dense: Tensor | None = None
) -> Tensor:
    """Eq. 11-15. With a `dense` map, `small`'s anchors start from it."""
    f_v, f_l, cells, words = pair
    prior = torch.zeros(heads, 1, len(f_v))
    if dense is not None:
        prior[0, 0] = 2 * F.logsigmoid(dense)
    f_vq, boxes = w["first_query"][None], []
    for stage in (w / f"stages.{n}" for n in range(stages)):
        t_info, _ = mca(stage / "text_attention", heads, f_vq, f_l, f_l, words)
        t_info = stage.norm("text_norm", t_info)  # Eq. 11
        v_info, weights = mca(stage / "image_attention", heads, t_info, f_q, f_v, cells, prior)
        f_vqt = stage.norm("query_norm", f_vq + stage.norm("image_norm", v_info))  # Eq. 12-13
        ffn = stage.linear("feed_forward.2", stage.linear("feed_forward.0", f_vqt).relu())
        f_vq = stage.norm("output_norm", f_vqt + ffn)  # Eq. 14
        hidden = w.linear("box_head.2", w.linear("box_head.0", w.norm("norm", f_vq)).relu()).relu()
        start = 0 if dense is None else anchor(weights[0, 0]).logit(eps=0.01)
        boxes.append((w.linear("box_head.4", hidden)[0] + start).sigmoid())  # Eq. 15
    return torch.stack(boxes)


def box_loss(stage_boxes: Tensor, truth: Tensor) -> Tensor:
    """Eq. 16, on cxcywh boxes."""
    a, b = corners(stage_boxes), corners(truth)
    both = (a[:, 2:].minimum(b[2:]) - a[:, :2].maximum(b[:2])).clamp(min=0).prod(1)
    union = stage_boxes[:, 2:].prod(1) + truth[2:].prod() - both
    hull = (a[:, 2:].maximum(b[2:]) - a[:, :2].minimum(b[:2])).prod(1)
    giou = both / union - (hull - union) / hull
    return (5 * (stage_boxes - truth).abs().sum(1) + 2 * (1 - giou)).sum()


def corners(boxes: Tensor) -> Tensor:
    x, y, width, height = boxes.unbind(-1)
    return torch.stack([x - width / 2, y - height / 2, x + width / 2, y + height / 2], -1)


# The rest is what `small` adds to the paper.


def columns_and_rows(side: int) -> Tensor:
    """Each cell's x and y, counted in cells: (cells, 2)."""
    return torch.cartesian_prod(torch.arange(side), torch.arange(side)).flip(1)


def sines(side: int, size: int) -> Tensor:
    """DETR's position encoding."""
    channels = torch.arange(size // 2)
    angles = (columns_and_rows(side).flip(1)[..., None] + 1) / side * 2 * math.pi
    angles = angles / 10_000 ** (2 * (channels // 2) / (size // 2))
    return torch.where(channels % 2 == 0, angles.sin(), angles.cos()).flatten(1)


def anchor(attention: Tensor) -> Tensor:
    """The box over which an even spread has this attention's mean and variance."""
    side = math.isqrt(len(attention))
    centres = (columns_and_rows(side) + 0.5) / side
    mean = attention @ centres
    variance = attention @ (centres - mean) ** 2 + 1 / (12 * side**2)  # between cells, and in one
    return torch.cat([mean, (12 * variance).sqrt()])


def place_prior(w: Weights, words: Tensor, side: int) -> Tensor:
    a, b, c, d = w["weight"] @ words.mean(0)
    x, y = (2 * (columns_and_rows(side) + 0.5) / side - 1).T
    return a * x + b * y + c * (x**2 - 1 / 3) + d * (y**2 - 1 / 3)


def pick_instance(w: Weights, dense: Tensor, f_disv: Tensor, pair: Pair) -> Tensor:
    """Redraw the map for the object at its best cell."""
    side, appearance = math.isqrt(len(dense)), w.linear("appearance", pair.f_v)
    seed = pair.cells.nonzero()[dense[pair.cells].argmax(), 0]
    about = F.gelu(w.linear("seed", torch.cat([f_disv[seed], appearance[seed]])))
    change, bias = w.linear("seed_query", about).tensor_split([appearance.shape[1]])
    quarters = zip(appearance.chunk(4, 1), (appearance[seed] + change / 4).chunk(4), strict=True)
    likeness = [own @ wanted / wanted.norm() / len(wanted) ** 0.5 for own, wanted in quarters]
    x, y = ((columns_and_rows(side) - columns_and_rows(side)[seed]) * 4 / side).T
    places = [x, y, x**2 / 2, y**2 / 2]
    strength = [dense.detach() / 3, (dense - dense[seed]).detach() / 3]

    features = (torch.stack([*likeness, *places, *strength]) * pair.cells).view(-1, side, side)
    near = F.gelu(F.conv2d(features, w["near.weight"], w["near.bias"] + bias, padding=1))
    far = F.gelu(F.conv2d(near, w["far.weight"], w["far.bias"], padding=2, dilation=2))
    outline = w["shape"] @ about @ torch.stack([*places, torch.ones_like(x)])
    return dense + 4 * w["output"] @ (near + far).flatten(1) + outline
