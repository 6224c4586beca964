# For tests: seconds.
data: {cities: [10], sets: {uniform10: {cities: 10, count: 32}}}
model: {encoder: gat, width: 16, layers: 1, heads: 2, graph: nearest, neighbours: 5}
baseline: {every: 2, instances: 32, significance: 0.3}
train: {steps: 50, batch_size: 16, threads: 1}
optimizer: {name: muon, lr: 1e-2, clip: 1}
ema: {decay: 0.9}
eval: {every: 25}
checkpoint: {every: 25}
log: {every: 10}
