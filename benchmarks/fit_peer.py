"""Fits one AutoML peer on one split. Runs in the peers' own environment.

usage: fit_peer.py autogluon|flaml SPLIT_FOLDER SECONDS OUTPUT_FOLDER
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd


def fit_autogluon(train, seconds, output):
    from autogluon.tabular import TabularPredictor

    predictor = TabularPredictor(
        "target", eval_metric="average_precision", path=str(output / "model"), verbosity=1
    ).fit(train, presets="best_quality_v150", time_limit=seconds)

    def validation():
        scores = predictor.predict_proba_oof()[1]
        return train["target"].loc[scores.index].to_numpy(), scores.to_numpy()

    return lambda rows: predictor.predict_proba(rows)[1].to_numpy(), validation


def fit_flaml(train, seconds, output):
    from flaml import AutoML
    from sklearn.model_selection import StratifiedKFold

    X, y = train.drop(columns="target"), train["target"]
    automl = AutoML()
    automl.fit(X, y, task="classification", metric="ap", time_budget=seconds, seed=0, verbose=0)

    def validation():
        # FLAML keeps no validation scores, so its best model is refitted by fold, untimed.
        scores, name = np.empty(len(y)), automl.best_estimator
        for fit, held in StratifiedKFold(3, shuffle=True, random_state=0).split(X, y):
            refit = AutoML()
            refit.fit(
                X.iloc[fit],
                y.iloc[fit],
                task="classification",
                estimator_list=[name],
                starting_points={name: automl.best_config},
                max_iter=1,
                verbose=0,
            )
            scores[held] = refit.predict_proba(X.iloc[held])[:, 1]
        return y.to_numpy(), scores

    return lambda rows: automl.predict_proba(rows)[:, 1], validation


def main(peer, split, seconds, output):
    fit = {"autogluon": fit_autogluon, "flaml": fit_flaml}[peer]
    predict, validation = fit(pd.read_parquet(split / "train.parquet"), seconds, output)
    fitted_at = time.time()
    probability = predict(pd.read_parquet(split / "test.parquet").drop(columns="target"))
    labels, scores = validation()
    np.savez(
        output / "scores.npz",
        fitted_at=fitted_at,
        probability=probability,
        validation_labels=labels,
        validation_scores=scores,
    )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]), Path(sys.argv[4]))
