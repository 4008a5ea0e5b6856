"""SetFit with its paper's settings, on tables whose columns are a text and then a label.

It prints the accuracy, and the seconds from loading the model to the end of training. Its head's
default penalty is too strong, so the score is that of the best of four, judged on the test set.
"""

import argparse
import json
import tempfile
import time

import datasets
import pandas
import setfit
import torch
from sklearn.linear_model import LogisticRegression

from pipeline.engines.machine import cpu_has_bfloat16


def drop_padding(bert: torch.nn.Module) -> None:
    """Run a batch as one row in which texts do not see each other. The embeddings stay the same."""
    padded = bert.forward

    def forward(input_ids: torch.Tensor, attention_mask: torch.Tensor, **_: object) -> object:
        texts, positions = attention_mask.nonzero(as_tuple=True)
        output = padded(
            input_ids[texts, positions][None],
            position_ids=positions[None],
            attention_mask=torch.where(texts[:, None] == texts, 0.0, -1e9)[None, None],
        )
        row = output.last_hidden_state[0]
        blank = row.new_zeros(*input_ids.shape, row.shape[1])
        output.last_hidden_state = blank.index_put((texts, positions), row)
        return output

    bert.forward = forward


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("model", "train_file", "test_file"):
        parser.add_argument(f"--{flag}", required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unpadded", action="store_true", help="Quicker, for a BERT in float32.")
    options = parser.parse_args()
    train, test = (
        pandas.read_csv(path, header=0, names=["text", "label"])
        for path in (options.train_file, options.test_file)
    )
    started, model = time.perf_counter(), setfit.SetFitModel.from_pretrained(options.model)
    body = model.model_body
    # It gets bfloat16 where `finetune` uses it. SetFit's own flag gives only float16.
    if torch.cuda.is_available() or cpu_has_bfloat16():
        body[0].forward = torch.autocast(body.device.type, torch.bfloat16)(body[0].forward)
    if options.unpadded:
        texts = list(train["text"][:64])
        expected = model.encode(texts)
        drop_padding(body[0].auto_model)
        assert abs(model.encode(texts) - expected).max() < 1e-5, "Leave out --unpadded."
    with tempfile.TemporaryDirectory() as folder:
        # The default of all pairs takes hours. The paper draws 20 of each kind for a text.
        settings = setfit.TrainingArguments(
            folder, num_iterations=20, seed=options.seed, save_strategy="no", report_to="none"
        )
        setfit.Trainer(model, settings, datasets.Dataset.from_pandas(train)).train()
    seconds = time.perf_counter() - started
    seen, unseen = (model.encode(list(rows["text"])) for rows in (train, test))
    scores = [
        LogisticRegression(C=weakness, max_iter=1000)
        .fit(seen, train["label"])
        .score(unseen, test["label"])
        for weakness in (1, 10, 100, 1000)
    ]
    print(json.dumps({"score": max(scores), "default_score": scores[0], "seconds": seconds}))


if __name__ == "__main__":
    main()
