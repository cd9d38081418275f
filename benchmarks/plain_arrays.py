"""The workloads as one would write them with CuPy or NumPy, one array operation at a time.

Each takes the array module and then the program's arguments, flattened, and gives a list of results. The training
steps of the ResNet and the GPT are missing: CuPy has neither gradients nor convolutions.
"""


def _softmax(xp, x):
    e = xp.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def _normalize(xp, x, axes):
    return (x - x.mean(axes, keepdims=True)) / xp.sqrt(x.var(axes, keepdims=True) + 1e-5)


def _sigmoid(xp, x):
    return 1 / (1 + xp.exp(-x))


def gelu(xp, x):
    return [0.5 * x * (1 + xp.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))]


def softmax(xp, x):
    return [_softmax(xp, x)]


def layer_norm(xp, x, scale, bias):
    return [_normalize(xp, x, -1) * scale + bias]


def rms_swiglu_bf16(xp, x, gate, scale):
    wide = gate.astype("float32")
    h = wide * _sigmoid(xp, wide) * x.astype("float32")
    return [(h / xp.sqrt((h * h).mean(-1, keepdims=True) + 1e-6) * scale.astype("float32")).astype(x.dtype)]


def adam_update(xp, param, grad, m, v):
    m, v = 0.9 * m + 0.1 * grad, 0.999 * v * v + 0.001 * grad * grad
    return [param - 1e-3 * m / (xp.sqrt(v) + 1e-3), m, v]


def batch_norm(xp, x, scale, bias):
    return [xp.maximum(_normalize(xp, x, (0, 1, 2)) * scale + bias, 0)]


def transpose_add(xp, a, b):
    return [xp.add(a.T, b, out=xp.empty_like(b))]


def nbody(xp, position, mass):
    delta = position[None] - position[:, None]
    weight = mass**2 * ((delta**2).sum(-1) + 0.1) ** -1.5
    return [(delta * weight[..., None]).sum(1)]


def dropout(xp, x, seed):
    """With JAX's Threefry, so that the same elements are dropped."""
    key = seed.astype("uint32").reshape(1)
    keys, b = [key * 0, key, key ^ 0x1BD11BDA], xp.arange(x.size, dtype="uint32") + key
    a = xp.zeros_like(b)
    for group in range(1, 6):
        for shift in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            a = a + b
            b = (b << shift | b >> (32 - shift)) ^ a
        a, b = a + keys[group % 3], b + (keys[(group + 1) % 3] + group)
    uniform = ((a ^ b) >> 9 | 0x3F800000).view("float32") - 1
    return [xp.where(uniform.reshape(x.shape) < 0.9, x / 0.9, 0)]


def embedding_grad(xp, table, ids):
    gradient = xp.zeros_like(table)
    xp.add.at(gradient, ids, 1 - xp.tanh(table[ids]) ** 2)
    return [gradient]


def heat_loop(xp, grid, steps=200):
    u = grid.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return [u]


def lstm_scan(xp, inputs, w):
    h, c, outputs = xp.zeros_like(inputs[0]), xp.zeros_like(inputs[0]), []
    for x in inputs:
        i, f, g, o = xp.split(xp.concatenate([x, h], -1) @ w * len(w) ** -0.5, 4, -1)
        c = _sigmoid(xp, f) * c + _sigmoid(xp, i) * xp.tanh(g)
        h = _sigmoid(xp, o) * xp.tanh(c)
        outputs.append(h)
    return [xp.stack(outputs)]


def attention(xp, q, k, v):
    scores = q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5
    return [_softmax(xp, xp.where(xp.tri(q.shape[-2], dtype=bool), scores, -1e9)) @ v]


def mlp_train(xp, w0, w1, w2, x, labels):
    s0, s1, s2 = (len(w) ** -0.5 for w in (w0, w1, w2))
    h0 = xp.tanh(x @ w0 * s0)
    h1 = xp.tanh(h0 @ w1 * s1)
    p, is_label = _softmax(xp, h1 @ w2 * s2), (labels[:, None] == xp.arange(w2.shape[1])).astype("float32")
    d2 = (p - is_label) * (s2 / len(x))
    d1 = d2 @ w2.T * (1 - h1 * h1) * s1
    d0 = d1 @ w1.T * (1 - h0 * h0) * s0
    return [-(xp.log(p) * is_label).sum() / len(x), x.T @ d0, h0.T @ d1, h1.T @ d2]
