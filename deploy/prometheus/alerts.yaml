# Example alerts for a Kuntur pool. They take each pool to be one scrape job, whose name begins with "kuntur".
groups:
  - name: kuntur
    rules:
      # A standby opens no port, so one target that is down means nothing.
      - alert: KunturNoManager
        expr: max by (job) (up{job=~"kuntur.*"}) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No manager answers, so nothing can be submitted or started. See CollectorLog.
      - alert: KunturStoreFull
        expr: kuntur_store_full == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The store's disk is full, and commits wait for room.
      - alert: KunturStoreStuck
        expr: kuntur_commit_wait_seconds > 30 and kuntur_store_full == 0
        labels: { severity: critical }
        annotations:
          summary: The store has not finished a commit for over 30 s.
      - alert: KunturSlowCommits
        expr: histogram_quantile(0.9, rate(kuntur_commit_duration_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A tenth of commits take over half a second. See the store's disk.
      - alert: KunturManagerBusy
        expr: nodejs_eventloop_lag_p99_seconds > 0.25 and on (job, instance) kuntur_build_info
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Callers wait for the manager's thread.
      - alert: KunturManagerMemory
        expr: nodejs_heap_size_used_bytes / kuntur_heap_limit_bytes > 0.85
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The manager's heap is nearly full. Add memory, or limit the queue.
      - alert: KunturAccessPointAway
        expr: kuntur_access_points{state="away"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: An access point is out of touch, and its jobs cannot start.
      - alert: KunturMachinesOut
        expr: sum by (job) (kuntur_machines{state=~"unreachable|quarantined|unfit"}) / sum by (job) (kuntur_machines) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over a tenth of the machines are unreachable, quarantined or unfit.
      - alert: KunturNothingStarts
        expr: >-
          kuntur_jobs{state="idle"} - ignoring (state) kuntur_unmatchable_jobs > 0
          and kuntur_claimed_cores < 0.5 * kuntur_cores
          and increase(kuntur_job_starts_total[15m]) == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Jobs wait and half the cores are free, but nothing starts. Ask kuntur why.
      - alert: KunturManyHolds
        expr: sum by (job, cause) (kuntur_held_jobs{cause!~"user_request|submitted_on_hold|spooling_input"}) > 100
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over 100 jobs are held for one cause. See condor_q -hold.
      - alert: KunturUnmatchableJobs
        expr: kuntur_unmatchable_jobs > 0
        for: 1h
        labels: { severity: info }
        annotations:
          summary: Some jobs fit no machine of the pool. The console lists them.
