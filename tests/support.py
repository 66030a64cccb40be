"""Tiny models and toy corpora, which need no download."""

import json
import os
import random
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image, ImageDraw

ROOT = Path(__file__).resolve().parent.parent
COLOURS = ("red", "green", "blue", "yellow")
WORDS = ("the", "a", "square", "dog", "left", "right", ",", ".", *COLOURS)
TINY_BACKBONE = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
}
TINY = {
    "vision_config": {"model_type": "vit", "image_size": 32, "patch_size": 8, **TINY_BACKBONE},
    "text_config": {
        "model_type": "bert",
        "vocab_size": 32,
        "max_position_embeddings": 64,
        **TINY_BACKBONE,
    },
    "grid_size": 4,
    "fusion_size": 16,
    "fusion_intermediate_size": 32,
    "num_fusion_heads": 2,
    "num_fusion_layers": 1,
    "fusion_dropout": 0.0,
    "hidden_size": 16,
    "num_attention_heads": 2,
    "attention_dropout": 0.0,
    "num_prototypes": 12,
    "prototype_size": 24,
    "num_neighbours": 3,
    "num_stages": 2,
    "intermediate_size": 32,
    "dense_loss_weight": 1.0,
}
LIKE_SMALL = {
    **dict.fromkeys(["use_anchors", "use_absolute_positions", "use_place_prior"], True),
    **dict.fromkeys(["use_text_shortcut", "use_instance_picker"], True),
    "num_adapter_layers": 1,
}


OWL_TOWER = {name: value for name, value in TINY_BACKBONE.items() if "dropout" not in name}
TINY_DETECTOR = {
    "model_type": "owlvit",
    "vision_config": {**OWL_TOWER, "image_size": 32, "patch_size": 8},
    "text_config": {**OWL_TOWER, "hidden_size": 8, "vocab_size": 8},
    "projection_dim": 8,
}
TINY_CAPTIONER = {
    "vocab_size": 5 + len(WORDS),
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "dropout": 0.0,
    "cls_token_id": 2,
    "sep_token_id": 3,
    "mask_token_id": 4,
    "max_caption_length": 12,
    "max_tag_length": 5,
    "max_regions": 6,
    "region_size": 16,
    "position_encoding": "irpe",
    "use_masked_slots": True,
}


def tiny_processor(do_pad=True, **settings):
    from transformers import BertTokenizer

    from paml.processing.image_processing_paml import PamlImageProcessor
    from paml.processing.processing_paml import PamlProcessor

    tokens = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS)
    tokenizer = BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})
    return PamlProcessor(PamlImageProcessor(32, do_pad), tokenizer, **settings)


def tiny_model(seed=0, **settings):
    """A random model in eval mode, whose bank has seen one batch."""
    import torch

    from modeling_paml.configuration_paml import GridConfig
    from modeling_paml.grid_model import GridModel

    torch.manual_seed(seed)
    model = GridModel(GridConfig(**TINY | settings))
    with torch.no_grad():
        model.train()(torch.randint(5, 17, (4, 5)), torch.randn(4, 3, 32, 32))
    return model.eval()


TINY_BASE = {
    **{k: v for k, v in TINY.items() if k not in ("grid_size", "dense_loss_weight")},
    "num_candidates": 8,
    "num_training_candidates": 6,
}


def write_tiny_backbones(folder, model_type="owlvit"):
    """A random detector and a random BERT, as the Hub has them. Return the preset's changes."""
    import torch
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import (
        AutoConfig,
        AutoModel,
        AutoModelForZeroShotObjectDetection,
        CLIPTokenizer,
    )

    letters = sorted(ByteLevel.alphabet())
    merges = [("r", "e"), ("re", "d</w>"), ("d", "o"), ("do", "g</w>"), ("t", "h"), ("th", "e</w>")]
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), *map("".join, merges)]
    tokens += ["<|startoftext|>", "<|endoftext|>"]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    CLIPTokenizer(vocabulary, merges, pad_token="!").save_pretrained(folder / "owl")
    statistics = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (folder / "owl" / "preprocessor_config.json").write_text(json.dumps(statistics))

    torch.manual_seed(0)
    config = AutoConfig.for_model(
        model_type,
        vision_config={**OWL_TOWER, "image_size": 48, "patch_size": 8},
        text_config={**OWL_TOWER, "vocab_size": len(tokens), "max_position_embeddings": 16},
        projection_dim=16,
    )
    owl = AutoModelForZeroShotObjectDetection.from_config(config)
    with torch.no_grad():  # its own first weights put every box in a corner
        for head, scale in ((owl.box_head, 0.15), (owl.class_head, 0.25)):
            for parameter in head.parameters():
                parameter.normal_(std=scale)
        owl.box_head.dense2.bias.copy_(torch.tensor([-0.5, -0.5, 0.8, 1.2]))
    owl.save_pretrained(folder / "owl")
    reader = {k: v for k, v in TINY["text_config"].items() if k != "model_type"}
    AutoModel.from_config(AutoConfig.for_model("bert", **reader)).save_pretrained(folder / "bert")
    tiny_processor().tokenizer.save_pretrained(folder / "bert")
    backbones = {"vision_backbone": str(folder / "owl"), "text_backbone": str(folder / "bert")}
    sizes = {k: v for k, v in TINY_BASE.items() if not k.endswith("_config")}
    return backbones | sizes | {"image_size": 32}


