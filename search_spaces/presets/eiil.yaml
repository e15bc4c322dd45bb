# Table 2 of Creager, Jacobsen and Zemel, "Environment Inference for Invariant Learning" (ICML 2021), on Colored MNIST.
# The network is a quarter as wide as theirs. As in colored-mnist, their settings were chosen with an eye on the test.
# MNIST is by LeCun and Cortes, under CC BY-SA 3.0.
# It is downloaded, unless you give its folder: --set dataset.root=FOLDER
name: eiil
dataset: colored_mnist
model: {name: plain_mlp, hidden: [96, 96], single_output: true}
seeds: 3
epochs: 501
evaluate_every: 25
batch_size: full
optimizer: {name: adam, lr: 0.0004899, weight_decay: 0.002216}
methods:
  mean: {}
  eiil: {penalty: 191257, warmup: 190, first_epochs: 100}
published:
  source: Creager et al. (2021), Table 2. We have these numbers at second hand.
  results:
    - {method: mean, metric: test_acc, value: 0.138, below: 0.2}
    - {method: eiil, metric: test_acc, value: 0.684, above: 0.63}
