train: {steps: 12, batch_size: 5}
optimizer: {name: muon, lr: 0.01, weight_decay: 0.1, clip: 1.0}
schedule: {name: cosine, warmup: 3}
ema: {decay: 0.9}
eval: {every: 4}
checkpoint: {every: 3}
log: {curves: false, every: 2}
