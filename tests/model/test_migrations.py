"""A stored model's answers come from its own numbers, and from none of today's defaults."""

import json

import pytest
import torch

from modeling_paml import migrations
from modeling_paml.configuration_oscar import OscarConfig
from modeling_paml.configuration_paml import CandidateConfig, GridConfig, PamlConfig
from paml import PamlError
from paml.captioning.loading import load_captioner
from paml.core.models import save_model
from paml.grounding.loading import load_model
from paml.training.task import with_settings
from support import ROOT, squares

RELEASE = ROOT / "tests" / "stored" / "release-2"
PHRASES = ["square", "the left square", "a red dog"]
NUMBERS = {
    "grid": migrations.GRID_NUMBERS,
    "detector": migrations.CANDIDATE_NUMBERS,
    "captioner": migrations.CAPTIONER_NUMBERS,
}
CHANGES = [
    (folder, name, key)
    for folder in ("grid", "detector")
    for name, value in NUMBERS[folder].items()
    if name not in ("network", "use_roles", "use_part_suppression")
    and name not in CandidateConfig.dependents["use_roles"]
    for key in (value if isinstance(value, dict) else [None])
]


@pytest.mark.parametrize(
    ("folder", "kind"),
    [("grid", GridConfig), ("detector", CandidateConfig), ("captioner", OscarConfig)],
)
def test_a_migrated_config_has_each_of_its_own_settings_and_no_other(folder, kind, tmp_path):
    """So a new setting needs a line in the migrations, or stored models follow its default."""
    stored = json.loads((RELEASE / folder / "config.json").read_text())
    assert kind.migrate(stored, stored["format_version"]).keys() >= kind.defaults().keys()

    save_model(*(load_captioner if kind is OscarConfig else load_model)(RELEASE / folder), tmp_path)
    written = json.loads((tmp_path / "config.json").read_text())
    assert written.items() >= (NUMBERS[folder] | {"format_version": kind.format_version}).items()
    others = {name for other in kind.variants() for name in other.defaults()}
    assert not written.keys() & (others - kind.defaults().keys())


@pytest.mark.parametrize(("folder", "name", "key"), CHANGES)
def test_each_stored_number_decides_the_answers_and_the_fingerprint(folder, name, key):
    model, processor = load_model(RELEASE / folder)
    value = getattr(model.config, name)
    changed = with_settings(model, {name: value | {key: -3} if key else value / 3}, folder, ())
    inputs = processor(squares(1)[0], PHRASES)
    before, after = (each.eval()(**inputs) for each in (model, changed))
    outputs = [name for name in before if name.endswith(("boxes", "scores"))]
    assert not all(torch.equal(before[each], after[each]) for each in outputs)
    assert changed.config.fingerprint() != model.config.fingerprint()


def test_a_table_needs_all_its_numbers():
    model, _ = load_model(RELEASE / "base")
    with pytest.raises(PamlError, match="ranking_weights needs a number for each of objectness"):
        with_settings(model, {"ranking_weights": {"area": 1}}, "base", ())
    with pytest.raises(ValueError, match="network is grid or candidates, not 'mesh'"):
        PamlConfig.from_dict(model.config.to_dict() | {"network": "mesh"})


@pytest.mark.parametrize("folder", NUMBERS)
def test_no_weight_of_today_is_renamed(folder):
    model, _ = (load_captioner if folder == "captioner" else load_model)(RELEASE / folder)
    assert all(migrations.current_name(name) == name for name in model.state_dict())
