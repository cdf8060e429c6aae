// A sweep from a program. After `kuntur up`, run it with `node sweep.mjs`.
import { text } from "node:stream/consumers";
import { connect } from "kuntur";

const pool = await connect();
const description = { executable: "lyapunov.sh", arguments: "$(r)", output: "results/$(r).txt", log: "results/log" };
const items = [2.9, 3.2, 3.5, 3.7, 3.9].map((r) => ({ r }));
const sweep = await pool.submit({ description, items, folder: import.meta.dirname });
for (const job of await pool.wait(sweep))
  console.log(job.id, job.exitCode === 0 ? (await text(pool.output(job.id))).trim() : "failed");
