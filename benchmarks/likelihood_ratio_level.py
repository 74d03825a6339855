"""Does the likelihood-ratio test hold its level where the covariates are noise?

python -m benchmarks.likelihood_ratio_level --model plain

The response is skewed, and not of the model's family.
"""

import argparse
import time

import numpy as np

from benchmarks.coverage import MODELS
from ctmcore import likelihood_ratio_test


def p_value(options: argparse.Namespace, seed: int) -> float:
    rng = np.random.default_rng(seed)
    X, y = rng.random((options.rows, 4)), rng.gamma(3, size=options.rows)
    model = MODELS[options.model](seed, options.trees).fit(X, y)
    return likelihood_ratio_test(model, X, y, options.replicates, seed).p_value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="plain")
    parser.add_argument("--data-sets", type=int, default=100)
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--replicates", type=int, default=19)
    options = parser.parse_args()

    p_values = np.array([p_value(options, seed) for seed in range(options.data_sets)])
    print(vars(options))
    for level in (0.05, 0.1, 0.2, 0.5):
        if level * (options.replicates + 1) >= 1:
            print(f"level {level:.0%}: rejects {np.mean(p_values <= level):.0%}")
    print(f"{time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main()
