import pandas as pd
from stand_in import record_calls


class Series:
    def __init__(self, values):
        self.values = values

    @record_calls("cudf/core/series.py:Series.astype")
    def astype(self, dtype):
        return Series(self.values.astype(dtype))

    @record_calls("cudf/core/single_column_frame.py:SingleColumnFrame.to_cupy")
    def to_cupy(self, na_value=None):
        return self.values.to_numpy(na_value=na_value)


@record_calls("cudf/io/parquet.py:read_parquet")
def read_parquet(file, columns=None):
    return {name: Series(column) for name, column in pd.read_parquet(file, columns=columns).items()}


def set_option(name, value):
    """dask-cuda sets cuDF's spilling."""


class DataFrame:
    """Other libraries look for this type when they find cuDF."""


class Index:
    """And for this one."""
