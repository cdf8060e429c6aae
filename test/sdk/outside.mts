// A user's program, which scripts/check-sdk.sh compiles and runs against an installed package.
import { connect, type Job, JobHeldError, KunturError, type Pool, type PoolEvent } from "kuntur";

function check(holds: boolean, what: string): void {
  if (!holds) throw new Error(`it is not so that ${what}`);
  console.log(`ok: ${what}`);
}

const signal = AbortSignal.timeout(120_000);
const pool: Pool = await connect({ signal });
const description = { executable: "/bin/echo", arguments: "$(word)", output: "$(word).out" };

const words = await pool.submit({ description, items: [{ word: "one" }, { word: "two" }] }, { signal });
let said = "";
for (const { id } of await pool.wait(words, { signal })) for await (const piece of pool.output(id)) said += piece;
check(said === "one\ntwo\n", "a sweep runs, and its output can be read");

const held = await pool.submit({ description: { executable: "/bin/true", hold: true } }, { signal });
const failure: unknown = await pool.wait(held, { signal }).catch((error: unknown) => error);
check(failure instanceof JobHeldError && failure.job.state === "held", "a held job ends the wait");

const queued: Job[] = [];
for await (const job of pool.jobs({ state: "held", signal })) queued.push(job);
check(queued.length === 1 && (await pool.remove(held)).done === 1, "the queue lists it, and it can be removed");

const events: PoolEvent[] = [];
for await (const event of pool.events({ topics: ["orders"], signal })) {
  events.push(event);
  if (event.type === "order") break;
  for await (const { name } of pool.machines()) await pool.order({ kind: "cap", machine: name, cpus: 1 });
}
const last = events.at(-1);
check(last?.type === "order" && last.order.cpus === 1, "an order shows among the events");

// @ts-expect-error The types are exact enough to refuse this, and so is the pool.
const refusal: unknown = await pool.order({ kind: "cap", machine: "any" }).catch((error: unknown) => error);
check(refusal instanceof KunturError && refusal.status === 400, "a mistake is a KunturError");
