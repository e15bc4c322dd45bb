# Gardner, Popović and Schmidt, "Subgroup Robustness Grows on Trees" (NeurIPS 2022), on the Adult data of Becker and
# Kohavi (1996). Each library has its default settings. Two must be installed: pip install xgboost lightgbm
# It is downloaded, unless you give its folder: --set dataset.root=FOLDER
name: subgroup-trees
dataset: gardner_adult
normalize: false
model: {name: mlp, hidden: [128, 128]}
seeds: 3
epochs: 15
batch_size: 256
optimizer: {name: adam, lr: 0.001}
methods:
  mlp: {criterion: mean}
  group_dro: {balance: groups}
  xgboost: {estimator: xgboost:XGBClassifier}
  lightgbm: {estimator: lightgbm:LGBMClassifier}
  gradient_boosting: {estimator: sklearn.ensemble:GradientBoostingClassifier}
  random_forest: {estimator: sklearn.ensemble:RandomForestClassifier}
metrics: [worst_group_acc]
select: {metric: val_acc, epoch: best}
report: {columns: [test_acc, test_worst_group_acc]}
published:
  source: Gardner et al. (2022), Tables 3 to 5. Their networks are the best of a large grid, and ours have one setting.
  results:
    - {method: xgboost, metric: test_acc, value: 0.872, within: 0.007}
    - {method: xgboost, metric: test_worst_group_acc, value: 0.834, within: 0.012, above: mlp, by: 0.01}
    - {method: lightgbm, metric: test_acc, value: 0.874, within: 0.007}
    - {method: lightgbm, metric: test_worst_group_acc, value: 0.834, within: 0.012, above: mlp, by: 0.01}
    - {method: gradient_boosting, metric: test_acc, value: 0.871, within: 0.007}
    - {method: gradient_boosting, metric: test_worst_group_acc, value: 0.83, within: 0.012, above: mlp, by: 0.01}
    - {method: random_forest, metric: test_acc, value: 0.852, within: 0.007}
    - {method: random_forest, metric: test_worst_group_acc, value: 0.808, within: 0.012}
    - {method: mlp, metric: test_acc, value: 0.857, within: 0.007}
    - {method: mlp, metric: test_worst_group_acc, value: 0.814, within: 0.012}
    - {method: group_dro, metric: test_acc, value: 0.85}
    - {method: group_dro, metric: test_worst_group_acc, value: 0.807}
