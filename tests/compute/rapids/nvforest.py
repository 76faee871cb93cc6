import treelite
from stand_in import record_calls


class Forest:
    def __init__(self, model):
        self.model = model

    @record_calls("nvforest/_forest_inference.py:GPUForestInferenceClassifier.predict_proba")
    def predict_proba(self, x):
        return treelite.gtil.predict(self.model, x)[:, 0]

    @record_calls("nvforest/_forest_inference.py:GPUForestInferenceRegressor.predict")
    def predict(self, x):
        return treelite.gtil.predict(self.model, x)[:, 0]


@record_calls("nvforest/_factory.py:load_from_treelite_model")
def load_from_treelite_model(model, **options):
    return Forest(model)
