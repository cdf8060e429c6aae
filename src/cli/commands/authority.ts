import { defineCommand, print, printError } from "../../client/command.ts";
import { POOL_OPTIONS, Session } from "../../client/connection.ts";

export const command = defineCommand({
  summary: "Print the pool's CA certificate, which verifies the manager's HTTPS",
  details:
    "It is PEM, for `curl --cacert`, `NODE_EXTRA_CA_CERTS` or a browser. If the pool has no certificate authority yet, this creates one. " +
    "After a rotation, machines and tokens go on working, and machines stop trusting the old key as soon as they connect.",
  options: {
    rotate: { help: "First replace the authority's key. Make a new backup afterwards." },
    json: { help: "Print it as JSON" },
    pool: POOL_OPTIONS.pool,
  },
  async run(args) {
    const manager = await new Session(args).pool();
    const answer = await manager.call({ kind: args.has("rotate") ? "rotateAuthority" : "authority" });
    print(`${args.has("json") ? JSON.stringify(answer, undefined, 2) : answer.certificate.trim()}\n`);
    if (args.has("rotate"))
      printError("Rotated. Run `kuntur backup` now: machines will not trust the key in earlier backups.\n");
    return 0;
  },
});
