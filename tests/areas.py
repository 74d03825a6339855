"""A population of small areas, and a survey with confounding. The truth of both is known."""

import numpy as np
import pandas as pd
from scipy import special


def census(areas=30, units=200, seed=0):
    """y rises with x and with being urban. Areas differ in x, and by an effect of their own."""
    rng = np.random.default_rng(seed)
    area = np.repeat(np.arange(areas), units)
    x = (rng.normal(size=areas)[area] / 2 + rng.normal(size=len(area))).round(1)
    is_urban = rng.random(len(area)) < 0.4
    noise = 0.4 * rng.normal(size=areas)[area] + rng.normal(size=len(area))
    return pd.DataFrame(
        {
            "area": [f"a{number:02}" for number in area],
            "x": x.clip(-2, 2),
            "place": np.where(is_urban, "urban", "rural"),
            "y": (10 + 1.5 * x.clip(-2, 2) + is_urban + noise).round(3),
        }
    )


def drawn(population, rows, seed=0):
    """A simple random sample, with its weights `w`."""
    sample = population.sample(rows, random_state=seed).sort_index().reset_index(drop=True)
    return sample.assign(w=len(population) / rows)


def smokers(rows=1200, seed=0, confounding=1.0):
    """Smoking raises y by 1. Smokers also have a higher x, which raises y by 2 for each unit."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1.5, 1.5, rows).round(2)
    smokes = rng.random(rows) < special.expit(confounding * x)
    return pd.DataFrame(
        {
            "x": x,
            "smoking": np.where(smokes, "yes", "no"),
            "sex": rng.choice(["f", "m"], rows),
            "y": (10 + smokes + 2 * x + rng.normal(size=rows)).round(3),
        }
    )
