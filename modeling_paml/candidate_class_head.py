"""A detector for taught classes: linear corrections to the frozen detector's logits and boxes.

It has few weights, so that a handful of photos can fit them.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init

from .boxes import apply_deltas, log_area
from .candidate_encoder import PADDING_LOGIT, CandidatePhotos, PhotoFeatures
from .configuration_paml import CandidateConfig
from .detector import Sizes
from .layers import Calibrated

TERMS = ("logit", "prompted", "objectness", "log_area", "bias")  # as `feature_weights` has them


class ClassHead(Calibrated):
    """Each class corrects its logit from the keys, which are aligned with text. Whether a token
    is an object, and how its box should move, are learnt for all classes together.
    """

    queries: Tensor  # of each name, and of "a photo of" it
    mean: Tensor  # of the tokens' features and keys, side by side
    scale: Tensor

    def __init__(self, num_classes: int, sizes: Sizes, config: CandidateConfig) -> None:
        super().__init__()
        self.start, self.gains = config.class_start_weights, config.gains
        self.widths = features, keys = sizes.feature_size, sizes.query_size
        self.feature_weights = nn.Parameter(torch.empty(len(TERMS)))
        self.class_weights = nn.Parameter(torch.empty(num_classes, keys))
        self.class_biases = nn.Parameter(torch.empty(num_classes))
        self.shared_weights = nn.Parameter(torch.empty(5, features))
        self.shared_biases = nn.Parameter(torch.empty(5))
        self.register_buffer("queries", torch.empty(num_classes, 2, keys))
        self.register_buffer("mean", torch.empty(features + keys))
        self.register_buffer("scale", torch.empty(features + keys))

    def init_own_weights(self) -> None:
        for tensor in (*self.parameters(), *self.buffers()):
            init.zeros_(tensor)
        super().init_own_weights()

    def forward(self, tokens: PhotoFeatures) -> tuple[Tensor, Tensor]:
        """Return logits (photos, tokens, classes) and cxcywh boxes (photos, tokens, 4)."""
        with torch.autocast(tokens.keys.device.type, enabled=False):
            scale = self.gains["class_features"] * self.scale
            features, keys = ((_side_by_side(tokens) - self.mean) * scale).split(self.widths, -1)
            own = F.linear(keys, self.class_weights.float(), self.class_biases.float())
            shared = F.linear(features, self.shared_weights.float(), self.shared_biases.float())

            boxes = tokens.boxes_cxcywh.clamp(min=1e-4)
            named = [tokens.keys @ self.queries[:, n].float().T + tokens.shifts for n in (0, 1)]
            terms: list[Tensor | int] = [
                *named,
                tokens.objectness,
                log_area(boxes)[..., None] + 4,
                1,
            ]
            weights = (self.gains["class_weights"] * self.feature_weights.float()).unbind()
            for name, learnt, term in zip(TERMS, weights, terms, strict=True):
                own = own + (self.start[name] + learnt) * term

            logits = torch.where(_is_real(tokens), own + shared[..., :1], PADDING_LOGIT)
            return logits, apply_deltas(boxes, self.gains["class_box"] * shared[..., 1:])

    def without_features(self, photos: CandidatePhotos) -> tuple[Tensor, Tensor]:
        """As `forward`, less what `shared_weights` add, which is the same for all classes."""
        features = self.mean[: self.widths[0]].expand(*photos.keys.shape[:2], -1)
        naming = [photos.objectness[..., None]] * 2  # the best names are not read
        return self(
            PhotoFeatures(features, photos.keys, photos.shifts, photos.boxes_cxcywh, *naming)
        )

    @torch.no_grad()
    def change_terms(self, changes: dict[str, float], share: Tensor) -> None:
        """Give the terms their first weights, plus that share of the changes."""
        weights = self.feature_weights.new_tensor([changes.get(name, 0) for name in TERMS])
        self.feature_weights.copy_(share * weights / self.gains["class_weights"])

    @torch.no_grad()
    def set_classes(self, rows: list[int], names: Tensor, queries: Tensor) -> None:
        """Give those classes the queries of `names` at their first weights, and `queries` too."""
        first = self.feature_weights.new_tensor([self.start[name] for name in TERMS[:2]])
        learnt = self.gains["class_weights"] * self.feature_weights[:2]
        self.queries[rows] = names * (first / (first + learnt))[:, None]
        scale = self.gains["class_features"] * self.scale.split(self.widths)[1]
        self.class_weights[rows] = queries / scale

    @torch.no_grad()
    def standardise_once(self, tokens: PhotoFeatures) -> None:
        """Take the mean and spread from these tokens, unless weights depend on earlier ones."""
        if self.scale.any():
            return
        rows = _side_by_side(tokens)[_is_real(tokens)[..., 0]]
        features, keys = rows.split(self.widths, -1)
        spread = torch.cat([features.std(0), keys.std().expand(keys.shape[1])])
        self.mean.copy_(rows.mean(0))
        self.scale.copy_(1 / spread.clamp(min=1e-3))


def _side_by_side(tokens: PhotoFeatures) -> Tensor:
    return torch.cat([tokens.features, tokens.keys], -1)


def _is_real(tokens: PhotoFeatures) -> Tensor:
    return tokens.boxes_cxcywh[..., 2:3] > 0
