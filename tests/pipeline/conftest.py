import io
import logging

import pytest


@pytest.fixture
def notices():
    """Gives all notices so far. pytest's own capture is silenced while a Dask cluster runs."""
    logger = logging.getLogger("ctm_pipeline.notices")
    handler = logging.StreamHandler(io.StringIO())
    logger.addHandler(handler)
    yield handler.stream.getvalue
    logger.removeHandler(handler)
