import types

from stand_in import record_calls

mr = types.SimpleNamespace(
    get_current_device_resource=lambda: None,
    StatisticsResourceAdaptor=type("StatisticsResourceAdaptor", (), {}),
    TrackingResourceAdaptor=type("TrackingResourceAdaptor", (), {}),
)
"""Dask's diagnostics read these."""


@record_calls("rmm/rmm.py:reinitialize")
def reinitialize(initial_pool_size, **options):
    assert initial_pool_size > 0
