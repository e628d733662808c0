"""The level and the power of the test against chance, on simulated rows in groups and over time.

Labels and scores both run in clusters. Without skill they are independent, and the test should
pass at most 5% of the time. With skill, the labels' log-odds rise with the scores.

    python benchmarks/chance.py [--repeats 400]
"""

import argparse

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.evaluation.permutation_test import SIGNIFICANCE, permutation_p_value

ROWS, BASE_LOG_ODDS, SKILL = 1500, -2.6, 0.4


def in_groups(random, sizes):
    group = np.repeat(np.arange(len(sizes)), sizes)[:ROWS]
    score = 0.7 * (random.normal(size=len(sizes))[group] + random.normal(size=ROWS))
    return score, random.normal(size=len(sizes))[group], {"group": group}


def wandering(random, memory):
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=2 * ROWS))[ROWS:]


def over_time(random, shock):
    score = 0.7 * (wandering(random, 0.98) + random.normal(size=ROWS))
    return score, shock, {"time": np.arange(ROWS, dtype=float)}


def independent_rows(random):
    return random.normal(size=ROWS), 0.0, {}


def small_groups(random):
    return in_groups(random, random.geometric(0.5, ROWS))


def groups_whose_size_is_the_score(random):
    """As with patients, whose number of earlier visits predicts the next."""
    _, shock, roles = small_groups(random)
    size = np.log(np.bincount(roles["group"]))[roles["group"]]
    return (size - size.mean()) / size.std() + 0.3 * random.normal(size=ROWS), shock, roles


def one_huge_group(random):
    return in_groups(random, np.append(ROWS // 3, random.geometric(0.7, ROWS)))


def drifting_base_rate(random):
    return over_time(random, wandering(random, 0.995))


def bursts(random):
    return over_time(random, np.repeat(4.0 * (random.random(ROWS // 30) < 0.06), 30) - 0.5)


def groups_and_bursts(random):
    (first, by_group, groups), (second, by_time, times) = small_groups(random), bursts(random)
    mixed = random.permutation(ROWS)
    roles = {"group": groups["group"][mixed], **times}
    return 0.7 * (first[mixed] + second), by_group[mixed] + by_time, roles


def tied_scores_in_groups(random):
    """Scores from a model that gives only labels, and predicts positive for most rows."""
    score, shock, roles = small_groups(random)
    return 3.0 * (score > -1.3) - 2.7, shock - 2, roles


SCENARIOS = [
    independent_rows,
    small_groups,
    groups_whose_size_is_the_score,
    one_huge_group,
    tied_scores_in_groups,
    drifting_base_rate,
    bursts,
    groups_and_bursts,
]


def share_passed(scenario, skill, repeats):
    random, passed = np.random.default_rng(0), []
    for seed in range(repeats):
        score, shock, roles = scenario(random)
        y = (random.random(ROWS) < expit(BASE_LOG_ODDS + shock + skill * score)).astype(np.int64)
        passed.append(permutation_p_value(Outcomes(y, 2, np.ones(ROWS), **roles), score, seed))
    return float(np.mean(np.array(passed) <= SIGNIFICANCE))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--repeats", type=int, default=400)
    repeats = parser.parse_args().repeats
    print("| Rows | Passed without skill | With skill |\n|---|---|---|")
    for each in SCENARIOS:
        level, power = (share_passed(each, skill, repeats) for skill in (0, SKILL))
        print(f"| {each.__name__.replace('_', ' ').capitalize()} | {level:.1%} | {power:.1%} |")
