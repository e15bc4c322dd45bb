# Example 1 of Aubin, Słowik, Arjovsky, Bottou and Lopez-Paz, "Linear unit-tests for invariance discovery" (2021), with
# the settings that their search selected. It has a fifth of their training examples and of their seeds.
name: linear-invariance
dataset: linear_invariance
model: linear
normalize: false
normalize_labels: false
seeds: 10
epochs: 10000
evaluate_every: 1000
batch_size: full
optimizer: {name: adam, lr: 0.00069542, weight_decay: 0.0080247}
methods:
  erm: {criterion: mean}
  # Their objective is (1 − λ) times ours at the penalty 3λ / (1 − λ), so their weight decay is divided by 1 − λ.
  irm: {penalty: 6.0007, bias: true, optimizer.lr: 0.00016126, optimizer.weight_decay: 4.7967e-5}
  and_mask:
    tau: 0.95205
    optimizer: sgd
    optimizer.lr: 0.15368
    optimizer.momentum: 0
    optimizer.weight_decay: 1.964e-5
  iga: {penalty: 12874, optimizer.lr: 0.00011709, optimizer.weight_decay: 7.1899e-6}
  oracle: {criterion: mean, dataset: linear_invariance_oracle}
metrics: []
select: {metric: val_loss, epoch: last}
report: {columns: [test_loss]}
published:
  source: Aubin et al. (2021), Example 1, from the authors' stored results. Each mark is their deviation over 50 seeds.
  results:
    - {method: oracle, metric: test_loss, value: 10.42, within: 0.16}
    - {method: and_mask, metric: test_loss, value: 10.59, within: 0.17, above: oracle}
    - {method: irm, metric: test_loss, value: 11.15, within: 0.71, above: and_mask}
    - {method: erm, metric: test_loss, value: 13.36, within: 1.49, above: irm}
    - {method: iga, metric: test_loss, value: 17.47, within: 2.17, above: erm}
