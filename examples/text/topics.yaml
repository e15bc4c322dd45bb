# Fine-tunes the last layer of a small pretrained text model, and a new head, under two criteria.
name: topics
dataset: ./topics.py:quotations
model:
  name: ./topics.py:Classifier
  freeze: [body.embeddings, body.encoder.layer.0, body.encoder.layer.1, body.encoder.layer.2, body.encoder.layer.3,
           body.encoder.layer.4]
optimizer: {name: adamw, lr: 1e-3}
batch_size: 32
epochs: 3
evaluate_every: 3
seeds: 2
metrics: [worst_class_acc]
methods:
  mean: {}
  cvar: {beta: 0.5}
