# Seconds, for tests and a first look.
data: {embedded: sines, window: 16, eval_rows: 64}
model: {width: 16, encoder_blocks: 1, decoder_blocks: 1}
sample: {steps: 3, draws: 3}
train: {steps: 50, batch_size: 16}
optimizer: {name: muon, lr: 0.02, clip: 1.0}
schedule: {name: cosine, warmup: 5, floor: 0.1}
eval: {every: 25, batch_size: 128}
checkpoint: {every: 25}
log: {every: 10}
