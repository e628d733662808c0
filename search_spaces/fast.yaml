# The cheapest learners and resamplers, for a first look or a very large table.
learners:
  lightgbm:
    learning_rate: {low: 0.08, high: 0.2, log: true}
    num_leaves: {low: 4, high: 32, log: true}
    max_rounds: 300
  logistic:
class_weights: [none, balanced]
resamplers: [none, under]
calibrations: [beta, sigmoid, temperature]
max_negatives: 20000
