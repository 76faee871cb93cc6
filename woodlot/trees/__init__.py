"""What forests and boosting share: binning, the model, inference, Shapley values and exports."""
