"""Checkpoints with ALBEF's names and shapes, and its forward pass in plain tensor arithmetic.

Nothing here comes from the converter or from transformers.
"""

import math
import random
from collections import OrderedDict

import torch
from torch.nn import functional as F

HEADS = 12


class RandomWeights:
    """Every tensor is a different window on one pool, so that even a full-size file is small."""

    def __init__(self, width, words):
        self.rng = random.Random(0)
        self.generator = torch.Generator().manual_seed(0)
        largest = max(words, 4 * width, 768) * width
        self.pool = torch.randn(largest + 100_000, generator=self.generator) / math.sqrt(width)
        self.tensors = OrderedDict()

    def add(self, name, *shape):
        count = math.prod(shape)
        start = self.rng.randrange(len(self.pool) - count)
        self.tensors[name] = self.pool[start : start + count].view(shape)

    def linear(self, name, outputs, *inputs):
        self.add(f"{name}.weight", outputs, *inputs)
        self.add(f"{name}.bias", outputs)

    def norm(self, name, width):
        self.tensors[f"{name}.weight"] = 0.5 + torch.rand(width, generator=self.generator)
        self.add(f"{name}.bias", width)

    def vit(self, prefix, width, positions):
        self.add(f"{prefix}.cls_token", 1, 1, width)
        self.add(f"{prefix}.pos_embed", 1, positions, width)
        self.linear(f"{prefix}.patch_embed.proj", width, 3, 16, 16)
        for block in (f"{prefix}.blocks.{index}" for index in range(12)):
            self.norm(f"{block}.norm1", width)
            self.linear(f"{block}.attn.qkv", 3 * width, width)
            self.linear(f"{block}.attn.proj", width, width)
            self.norm(f"{block}.norm2", width)
            self.linear(f"{block}.mlp.fc1", 4 * width, width)
            self.linear(f"{block}.mlp.fc2", width, 4 * width)
        self.norm(f"{prefix}.norm", width)

    def bert(self, prefix, width, words):
        self.tensors[f"{prefix}.embeddings.position_ids"] = torch.arange(512)[None]
        for table, rows in {"word": words, "position": 512, "token_type": 2}.items():
            self.add(f"{prefix}.embeddings.{table}_embeddings.weight", rows, width)
        self.norm(f"{prefix}.embeddings.LayerNorm", width)
        for index in range(12):
            layer = f"{prefix}.encoder.layer.{index}"
            for attention in ["attention", "crossattention"][: 1 + (index >= 6)]:
                for part in ("self.query", "self.key", "self.value", "output.dense"):
                    self.linear(f"{layer}.{attention}.{part}", width, width)
                self.norm(f"{layer}.{attention}.output.LayerNorm", width)
            self.linear(f"{layer}.intermediate.dense", 4 * width, width)
            self.linear(f"{layer}.output.dense", width, 4 * width)
            self.norm(f"{layer}.output.LayerNorm", width)


def albef_weights(pretraining, width, words):
    """The state dict of ALBEF.pth, or else that of mscoco.pth and refcoco.pth."""
    made = RandomWeights(width, words)
    for copy in ("", "_m"):
        made.vit(f"visual_encoder{copy}", width, 257 if pretraining else 577)
        made.bert(f"text_encoder{copy}{'.bert' if pretraining else ''}", width, words)
        made.linear(f"vision_proj{copy}", 256, width)
        made.linear(f"text_proj{copy}", 256, width)
        if pretraining:
            head = f"text_encoder{copy}.cls.predictions"
            made.add(f"{head}.bias", words)
            made.linear(f"{head}.transform.dense", width, width)
            made.norm(f"{head}.transform.LayerNorm", width)
            made.linear(f"{head}.decoder", words, width)
    made.linear("itm_head", 2, width)
    made.tensors["temp"] = torch.tensor(0.07)
    made.tensors["image_queue"] = made.tensors["text_queue"] = torch.zeros(1).expand(256, 65536)
    made.tensors["queue_ptr"] = torch.zeros(1, dtype=torch.long)
    if not pretraining:
        made.tensors["idx_queue"] = torch.full((1, 65536), -100)
    return made.tensors


