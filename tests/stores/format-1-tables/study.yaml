name: tables
model: linear
seeds: 1
epochs: 2
methods: {mean: {}}
checkpoint: {keep: none}
tasks:
  - {name: right, dataset: ./right.csv}
  - {name: index, dataset: ./index.csv}
  - {name: labels, dataset: ./labels.csv}
  - {name: dates, dataset: ./dates.csv}
  - {name: quotes, dataset: {path: ./quotes.tsv, ignore: note}}
  - {name: stops, dataset: {path: ./right.csv, test: ./stops.csv}}
