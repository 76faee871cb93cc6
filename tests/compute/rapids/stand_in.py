"""These modules stand in for RAPIDS on the CPU, and write down every call that they receive.

They have the behaviour that cuML's source documents. The tests bind the calls to the signatures
in the real wheels.
"""

import functools
import json
import os


def record_calls(definition):
    """`definition` is `path/in/wheel.py:Class.function`, where the real one is defined."""

    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            note(definition, len(args), kwargs)
            return function(*args, **kwargs)

        return wrapper

    return decorate


def note(definition, positional, keywords):
    call = {"home": definition, "positional": positional, "keywords": list(keywords)}
    with open(os.environ["STAND_IN_CALLS"], "a") as file:
        file.write(json.dumps({**call, "gpu": os.environ.get("CUDA_VISIBLE_DEVICES")}) + "\n")
