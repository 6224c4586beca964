# About ten minutes on two cores.
data: {noise: 0.003, mirror: true}
model: {features: physics, blocks: 4, width: 48, hidden_layers: 1, activation: silu, pressure_weight: 0.1}
train: {steps: 14000, batch_size: 1}
optimizer: {name: muon, lr: 0.003, weight_decay: 0.01, clip: 1.0}
schedule: {name: cosine, warmup: 100}
ema: {decay: 0.998}
eval: {every: 2000, metric: flow/rmse_50}
checkpoint: {every: 1000}
log: {every: 200}
