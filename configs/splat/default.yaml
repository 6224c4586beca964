# About ten minutes on one core.
data:
  train_size: 80
  max_points: 60000
  train_points: 1500
  embedded: {train: 300}
model:
  sh_degree: 1
  views: 4
  optimizer: {update: gains, blocks: 1, width: 48, heads: 2, refresh_every: 5, fused_attention: false, state_scale: 0.5}
meta:
  unroll: [6, 10]
  carry: 0.6
  rise: 0.1
  loss: {l1: 0, ssim: 0, log_mse: 1}
  target_views: 4
  filled: 0.25
  replay: {size: 20, share: 0.4, rollout: [1, 20], rollout_growth: 500, max_age: 300}
train: {steps: 1500, batch_size: 1}
optimizer: {name: muon, lr: 0.007, weight_decay: 0.01, clip: 1.0}
schedule: {name: cosine, warmup: 20, floor: 0.02}
ema: {decay: 0.99}
eval: {every: 500, metric: scenes/psnr_10, mode: max}
checkpoint: {every: 250}
log: {every: 100}