def tiny_base(changes, is_trained=True):
    """`base` on those backbones, and its processor. Trained means that no correction is zero."""
    import torch

    from modeling_paml.layers import Correction
    from paml.grounding.presets import new_model

    torch.manual_seed(0)
    model, processor = new_model("base", **changes)
    with torch.no_grad():
        for module in model.modules() if is_trained else ():
            if isinstance(module, Correction):
                module.weight.normal_(std=0.1)
        model.train()(**processor([squares(0)[0], squares(1)[0]], ["a red dog", "the square"]))
    return model.eval(), processor


def write_detection(folder, seeds, name="instances.json"):
    """As `write_squares`, in COCO's format, with both squares of a photo as the class "square"."""
    folder.mkdir(parents=True, exist_ok=True)
    classes, images, annotations = ["square", *COLOURS], [], []
    for seed in seeds:
        photo, boxes = squares(seed)
        photo.save(folder / f"{seed}.png")
        images.append({"id": seed, "file_name": f"{seed}.png"})
        for phrase, (x0, y0, x1, y1) in boxes.items():
            for category in (0, classes.index(phrase.split()[1])):
                ids = {"id": len(annotations), "image_id": seed, "category_id": category}
                annotations.append({**ids, "bbox": [x0, y0, x1 - x0, y1 - y0]})
    categories = [{"id": number, "name": each} for number, each in enumerate(classes)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / name).write_text(json.dumps(document))
    return folder / name


def write_yolo(folder, classes, **splits):
    """As Roboflow exports it, with a photo for each seed, and a class for each colour."""
    for split, seeds in splits.items():
        for part in "images", "labels":
            (folder / split / part).mkdir(parents=True)
        for seed in seeds:
            photo, boxes = squares(seed)
            photo.save(folder / split / "images" / f"{seed}.png")
            rows = []
            for phrase, (x0, y0, x1, y1) in boxes.items():
                box = np.array([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]) / (photo.size * 2)
                rows.append(" ".join(map(str, [COLOURS.index(phrase.split()[1]), *box])))
            (folder / split / "labels" / f"{seed}.txt").write_text("\n".join(rows))
    settings = {"train": "../train/images", "val": "../valid/images", "names": classes}
    (folder / "data.yaml").write_text(json.dumps(settings))


def train_in_process(*arguments):
    from accelerate.state import AcceleratorState, GradientState

    from train_accelerate import main

    try:
        return main(list(map(str, arguments)))
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
        GradientState._reset_state()


@contextmanager
def interrupted_after(steps):
    """A run in this process gets a Ctrl-C once it has taken this many steps."""
    from train_accelerate import Run

    take_step = Run.take_step

    def interrupted(run, *arguments):
        if run.state.step == steps:
            raise KeyboardInterrupt
        return take_step(run, *arguments)

    with patch.object(Run, "take_step", interrupted):
        yield


