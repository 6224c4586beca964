# Learn2Splat's sizes and schedule, for a GPU and many real captures: set data.path.
model:
  sh_degree: 3
  loss: {l1: 0.8, ssim: 0.2}
  initializer: {name: points, opacity: 0.1}
  optimizer: {name: learned, update: reference, blocks: 4, width: 256, neighbours: 4}
meta:
  unroll: [1, 6]
  discount: 0.9
  replay: {size: 20, rollout: [1, 50]}
train: {steps: 50000, batch_size: 1}
optimizer: {name: adam, lr: 1.0e-4, clip: 0.5}
ema: {enabled: false}
eval: {every: 2000, metric: scenes/psnr_10, mode: max}
checkpoint: {every: 1000}
log: {every: 100}
