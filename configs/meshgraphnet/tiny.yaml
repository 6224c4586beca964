# Seconds, for tests and a first look.
data:
  noise: 0.002
  relative_noise: true
  mirror: true
  embedded: {train: 3, val: 2, test: 2, frames: 20, spacing: 0.07, start: stokes}
model: {features: physics, blocks: 2, width: 16, hidden_layers: 1, activation: silu, loss: l1}
train: {steps: 50, batch_size: 4}
optimizer: {name: muon, lr: 0.01, clip: 1.0}
schedule: {name: cosine, warmup: 5, floor: 0.1}
eval: {every: 25, metric: flow/rmse_50}
checkpoint: {every: 25}
log: {every: 5}
