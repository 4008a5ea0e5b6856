import numpy as np
from support import training


def test_a_run_that_ends_worse_than_it_began_returns_the_weights_it_began_with(shards, tmp_path):
    scored = {"eval_dataset": shards / "validation"}
    parent = training.train(shards, tmp_path / "parent", **scored, max_steps=20, learning_rate=0.02)
    harmful = {"model_name_or_path": tmp_path / "parent", "pretrained_model_config": None}
    harmful |= {"config_overrides": (), "learning_rate": 3.0, "max_steps": 3, **scored}

    results = training.train(shards, tmp_path / "default", **harmful)
    assert (results["best_step"], results["eval_loss"]) == (0, parent["eval_loss"])
    assert results["last_eval_loss"] > parent["eval_loss"]
    found = training.weights(tmp_path / "default")
    for name, weight in training.weights(tmp_path / "parent").items():
        np.testing.assert_array_equal(found[name], weight)

    last = training.train(shards, tmp_path / "last", **harmful, load_best_model_at_end=False)
    assert last["eval_loss"] == results["last_eval_loss"] and "best_step" not in last