def tiny_captioner(seed=0, has_detector=True, **settings):
    """A random captioner in eval mode that knows all of WORDS, and its processor."""
    import torch

    from modeling_paml.configuration_oscar import OscarConfig
    from modeling_paml.modeling_oscar import OscarModel
    from paml.processing.processing_oscar import OscarProcessor

    torch.manual_seed(seed)
    detector = {"detector_config": TINY_DETECTOR, "tags": list(COLOURS)} if has_detector else {}
    config = OscarConfig(**TINY_CAPTIONER | detector | settings)
    model, parts = OscarModel(config), tiny_processor(do_pad=False)
    with torch.no_grad():
        for name, parameter in model.named_parameters():  # or attention would be all but even
            if parameter.ndim == 2 and "vision_model" not in name:
                parameter.normal_(std=parameter.shape[1] ** -0.5)
            elif name.startswith("detector.") and "_head." in name:
                parameter.zero_()
        if has_detector:
            model.detector.tag_embeddings.copy_(torch.eye(len(COLOURS), 8))
            model.tag_tokens[:, 0] = torch.tensor(parts.tokenizer.convert_tokens_to_ids(COLOURS))
    model.word_head.meet(torch.tensor([0, 0, 0, 1, 0, *[1] * len(WORDS)]))
    limits = config.max_caption_length, config.max_tag_length, config.max_regions
    return model.eval(), OscarProcessor(parts.image_processor, parts.tokenizer, *limits)


def tiny_sam():
    """A random SAM 2, whose masks are blotches with holes."""
    import torch
    from transformers import Sam2Config, Sam2Model

    torch.manual_seed(0)
    stages = {"blocks_per_stage": [1] * 4, "num_attention_heads_per_stage": [1] * 4}
    backbone = {"hidden_size": 8, "embed_dim_per_stage": [8, 12, 16, 20], **stages}
    backbone |= {"model_type": "sam2_hiera_det_model"}
    vision = {
        "backbone_config": backbone,
        "backbone_channel_list": [20, 16, 12, 8],
        "fpn_hidden_size": 16,
    }
    decoder = {"hidden_size": 16, "mlp_dim": 16, "num_attention_heads": 1, "iou_head_hidden_dim": 8}
    parts = {"prompt_encoder_config": {"hidden_size": 16}, "mask_decoder_config": decoder}
    model = Sam2Model(Sam2Config(vision_config=vision, **parts))
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim > 1:
                parameter.normal_(std=parameter[0].numel() ** -0.5)
        for head in model.mask_decoder.output_hypernetworks_mlps:
            head.proj_out.bias.copy_(torch.tensor([20.0, -20.0]))
    return model


def near(rows, tolerance=0.02):
    close = [{k: pytest.approx(row[k], abs=tolerance) for k in ("box", "score")} for row in rows]
    return [{"phrase": row["phrase"], **own} for row, own in zip(rows, close, strict=True)]


def squares(seed, size=(96, 64)):
    """A photo with a coloured square in each half, and its {phrase: box}."""
    rng = random.Random(seed)
    photo, boxes = Image.new("RGB", size, "grey"), {}
    width, height = size[0] // 2, size[1]
    for half, colour in enumerate(rng.sample(COLOURS, 2)):
        side = round(min(width, height) * rng.uniform(0.6, 0.9))
        x, y = half * width + rng.randint(0, width - side), rng.randint(0, height - side)
        ImageDraw.Draw(photo).rectangle((x, y, x + side - 1, y + side - 1), fill=colour)
        boxes[f"the {colour} square"] = [x, y, x + side, y + side]
    return photo, boxes


def write_squares(folder, seeds, name="boxes.jsonl"):
    """Write one photo a seed, and a JSON Lines file of their boxes. Return that file."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for seed in seeds:
        photo, boxes = squares(seed)
        photo.save(folder / f"{seed}.png")
        kept = list(boxes.items())[: 1 if seed % 3 == 0 else 2]
        rows += [{"image": f"{seed}.png", "phrase": phrase, "box": box} for phrase, box in kept]
    (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / name


def write_captions(folder, seeds, name="captions.jsonl"):
    """As `write_squares`, with two captions a photo, and its regions in the folder `regions`."""
    (folder / "regions").mkdir(parents=True, exist_ok=True)
    rows = []
    for seed in seeds:
        photo, boxes = squares(seed)
        photo.save(folder / f"{seed}.png")
        left, right = tags = [phrase.split()[1] for phrase in boxes]
        features = np.eye(16)[[COLOURS.index(colour) for colour in tags]]
        np.savez(
            folder / "regions" / f"{seed}", features=features, boxes=[*boxes.values()], tags=tags
        )
        captions = [f"A {left} square, a {right} square.", f"a {left} square , the {right} square"]
        rows.append({"image": f"{seed}.png", "captions": captions})
    (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / name


def run_python(*arguments, env=None, cwd=ROOT, check=True):
    """Run a real process, and show its errors if it fails."""
    command = [sys.executable, *map(str, arguments)]
    environment = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert not check or result.returncode == 0, result.stderr[-3000:]
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
