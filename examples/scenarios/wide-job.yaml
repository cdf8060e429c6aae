# Single-core jobs of a user with a poor priority fill a large machine, and a far better user comes with wide jobs.
# With preemption they start at once, and work is lost. Without it they wait until enough cores have been held back.
title: Preempting for a wide job
duration: 12h

compare:
  no preemption:
  preemption: |
    ALLOW_PSLOT_PREEMPTION = true
    PREEMPTION_REQUIREMENTS = RemoteUserPrio > 1.2 * SubmitterUserPrio

machines:
  - { name: big, cpus: 128, memory: 438065MB, disk: 6TB }

users:
  filler: { factor: 100000 }
  wide: { factor: 1 }

arrivals:
  - { user: filler, count: 1000, runs_for: 2h to 6h, stops_in: 30s }
  - { user: wide, at: 1h, every: 3h, until: 8h, cpus: 32, memory: 64GB, runs_for: 90m }
