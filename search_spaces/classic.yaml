# The 48 combinations that are commonly tried by hand. Use with --sampler grid.
learners:
  logistic: {C: 1, scaling: standard}
  lightgbm:
    max_rounds: 100
    learning_rate: 0.1
    num_leaves: 31
    min_child_samples: 20
    # With no penalty, LightGBM can collapse on very rare positives.
    reg_lambda: 1
    colsample_bytree: 1
    subsample: 1
    extra_trees: false
    categories: one_hot
class_weights: [none, balanced]
resamplers:
  none:
  under: {ratio: 1}
  over: {ratio: 1}
  smote: {ratio: 1, k_neighbors: 5}
calibrations: [none, sigmoid, isotonic]
