# About ten minutes on two cores.
data:
  noise: 0.01
  relative_noise: true
  noise_spread: 30
  bursts: 0.3
  mirror: true
  rotation: 20
  pace: 1.5
  quick_trajectories: 6
model: {features: physics, blocks: 4, width: 32, hidden_layers: 1, activation: silu, loss: l1, pressure_weight: 0.1}
# Graphs this small gain nothing from more threads.
train: {steps: 15000, batch_size: 1, threads: 1, workers: 1}
optimizer: {name: muon, lr: 0.004, weight_decay: 0.01, clip: 1.0}
schedule: {name: cosine, warmup: 100}
ema: {decay: 0.998}
eval: {every: 3000, metric: flow/rmse_50}
checkpoint: {every: 1000}
log: {every: 500}
