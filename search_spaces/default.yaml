# Copy this file and edit it. A component with no settings is searched over its own ranges;
# docs/search-spaces.md lists them.
learners:
  lightgbm:
  extra_trees:
  random_forest:
  logistic:
  svc:
  mlp:
  balanced_random_forest:
  balanced_bagging:
  easy_ensemble:
features: [none, pairs, rates, relative]
class_weights: [none, balanced, ratio]
resamplers:
  - none
  - under
  - over
  - smote
  - borderline_smote
  - adasyn
  - tomek
  - enn
  - smote_under
  - smote_tomek
  - smote_enn
calibrations: [beta, sigmoid, isotonic, temperature, none]
# On large tables, a trial is trained on all positives and a subsample of this many negatives.
max_negatives: [5000, 20000, 80000, 320000]
