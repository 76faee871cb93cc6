"""`sample:NAME`: the small data sets in scikit-learn's wheel. Nothing is downloaded."""

import csv
import gzip
import importlib.util
import io
from pathlib import Path

from woodlot.errors import InputError, suggest_closest

SCHEME = "sample:"

_BREAST_CANCER_MEASURES = (
    *("radius", "texture", "perimeter", "area", "smoothness", "compactness", "concavity"),
    *("concave_points", "symmetry", "fractal_dimension"),
)
# The files are read directly, as importing scikit-learn takes seconds. They have no header.
_DATASETS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "iris": (
        ("iris.csv",),
        ("sepal_length", "sepal_width", "petal_length", "petal_width", "species"),
    ),
    "wine": (
        ("wine_data.csv",),
        (
            *("alcohol", "malic_acid", "ash", "alcalinity_of_ash", "magnesium", "total_phenols"),
            *("flavanoids", "nonflavanoid_phenols", "proanthocyanins", "color_intensity", "hue"),
            *("od280_od315", "proline", "target"),
        ),
    ),
    "breast_cancer": (
        ("breast_cancer.csv",),
        (
            *(
                f.format(m)
                for f in ("mean_{}", "{}_error", "worst_{}")
                for m in _BREAST_CANCER_MEASURES
            ),
            "target",
        ),
    ),
    "digits": (
        ("digits.csv.gz",),
        (*(f"pixel_{row}_{column}" for row in range(8) for column in range(8)), "target"),
    ),
    "diabetes": (
        ("diabetes_data_raw.csv.gz", "diabetes_target.csv.gz"),
        ("age", "sex", "bmi", "bp", "s1", "s2", "s3", "s4", "s5", "s6", "target"),
    ),
}
NAMES = tuple(_DATASETS)


def read_sample(address: str) -> bytes:
    """Return the sample at `address` as a CSV file with a header."""
    name = address.removeprefix(SCHEME).replace("-", "_")
    if name not in _DATASETS:
        raise InputError(
            f'There is no sample "{name}".{suggest_closest(name, NAMES)} '
            f"The samples are {', '.join(NAMES)}."
        )
    file_names, header = _DATASETS[name]
    texts = [_read_text(file).splitlines() for file in file_names]
    rows = [" ".join(lines).replace(",", " ").split() for lines in zip(*texts, strict=True)]
    if file_names[0].endswith(
        ".csv"
    ):  # The first line gives the sizes, and then the classes' names.
        labels = rows[0][2:]
        rows = [[*row[:-1], labels[int(row[-1])]] for row in rows[1:]]
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows([header, *rows])
    return buffer.getvalue().encode()


def compute_version(address: str) -> str:
    """Return the checksum of the sample at `address`."""
    import xxhash

    return f"xxh128:{xxhash.xxh3_128_hexdigest(read_sample(address))}"


def _read_text(file: str) -> str:
    package = importlib.util.find_spec("sklearn")
    if package is None or package.origin is None:
        raise InputError("The sample data sets come with scikit-learn, which is not installed.")
    compressed = (Path(package.origin).parent / "datasets" / "data" / file).read_bytes()
    return (gzip.decompress(compressed) if file.endswith(".gz") else compressed).decode()