def as_pretraining_file(weights):
    moments = {"step": 7, "exp_avg": torch.zeros(3), "exp_avg_sq": torch.zeros(3)}
    return {
        "model": weights,
        "optimizer": {"state": {0: moments}, "param_groups": [{"betas": (0.9, 0.999)}]},
        "lr_scheduler": {"t_initial": 30, "base_values": [1e-4], "noise_range_t": None},
        "config": {"image_res": 256, "optimizer": {"opt": "adamW", "lr": 1e-4}},
        "epoch": 29,
    }


class Albef:
    def __init__(self, weights):
        self.weights = {name.replace(".bert.", "."): value for name, value in weights.items()}

    def see(self, pixels):
        """The ViT's tokens for 256 x 256 photos, with the class token first."""
        weights = self.weights
        patches = pixels.unfold(2, 16, 16).unfold(3, 16, 16).permute(0, 2, 3, 1, 4, 5)
        tokens = self.linear("visual_encoder.patch_embed.proj", patches.flatten(3).flatten(1, 2))
        first = weights["visual_encoder.cls_token"].expand(len(tokens), -1, -1)
        tokens = torch.cat([first, tokens], 1) + self.positions()
        for block in (f"visual_encoder.blocks.{index}" for index in range(12)):
            fused = self.linear(f"{block}.attn.qkv", self.norm(f"{block}.norm1", tokens, 1e-6))
            tokens = tokens + self.linear(f"{block}.attn.proj", attend(*fused.chunk(3, -1)))
            wide = self.linear(f"{block}.mlp.fc1", self.norm(f"{block}.norm2", tokens, 1e-6))
            tokens = tokens + self.linear(f"{block}.mlp.fc2", F.gelu(wide))
        return self.norm("visual_encoder.norm", tokens, 1e-6)

    def positions(self):
        table = self.weights["visual_encoder.pos_embed"][0]
        if len(table) == 257:
            return table
        planes = table[1:].T.reshape(-1, 1, 24, 24)
        planes = F.interpolate(planes, size=16, mode="bicubic")
        return torch.cat([table[:1], planes.reshape(-1, 256).T])

    def read(self, ids, mask, image):
        """BERT's tokens, whose last six layers attend to the tokens of `image`."""
        words, positions, types = (
            self.weights[f"text_encoder.embeddings.{table}_embeddings.weight"]
            for table in ("word", "position", "token_type")
        )
        tokens = words[ids] + positions[: ids.shape[1]] + types[0]
        tokens = self.norm("text_encoder.embeddings.LayerNorm", tokens, 1e-12)
        for index in range(12):
            layer = f"text_encoder.encoder.layer.{index}"
            tokens = self.attention(f"{layer}.attention", tokens, tokens, mask)
            if index >= 6:
                tokens = self.attention(f"{layer}.crossattention", tokens, image, None)
            wide = F.gelu(self.linear(f"{layer}.intermediate.dense", tokens))
            tokens = self.add_and_norm(f"{layer}.output", tokens, wide)
        return tokens

    def attention(self, name, tokens, source, mask):
        query = self.linear(f"{name}.self.query", tokens)
        key, value = (self.linear(f"{name}.self.{role}", source) for role in ("key", "value"))
        return self.add_and_norm(f"{name}.output", tokens, attend(query, key, value, mask))

    def add_and_norm(self, name, tokens, update):
        return self.norm(f"{name}.LayerNorm", tokens + self.linear(f"{name}.dense", update), 1e-12)

    def linear(self, name, inputs):
        return inputs @ self.weights[f"{name}.weight"].flatten(1).T + self.weights[f"{name}.bias"]

    def norm(self, name, inputs, epsilon):
        centred = inputs - inputs.mean(-1, keepdim=True)
        scaled = centred / (centred.square().mean(-1, keepdim=True) + epsilon).sqrt()
        return scaled * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]


def attend(query, key, value, mask=None):
    reads = []
    for q, k, v in zip(*(each.chunk(HEADS, -1) for each in (query, key, value)), strict=True):
        logits = q @ k.mT / math.sqrt(q.shape[-1])
        if mask is not None:
            logits = logits - 10_000.0 * (1 - mask[:, None])
        reads.append(logits.softmax(-1) @ v)
    return torch.cat(reads, -1)
