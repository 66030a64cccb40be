"""Keep what a person wrote in a card, or chose for it, when the rest of it is written again.

The generated text lies between two comments. The first holds a checksum, which shows whether that
text or the generated metadata has been changed since.
"""

import hashlib
import json
import re
import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import yaml
from huggingface_hub import CardData, RepoCard

from ..core.cards import one_line
from ..core.errors import PamlError
from ..kinds import KINDS

CARD_FILE, SAMPLE_FILE = "README.md", "paml-sample.jpg"
DATA_NAME, SAMPLE_WEIGHTS = "data_name", "sample_weights"  # our own keys in the metadata
GENERATED = (
    *("base_model", "base_model_relation", "model-index"),
    *("sdk", "sdk_version", "app_file", "python_version"),  # of a Space
)

START = "<!-- PAML writes from here. Put your own text above this line or below the last. {} -->"
END = "<!-- PAML writes up to here. -->"
GENERATED_TEXT = re.compile(rf"^{START.format('(.{12})')}$(.*?)^{END}$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Choices:
    """What a command's flags ask for. None leaves a card as it is."""

    data_name: str | None = None
    licence: str | None = None
    sample: bytes | None = None


@dataclass(frozen=True)
class Edits:
    """A person's part of a card: metadata, the text on each side of ours, and a picture."""

    metadata: dict[str, Any] = field(default_factory=dict)
    above: str = ""
    below: str = ""
    sample: bytes | None = None

    @classmethod
    def read(cls, content: bytes, source: str, sample: bytes | None = None) -> "Edits":
        """All of a card that PAML did not write counts as a person's."""
        metadata, text = _parse(content, source)
        generated = {key: metadata.pop(key) for key in GENERATED if key in metadata}
        ours = [item for kind in KINDS.values() for item in kind.load_card().metadata.items()]
        own = {key: value for key, value in metadata.items() if (key, value) not in ours}
        if sample is None:
            own.pop(SAMPLE_WEIGHTS, None)
        found = GENERATED_TEXT.search(text)
        if found is None and "<!-- PAML writes" not in text:
            if generated:
                keys = ", ".join(generated)
                warnings.warn(f"{source}: the new card has its own {keys}", stacklevel=2)
            return cls(own, text.strip(), sample=sample)
        if found is None or found[1] != _checksum(generated, found[2]):
            keys = "settings for the Space" if "sdk" in generated else "base_model or model-index"
            raise PamlError(
                f"{source}: the part that PAML writes, or its {keys}, was "
                "edited, and that would be lost. Move your text outside the two 'PAML writes' "
                "comments, delete them and all between them, and run this again."
            )
        return cls(own, text[: found.start()].strip(), text[found.end() :].strip(), sample)

    @property
    def data_name(self) -> str | None:
        return self._text(DATA_NAME)

    @property
    def licence(self) -> str | None:
        return self._text("license_name") or self._text("license")

    def has_old_sample(self, digest: str) -> bool:
        """Whether other weights than those with this digest made the sample."""
        return self.metadata.get(SAMPLE_WEIGHTS, digest) != digest

    def choose(self, choices: Choices, digest: str = "") -> "Edits":
        """`digest` is that of the weights which made the chosen sample."""
        metadata = dict(self.metadata)
        if choices.data_name is not None:
            metadata[DATA_NAME] = one_line(choices.data_name) or None
        if choices.licence:
            if metadata.get("license", choices.licence) != choices.licence:
                metadata.pop("license_name", None)
                metadata.pop("license_link", None)
            metadata["license"] = choices.licence
        if choices.sample:
            metadata[SAMPLE_WEIGHTS] = digest
        return replace(self, metadata=metadata, sample=choices.sample or self.sample)

    def over(self, published: "Edits") -> "Edits":
        """Join these edits with those on the Hub. Where both say something, these win."""
        merged = Edits(
            published.metadata | self.metadata,
            self.above or published.above,
            self.below or published.below,
            self.sample or published.sample,
        )
        lost = [key for key, value in published.metadata.items() if merged.metadata[key] != value]
        if published.above not in merged.above or published.below not in merged.below:
            lost.append("text")
        if published.sample not in (None, merged.sample):
            lost.append("sample picture")
        if lost:
            warnings.warn(
                f"the folder's {CARD_FILE} replaces the Hub card's own {', '.join(lost)}, which "
                "stays in the repository's history",
                stacklevel=2,
            )
        return merged

    def _text(self, key: str) -> str | None:
        """A person may have written a number there, or a list."""
        value = self.metadata.get(key) or []
        return ", ".join(map(str, value if isinstance(value, list) else [value])) or None


def compose(generated: dict[str, Any], text: str, edits: Edits, defaults: dict[str, Any]) -> str:
    """Return a whole card. `generated` holds the metadata that `GENERATED` names."""
    header = CardData(**defaults | edits.metadata | generated).to_yaml()
    parts = [edits.above, START.format(_checksum(generated, text)), text.strip(), END, edits.below]
    return "\n\n".join([f"---\n{header}\n---", *filter(None, parts)]) + "\n"


def _parse(content: bytes, source: str) -> tuple[dict[str, Any], str]:
    """Not with `ModelCard`, which rewrites the model-index that the checksum covers."""
    try:
        card = RepoCard(content.decode("utf-8-sig").replace("\r\n", "\n"))
    except (ValueError, TypeError, yaml.YAMLError) as error:
        raise PamlError(f"{source}: cannot be read ({' '.join(str(error).split())})") from None
    return card.data.to_dict(), card.text


def _checksum(generated: dict[str, Any], text: str) -> str:
    """Spacing and YAML's style do not count, since editors change them."""
    content = json.dumps([generated, text.split()], sort_keys=True, default=str)
    return hashlib.sha256(content.encode()).hexdigest()[:12]
