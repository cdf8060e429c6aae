// What a test needs of the machine. Every conditional test asks `lacks`, as in `test.skipIf(lacks("root"))(...)`, and
// skip-reporter.ts prints the answers.
import { spawnSync } from "node:child_process";
import { TestRunner } from "vitest";
import { canSwitchUsers } from "./pool.ts";
import { hasPostgres } from "./postgres.ts";

const isRoot = process.getuid() === 0;
const canUnshare = (...words) => spawnSync("unshare", words).status === 0;

/** Each common need: whether it is met, and what would meet it. */
const COMMON = {
  root: [() => isRoot],
  "other accounts": [() => canSwitchUsers, "root, and a checkout that others can read"],
  "an account that may submit": [() => !isRoot || canSwitchUsers, "not root, or a checkout that others can read"],
  mounts: [() => canUnshare("--mount", "mount", "-t", "tmpfs", "probe", "/mnt"), "root, with the right to mount"],
  namespaces: [() => canUnshare("--uts", "--mount", "--net", "true"), "root, with the right to unshare"],
  PostgreSQL: [() => hasPostgres, "its server's programs"],
};

/** `need` is one of `COMMON`, a program on PATH, or anything else if the caller says whether it `isThere`. */
export function lacks(need, ...isThere) {
  const [probe = () => !spawnSync(need, ["--version"]).error, hint] = COMMON[need] ?? [];
  if (isThere.length > 0 ? isThere[0] : probe()) return false;
  const { meta } = (TestRunner.getCurrentTest() ?? TestRunner.getCurrentSuite()).file;
  meta.lacks = { ...meta.lacks, [need]: hint ? `${need} (${hint})` : need };
  return true;
}
