"""Attention over pages and ragged batches, in NumPy, with the inputs that TVM's kernels take."""

import numpy as np

from support.running import noise

PAGE, THETA, ROPE_SCALE, SM_SCALE = 16, 1e4, 0.5, 0.17
SPARE_NODES = 64
"""On a GPU, tree attention reads the nodes of a whole tile of rows, even past the end."""


def rotate(x, positions, divisors=1):
    """RoPE on the last axis, with a position for each entry of the first."""
    width = x.shape[-1]
    rates = THETA ** -(np.arange(width) * 2 % width / width) / divisors
    angles = (positions * ROPE_SCALE)[:, None, None] * rates
    low, high = np.split(x.astype("float64"), 2, -1)
    turned = x * np.cos(angles) + np.concatenate([-high, low], -1) * np.sin(angles)
    return turned.astype(x.dtype)


def attend(q, k, v, mask, scale=SM_SCALE):
    """The output, and the logarithm to base 2 of each row's sum."""
    k, v = (each.astype("float64").repeat(q.shape[1] // k.shape[1], 1) for each in (k, v))
    weights = np.exp(np.einsum("qhd,khd->qhk", q.astype("float64"), k) * scale) * mask[:, None]
    sums = weights.sum(-1)
    return np.einsum("qhk,khd->qhd", weights / sums[..., None], v), np.log2(sums)


def offsets(lengths):
    return np.cumsum([0, *lengths]).astype("int32")


def causal_mask(rows, columns):
    return np.tri(rows, columns, columns - rows, bool)


def random_tree(count):
    """Each node's interval in a walk of the tree, and which nodes each may see."""
    rng, sees = np.random.default_rng(count), np.eye(count, dtype=bool)
    for node in range(1, count):
        sees[node] |= sees[rng.integers(node)]
    walk = sorted(range(count), key=lambda node: np.flatnonzero(sees[node]).tolist())
    first = np.argsort(walk)
    return np.stack([first, first + sees.sum(0)], 1).astype("int32"), sees


class Batch:
    """Sequences of unlike lengths. `named` has every argument that any kernel takes."""

    def __init__(self, queries, keys, heads, kv_heads, width, dtype, window=False, latent=0):
        rng, self.queries, self.keys = np.random.default_rng(0), queries, keys
        self.q = noise(sum(queries), heads, width, dtype=dtype)
        self.k = noise(sum(keys), kv_heads, width, dtype=dtype, seed=1)
        self.v = self.k[..., :latent] if latent else noise(*self.k.shape, dtype=dtype, seed=2)
        # With a window, some slots after the first two are stale.
        sink, skipped = (2, 5) if window else (0, 0)
        counts = [-(-(each + skipped - sink) // PAGE) for each in keys]
        table = rng.permutation(sum(counts) + 2)[2:].astype("int32")
        pages = noise(len(table) + 2, 2, kv_heads, PAGE, width, dtype=dtype)
        for start, first, length in zip(offsets(keys), offsets(counts), keys):
            for at in range(length):
                page, slot = divmod(at if at < sink else at - sink + skipped, PAGE)
                pages[table[first + page], 0, :, slot] = self.k[start + at]
                pages[table[first + page], 1, :, slot, : latent or width] = self.v[start + at]
        last = np.int32([(each + skipped - sink - 1) % PAGE + 1 for each in keys])
        lengths = np.stack([last, last * 0 + skipped, last * 0 + sink]) if window else last
        self.first_keys = rng.integers(0, 9, len(keys)).astype("int32")
        self.positions = rng.integers(0, 50, sum(queries)).astype("int32")
        self.trees = list(map(random_tree, queries))
        intervals = np.concatenate([each for each, _ in self.trees])
        self.named = {
            **dict.fromkeys(("q", "Q"), self.q),
            "k": self.k,
            "v": self.v,
            "pages": pages[:, 0, 0].copy() if latent else pages,
            **dict.fromkeys(("q_indptr", "mn_indptr", "tree_order_indptr"), offsets(queries)),
            "kv_indptr": offsets(keys),
            **dict.fromkeys(("page_indptr", "page_table_indptr"), offsets(counts)),
            **dict.fromkeys(("page_values", "page_table_values"), table),
            **dict.fromkeys(("mask", "tree_order"), np.pad(intervals, [(0, SPARE_NODES), (0, 0)])),
            "length_info": lengths,
            "k_rope_pos_offset": self.first_keys,
            "q_rope_position": self.positions,
            "output": np.zeros((*self.q.shape[:2], latent or width), dtype),
            "lse": np.zeros(self.q.shape[:2], "float32"),
            "rope_scale": ROPE_SCALE,
            "rope_theta": THETA,
            "sm_scale": SM_SCALE,
        }

    def expected(self, masking, rotates):
        parts = []
        for at, (rows, columns) in enumerate(zip(self.queries, self.keys)):
            own, theirs = (slice(*offsets(n)[at : at + 2]) for n in (self.queries, self.keys))
            q, k, mask = self.q[own], self.k[theirs], np.ones((rows, columns), bool)
            if rotates:
                q = rotate(q, self.positions[own])
                k = rotate(k, self.first_keys[at] + np.arange(columns))
            if masking == "tree":
                mask[:, columns - rows :] = self.trees[at][1]
            mask = causal_mask(rows, columns) if masking == "causal" else mask
            parts.append(attend(q, k, self.v[theirs], mask))
        return dict(zip(("output", "lse"), map(np.concatenate, zip(*parts))))
