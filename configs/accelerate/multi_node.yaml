# On each node, with its rank from 0 and the address of node 0. The run folder must be on a shared file system.
#   accelerate launch --config_file configs/accelerate/multi_node.yaml --num_machines NODES --num_processes ALL_GPUS \
#       --machine_rank RANK --main_process_ip ADDRESS -m launcher train ...
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 8
machine_rank: 0
main_process_port: 29500
rdzv_backend: static
same_network: true
mixed_precision: bf16
