_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8


def funcSetAttribute(function, attribute, value):
    assert attribute == _MAX_DYNAMIC_SHARED_SIZE_BYTES
    function.max_shared_bytes = value
