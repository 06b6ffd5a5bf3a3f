import jax
import jax.numpy as jnp
import pytest
from helpers import ONE_GROUP, Rig, load, tiny_config
from mind_files import behavior_row, entity, news_row, write_folder

from nnr_jax import train
from nnr_jax.data.encoded import UNKNOWN
from nnr_jax.data.fields import Fields

BEHAVIORS = [
    behavior_row(1, "N0 N1", "N2-1 N3-0"),
    behavior_row(2, "N0", "N2-1 N3-0", user="U2", time="11/10/2019 1:00:00 AM"),
]
FIELDS = Fields(
    ("title", "entities", "word_entities", "word_contexts"), title_length=3, entities_length=2
)


@pytest.fixture
def paths(tmp_path):
    common = [entity("Qcommon", 0, "Ohio", confidence=0.9)]
    news = [news_row(f"N{n}", "Ohio votes", entities=common) for n in range(3)]
    others = [entity("Qrare", 0, "New York"), entity("Qunsure", 9, "Jets", confidence=0.5)]
    train = write_folder(
        tmp_path / "train", [*news, news_row("N3", "New York Jets", entities=others)], BEHAVIORS
    )
    (train / "entity_embedding.vec").write_text("Qcommon\t1\t2\t\nQrare\t3\t4\t\nQunsure\t5\t6\t\n")
    late = [entity("Qlate", 0, "Iowa"), entity("Qnone", 5, "Cubs")]
    test = write_folder(
        tmp_path / "test",
        [news_row(f"N{n}", "Iowa Cubs", entities=late) for n in range(4)],
        [behavior_row(1, "N0 N1", "N2-1 N3-0", user="U3")],
    )
    (test / "entity_embedding.vec").write_text("Qcommon\t1\t2\t\nQlate\t7\t8\t\n")
    return {"train": train, "test": test}


def test_common_entities_are_trained_rare_ones_frozen_and_unsure_ones_dropped(paths):
    logs, vocabularies = load(paths, FIELDS)
    articles = logs["train"].articles
    assert vocabularies["entities"].trained == ["Qcommon"]
    assert articles.fields["entities"][2:].tolist() == [[2, 0], [3, 0]]
    assert articles.fields["word_entities"][2:].tolist() == [[2, UNKNOWN, 0], [3, 3, UNKNOWN]]
    assert articles.frozen["entities"].tolist() == [[3, 4]]


def test_a_new_entity_takes_its_vector_from_its_own_folder(paths):
    articles = load(paths, FIELDS)[0]["test"].articles
    assert articles.fields["entities"][0].tolist() == [3, UNKNOWN]
    assert articles.frozen["entities"].tolist() == [[7, 8]]


def test_contexts_start_from_the_entity_vectors_unless_they_have_a_file(paths):
    assert load(paths, FIELDS)[1]["contexts"].initial_rows()[1].tolist() == [[1, 2]]
    (paths["train"] / "context_embedding.vec").write_text("Qcommon\t9\t9\t\n")
    assert load(paths, FIELDS)[1]["contexts"].initial_rows()[1].tolist() == [[9, 9]]


@pytest.mark.parametrize("name", ["dkn", pytest.param("caum", marks=pytest.mark.slow)])
def test_data_without_entities_trains_and_says_so(name, tmp_path, capsys):
    folder = write_folder(
        tmp_path / "data", [news_row(f"N{n}", f"word{n}") for n in range(4)], BEHAVIORS
    )
    paths = {"data.train": folder, "data.test": None, "data.word_vectors": None}
    results = train(tiny_config({"model": name, **paths, **ONE_GROUP}), tmp_path / "run")
    assert not results.diverged
    assert "entities: this view is empty" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "rate"), [("npa", 0.1), ("lstur_ini", 0.5), ("lstur_con", 0.5)])
def test_unseen_users_get_the_vector_that_training_also_used(name, rate):
    rig = Rig({"model": name})

    def vectors(ids, **rngs):
        (found,) = rig.recommender.apply(
            {"params": jax.device_put(rig.params)}, ids, rngs=rngs, method="user_vectors"
        ).values()
        return found

    assert not vectors(jnp.array([UNKNOWN])).any()
    assert vectors(jnp.array([2])).all()
    in_training = vectors(jnp.full(4000, 2), dropout=jax.random.key(0))
    assert (~in_training.any(axis=1)).mean() == pytest.approx(rate, abs=0.03)
    trained = set(rig.log.impressions.users.to_pylist())
    for log in (rig.logs["valid"], rig.logs["test"]):
        unseen = [user not in trained for user in log.impressions.users.to_pylist()]
        assert (log.user_ids == UNKNOWN).tolist() == unseen
        assert any(unseen)


def test_vectors_from_another_space_are_not_mixed_in(paths, capsys):
    (paths["test"] / "entity_embedding.vec").write_text("Qlate\t7\t8\t9\t\n")
    assert not load(paths, FIELDS)[0]["test"].articles.frozen
    assert "entity_embedding.vec is not used" in capsys.readouterr().out


def test_gaps_in_the_data_are_counted(paths, capsys):
    (paths["train"] / "entity_embedding.vec").write_text("Qcommon\t1\t2\t\n")
    news = [news_row("N0", ""), "N1\tnews\tnews\tIowa\tText\t\t\t"]
    rows = [behavior_row(n, "", f"N0-{n} N1-0", user="U3") for n in (0, 1)]
    write_folder(paths["test"], news, rows)
    load(paths, FIELDS)
    printed = capsys.readouterr().out
    assert "2 empty histories, 1 empty titles, 1 empty abstracts, 2 titles without ent" in printed
    assert "the metrics leave out 1 with one class only" in printed
    assert printed.splitlines()[-1].startswith("entities:")
    assert printed.splitlines()[-1].endswith("1 have none")
