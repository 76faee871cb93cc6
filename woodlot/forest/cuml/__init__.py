"""The `cuml` engine: cuDF, cuML and nvForest."""
