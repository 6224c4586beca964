# Joshi et al. (2022), "Learning the travelling salesperson problem requires rethinking generalization":
# REINFORCE on 12.8 million instances of 20 to 50 cities, with a challenge after every 128,000.
method: reinforce
data:
  cities: [20, 50]
  sets: {uniform50: {cities: 50, count: 1280}, uniform20: {cities: 20, count: 1280}}
model: {encoder: gnn, decoder: attention, width: 128, layers: 3, heads: 8, aggregation: max, pooling: mean, norm: batch}
baseline: {name: rollout, every: 1000, instances: 10000}
train: {steps: 100000, batch_size: 128}
optimizer: {name: adam, lr: 1e-4, clip: 1}
ema: {enabled: false}
eval: {every: 1000}
checkpoint: {every: 1000}
