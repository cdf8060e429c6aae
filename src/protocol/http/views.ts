/**
 * What the console's pages summarise. The routes are under `/api/v1/views`, and may change in any release.
 *
 * | Route                          | Gives            |
 * |--------------------------------|------------------|
 * | `GET /pool?span=hour|day|week` | `PoolView`       |
 * | `GET /machines`                | `MachineMapView` |
 * | `GET /shares`                  | `SharesView`     |
 * | `GET /jobs/ID`                 | `JobView`        |
 * | `GET /jobs/ID/dag`             | `DagView`        |
 */
export type { DagNodeState, DagView, JobView, Moment } from "./views-job.ts";
export type { Concern, MachineMapView, MapMachine, PoolTotals, PoolView, Series, Span } from "./views-pool.ts";
export type { Share, SharesView } from "./views-shares.ts";
