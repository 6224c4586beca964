# accelerate launch --config_file configs/accelerate/multi_gpu.yaml --num_processes GPUS -m launcher train ...
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 2
main_process_ip: 127.0.0.1
mixed_precision: bf16
