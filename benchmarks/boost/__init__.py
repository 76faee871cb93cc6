"""Boosted trees beside LightGBM, XGBoost, scikit-learn and CatBoost."""
