# A second negotiator looks after the GPU machines, and preemption is off. Each charges only for its own slots, so
# what ann uses of the GPUs does not count against her share of the other cores. With one negotiator, it does.
title: Usage with one negotiator and with two
duration: 3d

config: |
  NEGOTIATOR_CONSIDER_PREEMPTION = false

compare:
  one:
  two: |
    DAEMON_LIST = $(DAEMON_LIST) GPU
    GPU = $(NEGOTIATOR)
    GPU_ARGS = -local-name GPU
    GPU.NEGOTIATOR_NAME = GPU
    NEGOTIATOR_SLOT_CONSTRAINT = TotalGPUs == 0
    GPU.NEGOTIATOR_SLOT_CONSTRAINT = TotalGPUs > 0

machines:
  - { name: cpu, count: 4, cpus: 16 }
  - { name: gpu, count: 2, cpus: 16, gpus: 4, config: START = TARGET.RequestGPUs > 0 }

arrivals:
  - { user: ann, count: 200, cpus: 4, gpus: 1, runs_for: 3h to 5h }
  - { user: ann, count: 1500, runs_for: 1h to 3h }
  - { user: bob, count: 2000, runs_for: 1h to 3h }
