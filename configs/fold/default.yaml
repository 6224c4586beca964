# Minutes on one core, on the embedded molecules or on a folder. The network is that of `proteins`.
data:
  datasets:
    proteins: {fraction: null, spatial: 0.4}
    complexes: {fraction: null}
    nucleic: {fraction: null}
    ligands: {fraction: null}
    molecules: {fraction: null}
  crop: 64
  eval_crop: 200
  aligned_weight: 5
  msa_rows: 4
  covariance_rows: 512
  thinning: 0.4
  templates: 1
  templated: 0.08
model:
  blocks:
    - {layers: [msa_row, msa_column, msa_transition, outer_product, triangle_outgoing, pair_transition]}
    - {layers: [triangle_incoming, triangle_outgoing, pair_transition]}
    - {layers: [msa_row, msa_transition, outer_product, triangle_incoming, pair_transition]}
    - {layers: [triangle_outgoing, triangle_incoming, pair_transition, structure]}
  msa_width: 48
  pair_width: 32
  state_width: 48
  template_width: 16
  template_blocks: 0
  msa_heads: 4
  pair_heads: 2
  head_width: 12
  triangle_width: 16
  outer_width: 6
  edge_width: 32
  relaxations: 4
  covariance: true
  window: 3
  cycles: 2
# On this budget the maps learn most, and the refinement makes the structure from them.
loss:
  weights:
    {distance: 2, omega: 0.7, theta: 0.7, phi: 0.7, masked_msa: 0.1, backbone_fape: 0.3, atom_fape: 0.3, torsion: 0.5}
train: {steps: 4000, batch_size: 1, threads: 1, workers: 1}
optimizer: {name: muon, lr: 0.004, weight_decay: 0.05, clip: 1.0}
schedule: {name: cosine, warmup: 100, floor: 0.02}
ema: {decay: 0.998}
eval: {every: 2000, metric: loss}
checkpoint: {every: 500}
log: {every: 250}
