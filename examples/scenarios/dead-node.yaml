# Two machines stop answering. The jobs of the first stay "running" until their lease ends, 40 minutes later. The
# second is quarantined, so its jobs run elsewhere at once, and it takes no more when it wakes.
# Meanwhile one user's jobs use far more memory than they ask for, and are held unless the limit is turned off.
title: Greedy jobs and a dead node
duration: 8h

compare:
  no memory limit: CGROUP_MEMORY_LIMIT_POLICY = none
  memory limit:

machines:
  - { name: ignored, cpus: 8, memory: 16GB }
  - { name: quarantined, cpus: 8, memory: 16GB }
  - { name: sound, count: 2, cpus: 8, memory: 16GB }

arrivals:
  - { user: ann, count: 32, memory: 1GB, runs_for: 2h }
  - { user: ann, at: 3h, count: 24, every: 1h, memory: 1GB, runs_for: 30m to 90m }
  - { user: greedy, at: 3h, count: 10, memory: 128MB, uses_memory: 6GB, runs_for: 2h }

orders:
  - { at: 1h, freeze: ignored, for: 3h }
  - { at: 1h, freeze: quarantined, for: 3h }
  - { at: 1h5m, quarantine: quarantined, requeue: true }
