"""The paper's equations as they are printed: one photo and one phrase, loops, and no shortcut.

These functions read the weights of our modules, and share none of their code.
"""

import math

import torch


def affine(layer, x):
    return x @ layer.weight.T + (0 if layer.bias is None else layer.bias)


def norm(layer, x):
    centred = x - x.mean(-1, keepdim=True)
    deviation = (centred.square().mean(-1, keepdim=True) + layer.eps).sqrt()
    return centred / deviation * layer.weight + layer.bias


def attend(q, k, v, heads, real, r=None):
    """Eq. 22, 24 and 26, head by head. `real` lists which keys are not padding."""
    d = q.shape[1] // heads
    outputs = []
    for head in range(heads):
        part = slice(head * d, (head + 1) * d)
        logits = q[:, part] @ k[:, part].T + (0 if r is None else r[head])
        weights = (logits / math.sqrt(d)).exp() * real
        outputs.append(weights / weights.sum(1, keepdim=True) @ v[:, part])
    return torch.cat(outputs, 1)


def mca(module, x, y, z, real):
    """Eq. 23-24."""
    if hasattr(module, "key_weight"):
        k, v = y @ module.key_weight.T, z @ module.value_weight.T
    else:
        k, v = affine(module.key, y), affine(module.value, z)
    return affine(module.output, attend(affine(module.query, x), k, v, module.num_heads, real))


def mharpe(module, x, y, z, real):
    """Eq. 25-35."""
    q, k, v = affine(module.query, x), affine(module.key, y), affine(module.value, z)
    side, dim, heads = module.grid_size, q.shape[1], module.num_heads
    d = dim // heads
    image = real.view(side, side).long()
    yy, xx = image.cumsum(0).flatten(), image.cumsum(1).flatten()  # Eq. 27
    k_y = module.row_offsets @ module.key.weight[:, : dim // 2].T  # Eq. 30
    k_x = module.column_offsets @ module.key.weight[:, dim // 2 :].T
    r = torch.zeros(heads, side * side, side * side, dtype=q.dtype)
    cells = real.nonzero()[:, 0].tolist()
    for head in range(heads):
        part = slice(head * d, (head + 1) * d)
        raw_y, raw_x = q[:, part] @ k_y[:, part].T, q[:, part] @ k_x[:, part].T  # Eq. 32
        for i in cells:
            for j in cells:
                i_yy, i_xx = yy[i] - yy[j] + side - 1, xx[i] - xx[j] + side - 1  # Eq. 28, 33
                r[head, i, j] = raw_y[i, i_yy] + raw_x[i, i_xx]  # Eq. 34-35
    return affine(module.output, attend(q, k, v, heads, real, r))


def discriminative(module, f_v, f_l, real_cells, real_words):
    """Eq. 1-8. Returns f_disv and φ_sim."""
    f_linfo = mca(module.match_attention, f_v, f_l, f_l, real_words)  # Eq. 1
    a, b = affine(module.match_text, f_linfo), affine(module.match_image, f_v)
    phi = (a / a.norm(dim=1, keepdim=True) * b / b.norm(dim=1, keepdim=True)).sum(1)  # Eq. 2
    sigma, spread, lam = module.relevance.sigma, module.relevance.spread, module.relevance.balance
    phi_g = torch.exp(-((1 - phi) ** 2) / (2 * sigma**2))  # Eq. 3
    phi_l = torch.exp(-(1 - phi).abs() / spread)  # Eq. 4
    phi_v = lam * phi_g + (1 - lam) * phi_l  # Eq. 5
    f_linfo = mca(module.guide_attention, f_v, f_l, f_l, real_words)
    f_mv = (f_linfo @ module.alpha.weight.T) * f_v + f_linfo @ module.beta.weight.T  # Eq. 6
    f_lcv = mharpe(module.context_attention, f_mv, f_mv, f_v, real_cells)  # Eq. 7
    summed = norm(module.image_norm, f_v) + norm(module.context_norm, f_lcv)
    return summed * phi_v[:, None], phi  # Eq. 8


def algorithm_1(x, e, s, c, k, tau, train, alpha=0.4, epsilon=1e-5):
    """Returns Q and the new E, S and C. τ is in units of the square root of the width."""
    w = torch.zeros(len(x), len(e), dtype=x.dtype)
    for i in range(len(x)):
        d = torch.stack([x[i] @ x[i] + e[j] @ e[j] - 2 * x[i] @ e[j] for j in range(len(e))])
        near = sorted(range(len(e)), key=lambda j: d[j].item())[:k]
        shares = torch.exp(-(d[near] - d.min()) / (tau * math.sqrt(x.shape[1])))
        w[i, near] = shares / shares.sum()
    if train:
        s = (1 - alpha) * s + alpha * w.detach().sum(0)
        c = (1 - alpha) * c + alpha * w.detach().T @ x
        s = (s + epsilon) / (s.sum() + len(s) * epsilon) * s.sum()
        e = c / s[:, None]
    return w @ e, e, s, c


def inheritance(module, f_disv):
    """Eq. 9-10, in eval mode."""
    bank, f_in = module.bank, affine(module.expand, f_disv)
    f_qt, *_ = algorithm_1(
        f_in, bank.prototypes, None, None, bank.num_neighbours, bank.temperature, train=False
    )
    t_s = affine(module.gate, torch.cat([f_qt, f_in], 1)).softmax(1)  # Eq. 9
    e_s, i_s = t_s[:, :1], t_s[:, 1:]
    return affine(module.contract, f_in * i_s + f_qt * e_s)  # Eq. 10


def decoder(module, f_q, f_v, f_l, real_cells, real_words):
    """Eq. 11-15. Returns a box for each stage."""
    f_vq, boxes = module.first_query[None], []
    for stage in module.stages:
        t_info = norm(stage.text_norm, mca(stage.text_attention, f_vq, f_l, f_l, real_words))
        v_info = norm(stage.image_norm, mca(stage.image_attention, t_info, f_q, f_v, real_cells))
        f_vqt = norm(stage.query_norm, f_vq + v_info)  # Eq. 13
        first, _, second = stage.feed_forward
        f_vq = norm(stage.output_norm, f_vqt + affine(second, affine(first, f_vqt).relu()))
        one, _, two, _, three = module.box_head
        hidden = affine(two, affine(one, norm(module.norm, f_vq)).relu()).relu()
        boxes.append(affine(three, hidden).sigmoid()[0])  # Eq. 15
    return torch.stack(boxes)


def giou(a_cxcywh, b_cxcywh):
    (ax0, ay0, ax1, ay1), (bx0, by0, bx1, by1) = (
        (x - w / 2, y - h / 2, x + w / 2, y + h / 2) for x, y, w, h in (a_cxcywh, b_cxcywh)
    )
    both = max(0, min(ax1, bx1) - max(ax0, bx0)) * max(0, min(ay1, by1) - max(ay0, by0))
    union = (ax1 - ax0) * (ay1 - ay0) + (bx1 - bx0) * (by1 - by0) - both
    hull = (max(ax1, bx1) - min(ax0, bx0)) * (max(ay1, by1) - min(ay0, by0))
    return both / union - (hull - union) / hull


def loss(stage_boxes, truth):
    """Eq. 16, on lists of numbers."""
    return sum(
        5 * sum(abs(p - t) for p, t in zip(box, truth, strict=True)) + 2 * (1 - giou(box, truth))
        for box in stage_boxes
    )
