# Seconds, for tests and a first look.
data:
  max_size: 96
  train_size: 24
  max_points: 4000
  train_points: 60
  quick_scenes: 1
  embedded: {train: 2, val: 1, test: 1, size: [20, 20], views: [6, 6], points: [60, 60]}
model:
  sh_degree: 1
  views: 2
  optimizer: {update: gains, blocks: 1, width: 16, heads: 2, refresh_every: 2, fused_attention: false}
meta:
  unroll: [2, 2]
  loss: {l1: 0, ssim: 0, log_mse: 1}
  target_views: 1
  replay: {size: 2, share: 0.3, rollout: [1, 2], rollout_growth: 10, max_age: 12}
sample: {steps: 20, frames: 12}
train: {steps: 50, batch_size: 2}
optimizer: {name: muon, lr: 0.01, clip: 1.0}
schedule: {name: cosine, warmup: 5, floor: 0.1}
eval: {every: 25, metric: scenes/psnr_10, mode: max}
checkpoint: {every: 25}
log: {every: 5}
