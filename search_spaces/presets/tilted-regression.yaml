# Table 1 of Li, Beirami, Sanjabi and Smith, "Tilted Empirical Risk Minimization" (ICLR 2021): a linear model on labels
# of which a share are outliers. The data is that of Olier et al. (2018), as Diakonikolas et al. (2019) prepared it.
# It is downloaded, unless you give its folder: --set dataset.root=FOLDER
name: tilted-regression
dataset: qsar
tasks:
  - {name: 20% outliers, dataset.outliers: 0.2}
  - {name: 40% outliers, dataset.outliers: 0.4}
  - {name: 80% outliers, dataset.outliers: 0.8}
model: linear
normalize: false
normalize_labels: false
seeds: [0, 1, 2, 3, 4]
# The paper takes 10,000 steps without momentum, from zero.
epochs: 1000
evaluate_every: 50
batch_size: full
optimizer: {name: sgd, lr: 0.05, momentum: 0.9}
methods:
  least_squares: {criterion: mean}
  absolute_error: {criterion: mean, loss: absolute_error}
  tilted: {gamma: -2}
metrics: [rmse]
select: {metric: val_rmse, epoch: last}
report: {columns: [test_rmse]}
published:
  source: Li et al. (2021), Table 1. Each mark is a tenth of the published number.
  results:
    - {task: 20% outliers, method: least_squares, metric: test_rmse, value: 1.87, within: 0.19}
    - {task: 40% outliers, method: least_squares, metric: test_rmse, value: 2.83, within: 0.28}
    - {task: 80% outliers, method: least_squares, metric: test_rmse, value: 4.74, within: 0.47}
    - {task: 20% outliers, method: absolute_error, metric: test_rmse, value: 1.15, within: 0.11}
    - {task: 40% outliers, method: absolute_error, metric: test_rmse, value: 1.7, within: 0.17}
    - {task: 80% outliers, method: absolute_error, metric: test_rmse, value: 4.78, within: 0.48}
    - {task: 20% outliers, method: tilted, metric: test_rmse, value: 1.08, within: 0.11}
    - {task: 40% outliers, method: tilted, metric: test_rmse, value: 1.1, within: 0.11}
    - {task: 80% outliers, method: tilted, metric: test_rmse, value: 1.68, within: 0.17}
