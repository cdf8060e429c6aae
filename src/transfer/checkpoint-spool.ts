import { chmodSync, existsSync, lchownSync, mkdirSync, readdirSync } from "node:fs";
import { resolve } from "node:path";
import type { Account } from "../os/system.ts";
import type { CheckpointSpool, SpooledJob } from "./user-files.ts";

/** `SPOOL/checkpoints/OWNER/CLUSTER.PROC`. The daemon makes an owner's folder and hands it over, and writes nothing in it. */
export function checkpointSpool(spool: string, accountOf: (owner: string) => Account): CheckpointSpool {
  const top = resolve(spool, "checkpoints");
  const folderOf = (owner: string): string => `${top}/${encodeURIComponent(owner)}`;
  const jobsOf = (name: string): SpooledJob[] =>
    readdirSync(`${top}/${name}`).flatMap((job) => {
      const [, cluster, proc] = /^(\d{1,15})\.(\d{1,15})$/.exec(job) ?? [];
      return cluster ? { owner: decodeURIComponent(name), cluster: Number(cluster), proc: Number(proc) } : [];
    });
  return {
    placeOf: ({ owner, cluster, proc }) => `${folderOf(owner)}/${cluster}.${proc}`,
    admit(owner) {
      const { uid, gid } = accountOf(owner);
      if (mkdirSync(top, { recursive: true }) !== undefined) chmodSync(top, 0o755);
      mkdirSync(folderOf(owner), { recursive: true, mode: 0o700 });
      if (process.geteuid?.() === 0) lchownSync(folderOf(owner), uid, gid);
    },
    list() {
      const owners = existsSync(top) ? readdirSync(top, { withFileTypes: true }) : [];
      return owners.filter((entry) => entry.isDirectory()).flatMap(({ name }) => jobsOf(name));
    },
  };
}
