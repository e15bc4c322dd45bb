# Flooding, SoftAD and SAM with 5% of the labels wrong, as in Holland's code (github.com/feedbackward/bdd-flood).
# That selects from 40 values for each seed. Here each method has the mean of the values that it selected.
name: two-gaussians
dataset: {name: two_gaussians, outliers: 0.05}
normalize: false
model: {name: mlp, hidden: [500, 500, 500, 500]}
seeds: 15
epochs: 500
evaluate_every: 250
batch_size: 50
optimizer: {name: adam, lr: 0.001}
methods:
  mean: {}
  flooding: {theta: 0.286}
  sam: {criterion: mean, optimizer.sam: 1.095}
  softad: {theta: 0.479}
select: {metric: val_acc, epoch: last}
published:
  source: The notebook in Holland's repository feedbackward/bdd-flood, at 5% noise.
  results:
    - {method: mean, metric: test_loss, value: 0.597}
    - {method: mean, metric: test_acc, value: 0.903}
    - {method: mean, metric: norm, value: 53.5}
    - {method: flooding, metric: test_loss, value: 0.394}
    - {method: flooding, metric: test_acc, value: 0.926}
    - {method: flooding, metric: norm, value: 52.26}
    - {method: sam, metric: test_loss, value: 0.512}
    - {method: sam, metric: test_acc, value: 0.926}
    - {method: sam, metric: norm, value: 52.96}
    - {method: softad, metric: test_loss, value: 0.534}
    - {method: softad, metric: test_acc, value: 0.915}
    - {method: softad, metric: norm, value: 52.01}
