"""The same models in ordinary PyTorch, at the same sizes. Every mention is encoded."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from speed.torch_layers import (
    Additive,
    Cnn,
    Fastformer,
    Interests,
    LanguageModel,
    Personal,
    SelfAttention,
    Text,
    network,
    pool,
)

TABLE_OF = {
    **{"title": "words", "category": "categories", "subcategory": "categories"},
    **{"entities": "entities", "word_entities": "entities", "word_contexts": "contexts"},
}
WIDTHS = {
    "nrms": 300,
    "mins": 300,
    "lstur_ini": 900,
    "lstur_con": 900,
    "miner": 300,
    "fastformer": 256,
}
# The models that have a twin here. The benchmark times any other alone.
TWINS = (
    "npa",
    "naml",
    "nrms",
    "lstur_ini",
    "lstur_con",
    "cennewsrec",
    "mins",
    "dkn",
    "caum",
    "tanr",
    "miner",
    "fastformer",
)
TOPIC, PIECES = "category_index", "title_pieces"


class News(nn.Module):
    def __init__(self, model: str, words: int, entities: int) -> None:
        super().__init__()
        self.model, width = model, 300 if model in WIDTHS else 400
        if model == "npa":
            self.title, self.personal = Text(Cnn(words, 400, 3, padding=1)), Personal()
        elif model == "dkn":
            self.transform = nn.Linear(entities, words)
            self.cnns = nn.ModuleList(Cnn(3 * words, 100, window) for window in range(1, 5))
        elif model == "caum":
            self.title = Text(SelfAttention(words, 300, 20), Additive(300))
            self.entities = Text(SelfAttention(entities, 100, 20), Additive(100))
            self.category, self.join = nn.Linear(100, 100), nn.Linear(500, 400)
        elif model == "fastformer":
            self.project, self.title = (
                nn.Linear(words, 256),
                Text(Fastformer(256, 16), Additive(256)),
            )
        elif model in ("nrms", "mins", "miner"):
            self.title = Text(SelfAttention(words, 300, 15), Additive(300))
        else:
            more = [SelfAttention(400, 400, 20)] if model == "cennewsrec" else []
            self.title = Text(Cnn(words, width, 3, padding=1), *more, Additive(width))
        if model in ("naml", "mins"):
            self.categories = nn.ModuleList(nn.Linear(100, width) for _ in range(2))
            self.views = Additive(width)

    def forward(self, article: Mapping[str, tuple[Tensor, Tensor]], user: Tensor) -> Tensor:
        words, mask = article["title"]
        if self.model == "dkn":
            known = [
                self.transform(article[f"word_{kind}"][0]).tanh()
                for kind in ("entities", "contexts")
            ]
            steps = torch.cat([words, *known], -1)
            return torch.cat([cnn(steps).amax(1) for cnn in self.cnns], -1)
        title = self.title(self.project(words) if self.model == "fastformer" else words, mask)
        labels = [article[name][0][:, 0] for name in ("category", "subcategory") if name in article]
        if self.model == "npa":
            return self.personal(self.title.drop(title), mask, user)
        if self.model == "caum":
            views = [title, self.entities(*article["entities"]), self.category(labels[0]).relu()]
            return self.join(torch.cat(views, -1))
        if self.model in ("naml", "mins"):
            views = [
                dense(label).relu() for dense, label in zip(self.categories, labels, strict=True)
            ]
            return self.views(torch.stack([title, *views], 1))
        return torch.cat([title, *labels], -1)


class User(nn.Module):
    def __init__(self, model: str) -> None:
        super().__init__()
        self.model, width = model, WIDTHS.get(model, 400)
        if heads := {"nrms": 15, "cennewsrec": 20, "mins": 6, "caum": 20}.get(model):
            self.context: nn.Module = SelfAttention(width, width, heads)
        if model == "fastformer":
            self.context = Fastformer(width, 16)
        if model in ("naml", "nrms", "cennewsrec", "mins", "tanr", "fastformer"):
            self.attention = Additive(width)
        if state := {"lstur_ini": 900, "lstur_con": 450, "cennewsrec": 400}.get(model):
            self.gru = nn.GRU(width, state, batch_first=True)
        if model == "npa":
            self.personal = Personal()
        if model == "cennewsrec":
            self.terms = Additive(width)
        if model == "mins":
            self.grus = nn.ModuleList(nn.GRU(50, 50, batch_first=True) for _ in range(6))
        if model == "dkn":
            self.weigh, self.rate = network(800, 16, nn.ReLU()), network(800, 16, nn.ReLU())
        if model == "caum":
            self.local, self.mix, self.join, self.hidden = (
                nn.Linear(inputs, 400) for inputs in (1600, 800, 800, 800)
            )
            self.weigh, self.drop = network(400, 256, nn.Tanh()), nn.Dropout(0.2)

    def forward(self, clicks: Tensor, mask: Tensor, user: Tensor, candidate: Tensor) -> Tensor:
        match self.model:
            case "npa":
                return self.personal(clicks, mask, user)
            case "naml" | "tanr":
                return self.attention(clicks, mask)
            case "nrms" | "fastformer":
                return self.attention(self.context(clicks, mask), mask)
            case "lstur_ini":
                return self._final(clicks, mask, user[None])
            case "lstur_con":
                return torch.cat([self._final(clicks, mask), user], -1)
            case "cennewsrec":
                older = (mask.sum(1, keepdim=True) - 20).clamp(min=0)
                recent = older + torch.arange(20, device=mask.device)
                short = self._final(
                    clicks.take_along_dim(recent[..., None], 1), mask.gather(1, recent)
                )
                long = self.attention(self.context(clicks, mask), mask)
                return self.terms(torch.stack([long, short], 1))
            case "mins":
                channels = zip(self.grus, self.context(clicks, mask).chunk(6, -1), strict=True)
                return self.attention(
                    torch.cat([gru(steps)[0] for gru, steps in channels], -1), mask
                )
        candidate = candidate[:, None].expand_as(clicks)
        if self.model == "dkn":
            return pool(clicks, self.weigh(torch.cat([candidate, clicks], -1)), mask)
        clicks, candidate = self.drop(clicks), self.drop(candidate)
        around = functional.pad(clicks, (0, 0, 1, 1))
        local = self.local(torch.cat([around[:, :-2], clicks, around[:, 2:], candidate], -1))
        attended = self.context(self.mix(torch.cat([candidate, clicks], -1)), mask)
        clicks = self.join(self.drop(torch.cat([local, attended], -1)))
        return pool(
            clicks, self.weigh(self.hidden(torch.cat([clicks, candidate], -1)).tanh()), mask
        )

    def _final(self, clicks: Tensor, mask: Tensor, start: Tensor | None = None) -> Tensor:
        lengths = mask.sum(1).cpu()
        packed = nn.utils.rnn.pack_padded_sequence(clicks, lengths, True, enforce_sorted=False)
        return self.gru(packed, start)[1][0]


class Recommender(nn.Module):
    """`tables` has each embedding's size, and under TOPIC the number of categories."""

    def __init__(
        self,
        model: str,
        fusion: str,
        tables: Mapping[str, tuple[int, int]],
        language_model: tuple[str, int] | None = None,
    ) -> None:
        super().__init__()
        sizes, is_early = dict(tables), fusion == "early"
        topics = sizes.pop(TOPIC, (0,))[0]
        self.tables = nn.ModuleDict({name: nn.Embedding(*size) for name, size in sizes.items()})
        self.reader = LanguageModel(*language_model) if language_model else None
        if not self.reader:
            self.news = News(model, tables["words"][1], tables.get("entities", (0, 0))[1])
        self.topics = nn.Linear(400, topics) if model == "tanr" else None
        self.interests = Interests(300, topics) if is_early and model == "miner" else None
        self.user = User(model) if is_early and not self.interests else None
        self.aware = is_early and model in ("dkn", "caum", "miner")
        self.cacheable = not self.aware and model != "npa"
        self.auxiliary_loss: Tensor | float = 0.0

    def encode_news(self, fields: Mapping[str, Tensor], users: Tensor) -> Tensor:
        if self.reader:
            return self.reader(fields[PIECES].clamp(min=0), fields[PIECES] >= 0)
        article = {
            name: (self._look_up(TABLE_OF[name], ids), _never_empty(ids != 0))
            for name, ids in fields.items()
            if name != TOPIC
        }
        return self.news(article, self._user_vectors(users) if self.news.model == "npa" else users)

    def encode_users(self, clicks: Tensor, mask: Tensor, users: Tensor, shown: Tensor) -> Tensor:
        mask = _never_empty(mask)
        if self.user is None:
            return (clicks * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return self.user(clicks, mask, self._user_vectors(users), shown)

    def forward(self, fields: Mapping[str, Tensor], batch: Mapping[str, Tensor]) -> Tensor:
        """A score for each of the batch's `candidates`, whose impressions are its `owners`."""
        mask, users, owners = batch["mask"], batch["users"], batch["owners"]
        mentions = torch.cat([batch["history"][mask], batch["candidates"]])
        readers = torch.cat([users[:, None].expand_as(mask)[mask], users[owners]])
        vectors = self.encode_news({name: ids[mentions] for name, ids in fields.items()}, readers)
        clicks = vectors.new_zeros(*mask.shape, vectors.shape[-1])
        clicks[mask], shown = vectors[: -len(owners)], vectors[-len(owners) :]
        if self.topics and self.training:
            topics = fields[TOPIC][mentions]
            self.auxiliary_loss = 0.2 * functional.cross_entropy(self.topics(vectors), topics)
        if self.interests:
            articles = torch.cat([batch["history"][owners], batch["candidates"][:, None]], 1)
            real = _never_empty(mask)[owners]
            readers = self.interests(clicks[owners], real, shown, fields[TOPIC][articles])
            self.auxiliary_loss = 0.1 * self.interests.loss
            return (readers * shown).sum(-1)
        if not self.aware:
            return (self.encode_users(clicks, mask, users, shown)[owners] * shown).sum(-1)
        readers = self.encode_users(clicks[owners], mask[owners], users[owners], shown)
        if self.user and self.user.model == "dkn":
            return self.user.rate(torch.cat([shown, readers], -1))
        return (readers * shown).sum(-1)

    def _user_vectors(self, ids: Tensor) -> Tensor:
        return next(
            (self._look_up(name, ids) for name in self.tables if name.startswith("users")), ids
        )

    def _look_up(self, table: str, ids: Tensor) -> Tensor:
        return self.tables[table](ids.clamp(max=self.tables[table].num_embeddings - 1))


def _never_empty(mask: Tensor) -> Tensor:
    return mask | (torch.arange(mask.shape[1], device=mask.device) == 0)
