"""The operators by their definitions. Each computes in float32, or in float64 if it is given that."""

import math

import torch
from torch import Tensor

EPS = 1e-6
GROUPS = 4
MOMENTUM = 0.1


def _unit_rms(x: Tensor) -> Tensor:
    return x * (x.square().mean(-1, keepdim=True) + EPS).rsqrt()


def _standardized(x: Tensor) -> Tensor:
    return _unit_rms(x - x.mean(-1, keepdim=True))


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return (_unit_rms(x.float()) * weight.float()).to(x.dtype)


def llama_rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    """Rounds before it applies the weight."""
    return _unit_rms(x.float()).to(x.dtype) * weight


def gemma_rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return (_unit_rms(x.float()) * (1 + weight.float())).to(x.dtype)


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return rms_norm(total, weight), total


def gated_rms_norm(x: Tensor, gate: Tensor, weight: Tensor) -> Tensor:
    return (_unit_rms(x.float()) * weight.float() * swish(gate.float())).to(x.dtype)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return (_standardized(x.float()) * weight.float() + bias.float()).to(x.dtype)


def group_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Of (batch, channels, length)."""
    y = _standardized(x.float().reshape(x.shape[0], GROUPS, -1)).reshape(x.shape)
    return (y * weight.float()[:, None] + bias.float()[:, None]).to(x.dtype)


def batch_norm(x: Tensor, running_mean: Tensor, running_var: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Of (batch, channels, length), in training."""
    mean = x.float().mean((0, 2))
    centered = x.float() - mean[:, None]
    variance = centered.square().mean((0, 2))
    count = x.shape[0] * x.shape[2]
    running_mean.copy_((1 - MOMENTUM) * running_mean + MOMENTUM * mean.detach())
    running_var.copy_((1 - MOMENTUM) * running_var + MOMENTUM * count / (count - 1) * variance.detach())
    return (centered * ((variance + EPS).rsqrt() * weight)[:, None] + bias[:, None]).to(x.dtype)


def l2_norm(x: Tensor) -> Tensor:
    return (x.float() * (x.float().square().sum(-1, keepdim=True) + EPS).rsqrt()).to(x.dtype)


def dynamic_tanh(x: Tensor, alpha: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return ((alpha.float() * x.float()).tanh() * gamma.float() + beta.float()).to(x.dtype)


def swish(x: Tensor) -> Tensor:
    return (x.float() * x.float().sigmoid()).to(x.dtype)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return (swish(gate.float()) * up.float()).to(gate.dtype)


def geglu(gate: Tensor, up: Tensor) -> Tensor:
    """With the tanh form of GELU."""
    x = gate.float()
    gelu = 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())
    return (gelu * up.float()).to(gate.dtype)


def relu_squared(x: Tensor) -> Tensor:
    return x.float().relu().square().to(x.dtype)


def softmax(x: Tensor) -> Tensor:
    return x.float().softmax(-1).to(x.dtype)


def embedding(table: Tensor, index: Tensor) -> Tensor:
    return table.float()[index].to(table.dtype)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.float().chunk(2, -1)
    return torch.cat((a * cos.float() - b * sin.float(), b * cos.float() + a * sin.float()), -1).to(x.dtype)


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Of (batch, length, heads, width), with tables of (length, width / 2)."""
    return _rotated(x, cos[:, None], sin[:, None])


def llama_rotary(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """Of (batch, heads, length, width), with tables of (1, length, width) whose two halves are equal."""
    cos, sin = cos.chunk(2, -1)[0], sin.chunk(2, -1)[0]
    return _rotated(q, cos, sin), _rotated(k, cos, sin)


def token_losses(logits: Tensor, target: Tensor) -> Tensor:
    """Cross entropy in float32, which is 0 where the target is negative."""
    chosen = logits.float().log_softmax(-1).gather(-1, target.clamp(min=0)[:, None])[:, 0]
    return -chosen * (target >= 0)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return (token_losses(logits, target).sum() / (target >= 0).sum()).to(logits.dtype)


def unreduced_cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return token_losses(logits, target).to(logits.dtype)


def linear_cross_entropy(x: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    return cross_entropy((x @ weight.T).float(), target)


def kl_divergence(log_q: Tensor, p: Tensor) -> Tensor:
    """The mean over the rows, in float32."""
    return (p.float().xlogy(p.float()) - p.float() * log_q.float()).sum(-1).mean()


def js_divergence(log_q: Tensor, log_p: Tensor) -> Tensor:
    x, y = log_q.float(), log_p.float()
    log_mixture = x.logaddexp(y) - math.log(2)
    return ((x.exp() * (x - log_mixture) + y.exp() * (y - log_mixture)).sum(-1).mean() / 2).to(log_q.dtype)


def attention(q: Tensor, k: Tensor, v: Tensor, is_causal: bool) -> Tensor:
    """Of (batch, heads, length, width)."""
    scores = q.float() @ k.float().mT / math.sqrt(q.shape[-1])
    if is_causal:
        future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
        scores = scores.masked_fill(future, -math.inf)
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


def linear_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Causal, of (batch, length, heads, width) as the recurrences below are."""
    queries, keys, values = (x.float().transpose(1, 2) for x in (q, k, v))
    return ((queries @ keys.mT).tril() @ values / math.sqrt(q.shape[-1])).transpose(1, 2).to(q.dtype)


def gated_linear_attention(q: Tensor, k: Tensor, v: Tensor, log_gate: Tensor) -> Tensor:
    state = q.float().new_zeros(())
    outputs = []
    for query, key, value, gate in zip(*(x.float().unbind(1) for x in (q, k, v, log_gate.float().exp())), strict=True):
        state = state * gate[..., None] + key[..., None] * value[..., None, :]
        outputs.append((query[..., None] * state).sum(-2))
    return (torch.stack(outputs, 1) / math.sqrt(q.shape[-1])).to(q.dtype)


def delta_rule(q: Tensor, k: Tensor, v: Tensor, beta: Tensor) -> Tensor:
    """With queries and keys scaled to length 1."""
    state = q.float().new_zeros(())
    outputs = []
    for query, key, value, rate in zip(*(x.float().unbind(1) for x in (l2_norm(q), l2_norm(k), v, beta)), strict=True):
        correction = rate[..., None] * (value - (key[..., None] * state).sum(-2))
        state = state + key[..., None] * correction[..., None, :]
        outputs.append((query[..., None] * state).sum(-2))
    return (torch.stack(outputs, 1) / math.sqrt(q.shape[-1])).to(q.dtype)


def gated_recurrence(x: Tensor, log_gate: Tensor) -> Tensor:
    """Of (batch, length, width)."""
    states = [x.float().new_zeros(())]
    for value, gate in zip(x.float().unbind(1), log_gate.float().exp().unbind(1), strict=True):
        states.append(states[-1] * gate + value)
    return torch.stack(states[1:], 1).to(x.dtype)
