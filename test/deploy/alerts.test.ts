import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { lacks } from "../support/needs.ts";
import { ALERTS_FILE, alerts, promtool } from "../support/prometheus.ts";

const steady = (value) => `${value}x90`;

const HEALTHY = {
  up: steady(1),
  'up{instance="standby"}': steady(0),
  kuntur_build_info: steady(1),
  kuntur_store_full: steady(0),
  kuntur_commit_wait_seconds: steady(0),
  'kuntur_commit_duration_seconds_bucket{le="0.01"}': "0+60x90",
  'kuntur_commit_duration_seconds_bucket{le="1"}': "0+60x90",
  'kuntur_commit_duration_seconds_bucket{le="+Inf"}': "0+60x90",
  nodejs_eventloop_lag_p99_seconds: steady(0.01),
  nodejs_heap_size_used_bytes: steady(100),
  kuntur_heap_limit_bytes: steady(1000),
  'kuntur_access_points{state="away"}': steady(0),
  'kuntur_machines{state="open"}': steady(95),
  'kuntur_machines{state="unreachable"}': steady(5),
  'kuntur_jobs{state="idle"}': steady(50),
  kuntur_unmatchable_jobs: steady(0),
  kuntur_cores: steady(100),
  kuntur_claimed_cores: steady(10),
  kuntur_job_starts_total: "0+5x90",
  'kuntur_held_jobs{cause="user_request"}': steady(500),
};

/** What differs from a healthy pool, for each alert. */
const TROUBLES = {
  KunturNoManager: { up: steady(0) },
  KunturStoreFull: { kuntur_store_full: steady(1), kuntur_commit_wait_seconds: "0+60x90" },
  KunturStoreStuck: { kuntur_commit_wait_seconds: "0+60x90" },
  KunturSlowCommits: { 'kuntur_commit_duration_seconds_bucket{le="0.01"}': steady(0) },
  KunturManagerBusy: { nodejs_eventloop_lag_p99_seconds: steady(1) },
  KunturManagerMemory: { nodejs_heap_size_used_bytes: steady(900) },
  KunturAccessPointAway: { 'kuntur_access_points{state="away"}': steady(1) },
  KunturMachinesOut: { 'kuntur_machines{state="unreachable"}': steady(20) },
  KunturNothingStarts: { kuntur_job_starts_total: steady(7) },
  KunturManyHolds: { 'kuntur_held_jobs{cause="job_policy"}': steady(101) },
  KunturUnmatchableJobs: { kuntur_unmatchable_jobs: steady(50), kuntur_job_starts_total: steady(7) },
};

function scenario(firing, changes) {
  const labelled = (series) => {
    const [, name, labels = ""] = /^(\w+)(?:\{(.*)\})?$/.exec(series);
    return `${name}{job="kuntur",${labels.startsWith("instance") ? "" : 'instance="leader",'}${labels}}`;
  };
  const series = Object.entries({ ...HEALTHY, ...changes });
  return {
    interval: "1m",
    input_series: series.map(([name, values]) => ({ series: labelled(name), values })),
    promql_expr_test: [
      {
        expr: 'count by (alertname) (ALERTS{alertstate="firing"})',
        eval_time: "80m",
        exp_samples: firing.map((name) => ({ labels: `{alertname="${name}"}`, value: 1 })),
      },
    ],
  };
}

test.skipIf(lacks("promtool"))("each alert fires for its own trouble alone, and none in a healthy pool", () => {
  expect(promtool(["check", "rules", ALERTS_FILE])).toMatchObject({ status: 0 });
  expect(Object.keys(TROUBLES)).toEqual(alerts.map(({ alert }) => alert));
  const scratch = mkdtempSync(join(tmpdir(), "kuntur-alerts-"));
  onTestFinished(() => rmSync(scratch, { recursive: true }));
  const tests = [scenario([], {}), ...Object.entries(TROUBLES).map(([name, changes]) => scenario([name], changes))];
  const file = join(scratch, "tests.yaml");
  writeFileSync(file, JSON.stringify({ rule_files: [ALERTS_FILE], tests }));
  expect(promtool(["test", "rules", file])).toEqual({ status: 0, said: expect.stringContaining("SUCCESS") });
});
