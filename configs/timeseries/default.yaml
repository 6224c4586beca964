# About ten minutes on two cores, for a table of seven columns. A short table stops early.
train: {steps: 10000, batch_size: 16, threads: 1, workers: 1}
optimizer: {name: muon, lr: 0.003, weight_decay: 0.05, clip: 1.0}
schedule: {name: cosine, warmup: 100}
ema: {decay: 0.998}
eval: {every: 400, metric: windows/loss, patience: 6, batch_size: 64}
checkpoint: {every: 1000}
log: {every: 200}
