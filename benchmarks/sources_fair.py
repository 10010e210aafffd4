"""Fair training on Adult for demographic parity by sex, beside Fairlearn, on the same split."""

import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
from fairlearn.postprocessing import ThresholdOptimizer
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from assay.schemas.fair_training import FairOptions
from assay_engine.job import Context, InputFile
from assay_engine.training.fair.job import run_fair
from benchmarks.harness import print_table, timed
from benchmarks.sources_data import adult

TRAINING_ROWS = 32_561


def ours(learner, train, test):
    """The whole job, with the export and the fairness audits."""
    options = FairOptions(label="income", protected="sex", learner=learner)
    files = [InputFile(path, path.name) for path in (train, test)]
    with tempfile.TemporaryDirectory() as output:
        model = run_fair(files[0], options, Context(Path(output)), test=files[1]).result.comparison[0]
    return model.accuracy, model.gap


def peer(model, *paths):
    train, test = map(pd.read_csv, paths)
    labels = [frame.pop("income") == ">50K" for frame in (train, test)]
    encoder = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    model.fit(encoder.fit_transform(train), labels[0].astype(int), sensitive_features=train["sex"])
    groups = {"sensitive_features": test["sex"]} if isinstance(model, ThresholdOptimizer) else {}
    decisions = pd.Series(model.predict(encoder.transform(test), random_state=0, **groups))
    return (decisions == labels[1]).mean(), abs(decisions.groupby(test["sex"]).mean().diff().iloc[1])


def main():
    logistic = LogisticRegression(max_iter=500)
    runs = {f"Assay, {name}": partial(ours, name) for name in ("regulariser", "resampling", "thresholds")}
    runs["Fairlearn, ThresholdOptimizer"] = partial(peer, ThresholdOptimizer(estimator=logistic))
    runs["Fairlearn, ExponentiatedGradient"] = partial(
        peer, ExponentiatedGradient(logistic, DemographicParity())
    )
    frame, rows = adult(), []
    with tempfile.TemporaryDirectory() as folder:
        train, test = Path(folder) / "train.csv", Path(folder) / "test.csv"
        frame[:TRAINING_ROWS].to_csv(train, index=False)
        frame[TRAINING_ROWS:].to_csv(test, index=False)
        for name, run in runs.items():
            (accuracy, gap), seconds = timed(partial(run, train, test))
            rows.append({"learner": name, "seconds": seconds, "accuracy": accuracy, "parity gap": gap})
    print_table(rows)


if __name__ == "__main__":
    main()
