"""The districts of a simulated country: their effects on BMI, and their outlines on a map."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ctmcore.base.randomness import Purpose, generator

# Standard deviations of a district's effect on log(bmi − 12): a wave across the map, and its own.
_WAVE, _OWN = 0.07, 0.05
_DEGREES_BETWEEN_NEIGHBORS = 0.2


@dataclass(frozen=True)
class Districts:
    """Hexagons of equal population. Each stratum is one column of them, from south to north."""

    strata: int
    per_stratum: int

    def __len__(self) -> int:
        return self.strata * self.per_stratum

    @property
    def names(self) -> pd.Index:
        return pd.Index([f"D{number + 1:0{len(str(len(self)))}}" for number in range(len(self))])

    @property
    def effects(self) -> pd.Series:
        """By name. They belong to the population, so no sample's seed changes them."""
        x, y = self._centers().T
        wave = 2 * np.sin(0.6 * x + 0.5) * np.cos(0.5 * y)
        own = generator(0, Purpose.SIMULATION, 0, 1).normal(size=len(self))
        return pd.Series(_WAVE * wave + _OWN * own, self.names)

    def geojson(self) -> dict[str, Any]:
        angles = np.arange(7) % 6 * np.pi / 3
        corners = np.column_stack([np.cos(angles), np.sin(angles)]) / np.sqrt(3)
        rings = (self._centers()[:, None] + corners) * _DEGREES_BETWEEN_NEIGHBORS
        features = [
            {
                "type": "Feature",
                "properties": {"district": name},
                "geometry": {"type": "Polygon", "coordinates": [ring.round(6).tolist()]},
            }
            for name, ring in zip(self.names, rings, strict=True)
        ]
        return {"type": "FeatureCollection", "features": features}

    def _centers(self) -> NDArray[np.float64]:
        column, row = np.divmod(np.arange(len(self)), self.per_stratum)
        return np.column_stack([column * np.sqrt(3) / 2, row + column % 2 / 2])
