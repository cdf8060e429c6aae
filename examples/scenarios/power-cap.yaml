# Work on the power lines is due. The machines let their jobs finish, start nothing until they are down to half their
# cores, and stay there until the cap is lifted. The plot shows how long before the work the cap must begin.
title: Saving power with a cap
duration: 1d

machines:
  - { name: node, count: 4, cpus: 16, memory: 64GB }

arrivals:
  - { user: ann, count: 300, runs_for: 1h to 5h }
  - { user: bob, count: 60, cpus: 2, runs_for: 2h to 4h }
  - { user: bob, rate: 3/h, cpus: 2, runs_for: about 2h }

orders:
  - { at: 6h, cap: node, cpus: 50% }
  - { at: 18h, lift: node }
