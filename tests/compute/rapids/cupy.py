import numpy as np
from stand_in import record_calls


class ndarray:
    """Dask registers this type when it finds CuPy."""


asarray = record_calls("cupy/_creation/from_data.py:asarray")(lambda a: np.asarray(a))
asnumpy = record_calls("cupy/__init__.py:asnumpy")(lambda a: np.asarray(a))
empty = record_calls("cupy/_creation/basic.py:empty")(lambda *a, **k: np.empty(*a, **k))
clip = record_calls("cupy/_math/misc.py:clip")(lambda *a, **k: np.clip(*a, **k))
stack = record_calls("cupy/_manipulation/join.py:stack")(lambda *a, **k: np.stack(*a, **k))
