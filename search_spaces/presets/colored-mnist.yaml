# Colored MNIST, with the settings of Arjovsky et al., "Invariant Risk Minimization" (2019), and of Krueger et al.,
# "Out-of-Distribution Generalization via Risk Extrapolation" (ICML 2021). They chose them with an eye on the test
# accuracy: validation accuracy would favour ERM. MNIST is by LeCun and Cortes, under CC BY-SA 3.0.
# It is downloaded, unless you give its folder: --set dataset.root=FOLDER
name: colored-mnist
dataset: colored_mnist
model: {name: plain_mlp, hidden: [256, 256], single_output: true}
seeds: 3
epochs: 501
evaluate_every: 25
batch_size: full
optimizer: {name: adam, lr: 0.001, weight_decay: 0.002}  # the papers' l2 times the squared norm is a decay of 2 · l2
methods:
  mean: {}
  # The paper's R₁ + R₂ + 10⁴ (R₁ − R₂)² is twice this objective, so its l2 counts half.
  vrex: {penalty: 20000, warmup: 100, optimizer.weight_decay: 0.001}
  irm:
    penalty: 91257
    warmup: 190
    model.hidden: [[390, 390]]
    optimizer.lr: 0.0004899
    optimizer.weight_decay: 0.002216
metrics: [worst_group_acc]
published:
  source: Arjovsky et al. (2019) and Krueger et al. (2021). Each mark is three of their deviations over ten runs.
  results:
    - {method: mean, metric: test_acc, value: 0.171, within: 0.021}
    - {method: vrex, metric: test_acc, value: 0.687, within: 0.027}
    - {method: irm, metric: test_acc, value: 0.669, within: 0.075}
