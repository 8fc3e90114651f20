"""Synthetic panels for the tests of errors and smooth losses with fixed effects."""

import numpy as np
import pandas as pd


def ragged_panel(workers=150, years=6, seed=0):
    """Make an unbalanced, weighted panel with singletons and two sets of firms that never meet.

    Each worker stays in one state, of which `home` is a copy.
    """
    random = np.random.default_rng(seed)
    worker, year = np.arange(workers).repeat(years), np.tile(np.arange(years), workers)
    stays = random.random(len(worker)) < 0.6
    place = np.where(stays, worker % 11, (40 * random.random(len(worker)) ** 3).astype(int))
    firm, state = 2 * place + worker % 2, worker % 12
    shocks = [random.normal(size=codes.max() + 1)[codes] for codes in (worker, firm, year)]
    common = random.normal(size=(12, years))[state, year]
    x, z = random.normal(size=(2, len(worker))) + 0.5 * (shocks[0] + shocks[1] + common)
    y = x - 0.5 * z + sum(shocks) + 0.5 * common + random.standard_t(4, len(worker))
    columns = {"worker": worker, "firm": firm, "year": year, "state": state, "home": state}
    panel = pd.DataFrame(columns | {"y": y, "x": x, "z": z, "w": random.uniform(0.3, 3, len(y))})
    return panel[random.random(len(y)) < 0.25 + 0.25 * (worker % 4)].reset_index(drop=True)
