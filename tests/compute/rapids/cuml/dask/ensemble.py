import numpy as np
import treelite
from sklearn import ensemble
from stand_in import note, record_calls

from woodlot.compute.workers import get_workers


class Combined:
    def __init__(self, forest):
        self.forest, self.feature_importances_ = forest, forest.feature_importances_

    @record_calls("cuml/ensemble/randomforest_common.pyx:BaseRandomForestModel.as_treelite")
    def as_treelite(self):
        return treelite.sklearn.import_model(self.forest)


class Forest:
    def __init__(self, *, client, workers, n_estimators, random_state, **options):
        dask_parameters = ("client", "workers", "n_estimators", "random_state")
        note(self.locate_definition("dask/ensemble", "__init__"), 1, dask_parameters)
        note(self.locate_definition("ensemble", "__init__"), 1, options)
        assert not any(isinstance(value, np.generic) for value in options.values())
        assert set(workers) == set(get_workers(client))
        assert options.get("class_weight") is None or not options["bootstrap"]
        options.pop("n_bins")
        if not options["bootstrap"]:
            options.pop("max_samples")
        kind = getattr(ensemble, type(self).__name__)
        self.forest = kind(n_estimators, random_state=random_state, **options)

    def locate_definition(self, directory, function):
        name = type(self).__name__
        return f"cuml/{directory}/{name.lower()}.py:{name}.{function}"

    def fit(self, x, y):
        note(self.locate_definition("dask/ensemble", "fit"), 3, ())
        assert len(x.chunks[1]) == 1
        assert x.chunks[0] == y.chunks[0]
        x, y = x.compute(), y.compute()
        assert x.dtype == np.float32
        assert np.isfinite(x).all()
        self.classes_ = np.unique(y)
        self.forest.fit(x, y)

    @record_calls("cuml/dask/common/base.py:BaseEstimator.get_combined_model")
    def get_combined_model(self):
        return Combined(self.forest)


class RandomForestClassifier(Forest):
    pass


class RandomForestRegressor(Forest):
    pass
