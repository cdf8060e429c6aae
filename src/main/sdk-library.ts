// The package's root export. Everything exported here is public API.
export { connect } from "../sdk/connect.ts";
export { JobHeldError, KunturError } from "../sdk/errors.ts";
export type { Pool } from "../sdk/pool.ts";
export type { Job, JobStatus, Machine, Order, PoolEvent, Retrieved, Submitted, User } from "../sdk/records.ts";
export type { ConnectOptions, NewOrder, Submission } from "../sdk/requests.ts";
