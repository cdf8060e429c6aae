# Two machines are drained while long jobs run on them. Each has a static slot for interactive work and a
# partitionable one. The drain of the second lets short jobs fill the cores that would otherwise stand empty.
title: Draining, with and without backfill
duration: 12h

config: |
  NUM_SLOTS_TYPE_1 = 1
  SLOT_TYPE_1 = cpus=1, memory=4096
  SLOT_TYPE_1_START = TARGET.Interactive =?= true
  NUM_SLOTS_TYPE_2 = 1
  SLOT_TYPE_2 = cpus=15
  SLOT_TYPE_2_PARTITIONABLE = true

compare:
  no retirement:
  6h retirement: MAXJOBRETIREMENTTIME = 6 * 3600

machines:
  - { name: plain, cpus: 16 }
  - { name: backfilled, cpus: 16 }

arrivals:
  - { user: ann, count: 100, runs_for: 2h to 5h }
  - user: bob
    at: 2h
    count: 600
    runs_for: 5m to 15m
    attributes: { Backfill: true }
    submit: max_job_retirement_time = 0
  - { user: cat, every: 1h, runs_for: 20m, attributes: { Interactive: true } }

orders:
  - { at: 90m, drain: plain, for: 6h }
  # start replaces START in every slot, so it has to repeat the reservation of the first.
  - { at: 90m, drain: backfilled, for: 6h, start: SlotID != 1 && TARGET.Backfill =?= true }
