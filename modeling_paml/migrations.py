"""Every stored version of a model to today's. Only `oscar_migrations.py` also knows an old one.

Never edit these tables: they say what stored models answer, whatever today's defaults are.
"""

import re
from typing import Any

Settings = dict[str, Any]

# Up to format 4, one config held both networks' settings, with the other network's at these values.
UNUSED_ON_A_GRID: Settings = {
    **{"num_candidates": 64, "num_training_candidates": 24, "num_context_layers": 2},
    **{"num_names": 1, "feature_dropout": 0.25, "classes": None},
}
UNUSED_ON_CANDIDATES: Settings = {
    **{"early_vision_layer": 0, "grid_size": 20, "num_adapter_layers": 0, "use_anchors": False},
    **{"use_absolute_positions": False, "use_text_shortcut": False, "use_place_prior": False},
    **{"use_instance_picker": False, "position_encoding": "relative", "dense_loss_weight": 0.0},
}
# These numbers were constants of the code, up to format 4 and the captioner's format 2.
GRID_NUMBERS: Settings = {"network": "grid", "dense_map_scale": 10.0, "dense_map_offset": 0.3}
CANDIDATE_NUMBERS: Settings = {
    "network": "candidates",
    "ranking_weights": {"objectness": 0.5, "log_area": 0.3},
    "teacher_choice_weights": {"logit": 0.7, "prompted": 0.3, "objectness": -0.2, "log_area": 0.3},
    "teacher_score_weights": {"logit": 0.35, "prompted": 1.0, "gap": 1.0, "objectness": -0.6}
    | {"log_area": 0.2, "bias": 4.3},
    "class_start_weights": {"logit": 0.7, "prompted": 0.9, "objectness": -0.1, "log_area": -0.05}
    | {"bias": 1.7},
    "gains": {"logit": 2.0, "box": 0.1, "teacher_gate": 10.0}
    | {"class_weights": 3.0, "class_features": 0.125, "class_box": 0.05},
    **{"word_logit_offset": 4.5, "similarity_scale": 8.0, "learnt_score_share": 0.35},
    **{"class_share": 0.7, "class_logit_offset": 1.5, "member_ratio": 0.35},
    **{"use_roles": False, "num_landmark_candidates": 12, "use_part_suppression": False},
    **{"doubt_offset": 1.0, "doubt_weight": 1.25},
    **{"familiar_nouns": None, "unfamiliar_penalty": 1.0, "hubness_weight": 7.0},
    **{"familiar_names": None, "synonym_cosine": 0.9, "synonym_margin": 0.1},
}
CAPTIONER_NUMBERS: Settings = {
    **{"same_tag_iou": 0.5, "other_tag_iou": 0.8, "sure_threshold": 0.3, "copy_penalty": 1.0},
    **{"num_queries": 0, "num_attributes": 0, "num_phrases": 0, "max_names": 1},
    **{"area_weight": 0.0, "count_margin": 1.0, "repeat_overlap": 0.7, "detail_threshold": 0.06},
    **{"token_reward": 0.8, "person_ratio": 0.0, "standardize_regions": False},
}
# Stored fingerprints also have these two attributes of the config's class.
AUTO_CONFIG = "<class 'transformers.models.auto.configuration_auto.AutoConfig'>"
FINGERPRINTED: Settings = {
    "sub_configs": {"vision_config": AUTO_CONFIG, "text_config": AUTO_CONFIG},
    "keys_to_ignore_at_inference": ["neighbours", "neighbour_weights"],
}
# Patterns for the earlier names of weights. None matches a name of today.
RENAMED = {
    r"^encoder\.clues\.": "encoder.feature_mlp.",
    r"^encoder\.word_clues\.": "encoder.word_projection.",
    r"^encoder\.class_head\.clue_weights$": "encoder.class_head.feature_weights",
    r"^decoder\.offer\.": "decoder.key_projection.",
    r"^decoder\.question\.": "decoder.modulation.",
    r"^(decoder|scorer)\.trust\.": r"\1.teacher_gate.",
    r"^scorer\.features\.": "scorer.state_projection.",
    r"^scorer\.clues\.": "scorer.feature_projection.",
    r"^instance_picker\.looks\.": "instance_picker.appearance.",
    r"^instance_picker\.wanted\.": "instance_picker.seed_query.",
    r"^detector\.heads\.": "detector.backbone.",
    r"^detector\.backbone\.vision_model\.": "detector.backbone.owlvit.vision_model.",
}


def migrate_grounder(stored: Settings, version: int) -> Settings:
    if version in (2, 4):
        unused = (*UNUSED_ON_CANDIDATES, "use_dense_map")
        return _without(stored, unused) | CANDIDATE_NUMBERS
    if version < 5:
        stored = {"use_dense_map": None} | _without(stored, UNUSED_ON_A_GRID) | GRID_NUMBERS
    if stored.get("use_dense_map", True) is None:  # a model or a run from before that switch
        return stored | {"use_dense_map": _implies_dense_map(stored)}
    return stored


def migrate_captioner(stored: Settings, version: int) -> Settings:
    if version >= 3:
        return stored
    if tower := stored.get("detector_config"):  # it held only a vision tower's settings
        detector = {
            "model_type": "owlvit",
            "vision_config": _without(tower, ["tag_size"]),
            "text_config": {"hidden_size": tower["tag_size"], "num_attention_heads": 1},
            "projection_dim": tower["tag_size"],
        }
        stored = stored | {"detector_config": detector}
    return stored | CAPTIONER_NUMBERS


def current_name(weight: str) -> str:
    for pattern, name in RENAMED.items():
        weight = re.sub(pattern, name, weight)
    return weight


def grounder_fingerprint(settings: Settings) -> Settings:
    """Settings that a migration leaves the same, so that a stored job knows its model again."""
    is_grid = settings["network"] == "grid"
    numbers = GRID_NUMBERS if is_grid else CANDIDATE_NUMBERS
    own = _without(settings, [name for name in numbers if settings[name] == numbers[name]])
    own |= FINGERPRINTED
    if is_grid and own["use_dense_map"] != _implies_dense_map(own):
        return own | {"format_version": 3}
    if is_grid:
        return _without(own, ["use_dense_map"]) | {"format_version": 1}
    if own["classes"]:
        return own | UNUSED_ON_CANDIDATES | {"format_version": 4}
    return _without(own, ["classes"]) | UNUSED_ON_CANDIDATES | {"format_version": 2}


def _implies_dense_map(stored: Settings) -> bool:
    """Before the switch, a model with no dense loss had no map for the parts that read one."""
    is_read = any(map(stored.get, ("use_anchors", "use_place_prior", "use_instance_picker")))
    return bool(stored.get("dense_loss_weight") or not is_read)


def _without(settings: Settings, names: Any) -> Settings:
    return {name: value for name, value in settings.items() if name not in names}
