"""The names that a captioner of format 2 stores, read as a lexicon.

Its tensors stay as they are, since its results and its runs know it by their hash.
"""

import torch
from torch import Tensor, nn

from .configuration_oscar import OscarConfig
from .detector import Tokens
from .oscar_constraints import START, Constraint
from .oscar_instances import OBJECT, PERSON, Queries
from .oscar_lexicon import NONE, Claim, constraint

# For a person, a familiar thing and an object. The format had these numbers as scores.
BIASES, THRESHOLDS, MARGIN = (0.0, 0.9, 0.0), (-2.2, -2.0, -2.9), 0.75


class NameList(nn.Module):
    """It has no attributes and no counts, and leaves unchecked all words but its own."""

    embeddings: Tensor
    kinds: Tensor  # 0 is a person, and the last three are animals, vehicles and other things
    phrases: Tensor
    link: Tensor  # the token that joins a name to a caption which has not said it
    words: Tensor  # tokens that say the name by themselves
    unsuited: Tensor  # (kinds, vocabulary): tokens that are not said of each kind

    def __init__(self, config: OscarConfig, query_size: int) -> None:
        super().__init__()
        count, self.config = config.num_names, config
        self.register_buffer("embeddings", torch.empty(count, query_size))
        shapes = {"kinds": [count], "phrases": [count, 6], "words": [count, 6], "link": [1]}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.empty(shape, dtype=torch.int32))
        self.register_buffer("unsuited", torch.empty(5, config.vocab_size, dtype=torch.bool))

    def forward(self, photo: Tokens) -> Constraint:
        kinds = self.kinds.clamp(max=OBJECT)
        things = torch.arange(len(kinds), device=kinds.device)
        things = things.where(kinds != PERSON, kinds.argmin())
        tables = [
            *(self.embeddings, things, kinds, torch.zeros_like(self.embeddings)),
            *(self.embeddings.new_tensor(each)[kinds] for each in (BIASES, THRESHOLDS)),
            *(self.embeddings.new_full(kinds.shape, each) for each in (MARGIN, 1)),
            *(self.embeddings[:0], things[:0], things[:0]),
        ]
        instances = Queries(*tables).instances(photo, self.config, familiar_apart=True)

        is_free = torch.ones_like(self.unsuited[0])
        if instances and all(each.kind == OBJECT for each in instances):
            is_free = ~self.unsuited[self.kinds[instances[0].thing]]
        is_free[self.words[self.words != NONE]] = False
        said = []
        for row in torch.isin(things, things.new_tensor([e.thing for e in instances])).nonzero():
            claim, phrase = Claim(int(things[row])), self.phrases[row[0]].tolist()
            copied = claim._replace(is_bare=int(kinds[row]) == OBJECT)
            said += [(phrase, claim), (phrase, copied._replace(follows=START))]
            said += [([*self.link.tolist(), *phrase], copied._replace(follows=~START))]
            said += [([word], claim) for word in self.words[row[0]].tolist() if word != NONE]
        return constraint(instances, said, is_free, self.config)
