# Pfaff et al. (2021), for a GPU and DeepMind's cylinder_flow: set data.path.
data: {noise: 0.02}
model: {features: reference, blocks: 15, width: 128, hidden_layers: 2, activation: relu, loss: mse}
train: {steps: 10000000, batch_size: 2, workers: 2}
optimizer: {name: adam, lr: 1.0e-4}
schedule: {name: exponential, factor: 0.1, every: 5000000}
ema: {enabled: false}
eval: {every: 20000, metric: flow/rmse_50}
checkpoint: {every: 5000}
log: {every: 500}
