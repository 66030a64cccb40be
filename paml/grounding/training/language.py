"""What is learnt from text alone, before the rest: roles, kinds, and which nouns are familiar."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from random import Random
from typing import Any

import torch
from accelerate.utils import broadcast
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from tqdm import trange

from modeling_paml.candidate_role_encoder import RoleEncoder
from modeling_paml.candidate_roles import NOUN, PLURAL
from modeling_paml.detector import Spans

from ...core.batching import batched
from ...data import Corpus
from ...processing.phrases import MAX_LENGTH
from ..expressions.kinds import wider_names
from ..expressions.roles import (
    FUNCTION_WORDS,
    Tagged,
    framed,
    is_noun_like,
    label,
    with_other_nouns,
)
from ..expressions.vocabulary import COLOURS
from ..lexicon import END_OF_WORD, everyday_names, rare_words

LANGUAGE = "encoder.tagger.", "encoder.kinds."
MOST_STEPS, BATCH_SIZE, LEARNING_RATE = 1500, 48, 3e-3
FRAME_RATE, SWAP_RATE = 0.4, 0.4  # of the phrases, and of the training data's own
NOISE = 0.3  # on the embeddings, as a share of their size, for the words that no list has
IGNORED = -100
FAMILIAR_PHOTOS, FAMILIAR_SHARE = 10, 0.02  # a familiar noun is the subject on either


def add_familiar_nouns(encoder: RoleEncoder, tokenizer: Any, corpus: Corpus) -> None:
    singulars, photos = encoder.tagger.singulars.tolist(), defaultdict(set)
    spell = _speller(tokenizer)

    @cache
    def subject(phrase: str) -> tuple[int, ...]:
        tokens: list[int] = []
        for word, role in label(phrase):
            if role in (NOUN, PLURAL):
                tokens += [singulars[token] if role == PLURAL else token for token in spell(word)]
        return tuple(tokens)

    for phrase, photo in zip(corpus.column("phrase"), corpus.column("image"), strict=True):
        photos[subject(phrase)].add(photo)
    least = min(FAMILIAR_PHOTOS, FAMILIAR_SHARE * len(corpus.photos))
    found = {noun for noun, own in photos.items() if noun and len(own) >= least}
    found.update(map(tuple, encoder.config.familiar_nouns or ()))
    # Lists of classes often leave out the spaces, as in "stopsign".
    found |= {spell(tokenizer.decode(noun).replace(" ", "")) for noun in found}
    encoder.config.familiar_nouns = sorted(map(list, found))
    names = zip(range(encoder.config.num_names), everyday_names(), strict=False)
    encoder.config.familiar_names = [place for place, name in names if subject(name) in found]


def learn_language(
    encoder: RoleEncoder, tokenizer: Any, phrases: Sequence[str], steps: int, seed: int
) -> None:
    steps, device = min(steps, MOST_STEPS), encoder.lexicon.names.device
    with torch.autocast(device.type, enabled=False), torch.random.fork_rng():
        torch.manual_seed(seed)
        rng = Random(seed)
        _fit(encoder.tagger, "roles", steps, _role_loss(encoder, tokenizer, phrases, rng))
        _fit(encoder.kinds, "kinds", steps, _kind_loss(encoder, tokenizer, rng))


def _speller(tokenizer: Any) -> Callable[[str], tuple[int, ...]]:
    return cache(lambda word: tuple(tokenizer(word, add_special_tokens=False).input_ids))


def _fit(part: nn.Module, name: str, steps: int, loss: Callable[[], Tensor]) -> None:
    optimizer = torch.optim.AdamW(part.requires_grad_().parameters(), weight_decay=0.05)
    for step in trange(steps, desc=f"Learning {name}", leave=False, mininterval=2):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / 30, 1 - step / steps)
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()
    for parameter in part.requires_grad_(False).parameters():
        broadcast(parameter.data)  # so that all processes cache the same features


def _role_loss(
    encoder: RoleEncoder, tokenizer: Any, phrases: Sequence[str], rng: Random
) -> Callable[[], Tensor]:
    own, names = [label(phrase) for phrase in sorted(set(phrases))], list(everyday_names())
    rare = rare_words(tokenizer, 2 * len(names))
    nouns = [*filter(is_noun_like, [*names, *rare, *_made_up_words(tokenizer, 3000, rng)])]
    spell = _speller(tokenizer)

    def draw() -> Tagged:
        if rng.random() < FRAME_RATE:
            return with_other_nouns(framed(rng), nouns, rng)
        tagged = rng.choice(own)
        return with_other_nouns(tagged, nouns, rng) if rng.random() < SWAP_RATE else tagged

    def loss() -> Tensor:
        rows = [
            [(n, role) for word, role in draw() for n in spell(word)] for _ in range(BATCH_SIZE)
        ]
        tensors = [torch.tensor(row[:MAX_LENGTH]) for row in rows if row]
        padded = pad_sequence(tensors, batch_first=True, padding_value=IGNORED)
        ids, roles = padded.to(encoder.lexicon.names.device).unbind(-1)
        with torch.no_grad():
            embeddings = encoder.respell(known := ids.clamp(min=0))
            embeddings += NOISE * embeddings.square().mean().sqrt() * torch.randn_like(embeddings)
        return F.cross_entropy(encoder.tagger(known, embeddings, ids != IGNORED).mT, roles)

    return loss


def _made_up_words(tokenizer: Any, count: int, rng: Random) -> list[str]:
    """Rare nouns come in several tokens, and their pieces can look like any word."""
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    pieces = (token.removesuffix(END_OF_WORD) for token in tokens)
    short = [piece for piece in pieces if piece.isascii() and piece.isalpha() and len(piece) < 6]
    others, joints = sorted(FUNCTION_WORDS & {*short}), [""] * 7 + ["-"]

    def piece() -> str:
        return rng.choice(others if rng.random() < 0.15 else short)

    compounds = (f"{piece()}-{rng.choice(short)}ed" for _ in range(count // 30))  # "long-haired"
    made = (
        rng.choice(joints).join(piece() for _ in range(rng.randint(2, 3))) for _ in range(count)
    )
    return [*made, *compounds]


def _kind_loss(encoder: RoleEncoder, tokenizer: Any, rng: Random) -> Callable[[], Tensor]:
    """Each name also comes with a colour. It is then a kind of the same things, but has none."""
    wider, device = wider_names(), encoder.lexicon.names.device
    plain, colours = list(wider), sorted(COLOURS)
    texts = [*plain, *(f"{rng.choice(colours)} {name}" for name in plain)]
    queries = []
    with torch.no_grad():
        for batch in batched(texts, 128):
            ids = torch.tensor(tokenizer(batch, padding=True).input_ids, device=device)
            queries.append(encoder.detector.embed_phrases(Spans.whole(ids))[0][:, 0])
    table = encoder.centred(torch.cat(queries))
    is_kind = torch.tensor([[b in wider[a] for b in plain] for a in plain], device=device).float()
    is_kind = F.pad(is_kind.repeat(2, 1), (0, len(plain)))

    def loss() -> Tensor:
        rows = torch.randint(len(texts), (2 * BATCH_SIZE,), device=device)
        general = is_kind[rows].amax(0).nonzero()[:, 0]
        others = torch.cat([general, rows])
        noisy = table[others] + NOISE * torch.randn_like(table[others])
        narrow, wide = encoder.kinds.embed(noisy).unbind(-2)
        logits, truth = narrow[len(general) :] @ wide.T, is_kind[rows][:, others]
        return F.binary_cross_entropy_with_logits(logits, truth, 1 + 4 * truth)

    return loss
