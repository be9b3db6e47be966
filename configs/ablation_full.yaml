# The whole model on the ablations' short schedule.
base: paper.yaml
max_num_iterations: 10000
training.final_rate: 1e-5
