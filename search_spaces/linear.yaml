# Logistic regression alone. With --no-blend, the log-odds are linear in the prepared features.
learners:
  logistic:
    C: {low: 0.001, high: 100, log: true}
class_weights: [none, balanced, ratio]
resamplers: [none, under, over, smote]
calibrations: [sigmoid, beta, isotonic, none]
max_negatives: [80000, all]
