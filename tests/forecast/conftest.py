import pytest

from woodlot import notices
from woodlot.forecast.paddle import runtime
from woodlot.forecast.series.reader import read_series
from woodlot.schemas.stages.forecast import Series


@pytest.fixture(scope="session")
def paddle():
    """One child process with the real PaddleTS, for all the tests that can share it."""
    with runtime.start() as running:
        yield running


@pytest.fixture(autouse=True)
def reported():
    with notices.collect() as collected:
        yield collected


@pytest.fixture
def read(tmp_path):
    """Reads a frame as the series stage would read its CSV file."""

    def from_frame(frame, time="date", target="y", **settings):
        frame.to_csv(tmp_path / "series.csv", index=False)
        source = str(tmp_path / "series.csv")
        return read_series(Series(source=source, time=time, target=target, **settings))

    return from_frame
