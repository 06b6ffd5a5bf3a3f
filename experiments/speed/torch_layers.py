"""The layers of the PyTorch baseline."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def pool(steps: Tensor, logits: Tensor, mask: Tensor) -> Tensor:
    weights = logits.masked_fill(~mask, -1e4).softmax(-1)
    return torch.bmm(weights[:, None], steps)[:, 0]


def network(inputs: int, hidden: int, activation: nn.Module) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, hidden), activation, nn.Linear(hidden, 1), nn.Flatten(-2)
    )


class Additive(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.importance = network(width, 200, nn.Tanh())

    def forward(self, steps: Tensor, mask: Tensor | None = None) -> Tensor:
        logits = self.importance(steps)
        return pool(steps, logits, torch.ones_like(logits).bool() if mask is None else mask)


class Personal(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = (nn.Linear(50, 200), nn.ReLU(), nn.Dropout(0.2), nn.Linear(200, 400), nn.Tanh())
        self.query = nn.Sequential(nn.Dropout(0.2), *layers)

    def forward(self, steps: Tensor, mask: Tensor, user: Tensor) -> Tensor:
        return pool(steps, torch.bmm(steps, self.query(user)[..., None])[..., 0], mask)


class SelfAttention(nn.Module):
    def __init__(self, inputs: int, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.project = heads, nn.Linear(inputs, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, steps: Tensor, mask: Tensor) -> Tensor:
        parts = self.project(steps).unflatten(-1, (3, self.heads, -1))
        query, key, value = parts.permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, mask[:, None, None])
        return self.output(attended.transpose(1, 2).flatten(2))


class Cnn(nn.Conv1d):
    def forward(self, steps: Tensor, mask: Tensor | None = None) -> Tensor:
        return super().forward(steps.transpose(1, 2)).transpose(1, 2).relu()


class Text(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers, self.drop = nn.ModuleList(layers), nn.Dropout(0.2)

    def forward(self, steps: Tensor, mask: Tensor) -> Tensor:
        for layer in self.layers:
            steps = layer(self.drop(steps), mask)
        return steps


class Fastformer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.positions, self.drop = nn.Embedding(128, width), nn.Dropout(0.2)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.query, self.key, self.output = (nn.Linear(width, width) for _ in range(3))
        self.probes = nn.Parameter(torch.randn(2, heads, width // heads))
        self.feed = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, steps: Tensor, mask: Tensor) -> Tensor:
        def summarise(vectors: Tensor, probe: Tensor) -> Tensor:
            heads = vectors.unflatten(-1, probe.shape)
            logits = (heads * probe).sum(-1) / probe.shape[1] ** 0.5
            weights = logits.masked_fill(~mask[..., None], -1e4).softmax(1)
            return (weights[..., None] * heads).sum(1, keepdim=True).flatten(2)

        steps = self.drop(self.norms[0](steps + self.positions.weight[: steps.shape[1]]))
        queries = self.query(steps)
        key = summarise(summarise(queries, self.probes[0]) * self.key(steps), self.probes[1])
        steps = self.norms[1](steps + self.drop(self.output(key * queries) + queries))
        return self.norms[2](steps + self.drop(self.feed(steps))) * steps.shape[-1] ** -0.25


class Interests(nn.Module):
    """MINER's, for one candidate a row. `loss` is the last call's disagreement."""

    def __init__(self, width: int, categories: int) -> None:
        super().__init__()
        self.codes = nn.Sequential(
            nn.Linear(width, 200, False), nn.Tanh(), nn.Linear(200, 32, False)
        )
        self.target, self.categories = nn.Linear(width, width, False), nn.Embedding(categories, 100)
        self.weight = nn.Parameter(torch.ones(()))

    def forward(self, clicks: Tensor, mask: Tensor, candidate: Tensor, topics: Tensor) -> Tensor:
        """`topics` are the clicks' categories and then the candidate's."""
        vectors = functional.normalize(self.categories(topics), dim=-1)
        logits = self.codes(clicks) + self.weight * (vectors[:, :-1] @ vectors[:, -1, :, None])
        interests = logits.masked_fill(~mask[..., None], -1e4).softmax(1).transpose(1, 2) @ clicks
        self.loss = functional.normalize(interests, dim=-1).mean(1).square().sum(-1).mean()
        shares = (functional.gelu(self.target(interests)) @ candidate[..., None]).softmax(1)
        return (shares * interests).sum(1)


class LanguageModel(nn.Module):
    """The model of the transformers library, with its lower layers frozen, and a linear head."""

    def __init__(self, name: str, tuned_layers: int) -> None:
        from transformers import AutoModel

        super().__init__()
        self.model = AutoModel.from_pretrained(name, add_pooling_layer=False).requires_grad_(False)
        layers, width = self.model.encoder.layer, self.model.config.hidden_size
        layers[len(layers) - tuned_layers :].requires_grad_(True).train()
        self.head = nn.Linear(width, width)

    def forward(self, pieces: Tensor, mask: Tensor) -> Tensor:
        states = self.model(pieces, attention_mask=mask).last_hidden_state
        return self.head(functional.normalize((states * mask[..., None]).sum(1)))
