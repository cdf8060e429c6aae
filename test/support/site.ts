import { rmSync } from "node:fs";
import { join } from "node:path";
import { dialManagerWith } from "../../src/net/reach.ts";
import { signalIfAlive } from "../../src/os/pid-file.ts";
import { greet, PROTOCOL_VERSION } from "../../src/protocol/link.ts";
import { isAlive, preparePool, until } from "./pool.ts";
import { freePort } from "./ports.ts";

/**
 * A manager with an access point, for other machines to join. All are on loopback, but their local sockets have different
 * names, so they reach each other only by TLS.
 */
export async function startSite(config = "") {
  const address = `127.0.0.1:${await freePort()}`;
  const head = prepareMachine({
    config: `COLLECTOR_HOST = ${address}?sock=head\nNETWORK_HOSTNAME = head.pool.test\nNO_DNS = true
      DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD
      ALLOW_READ = *\nALLOW_WRITE = *\nALLOW_ADMINISTRATOR = $(USERNAME)@* admin@pool.test\n${config}`,
  });
  await head.output(["master"]);
  // Its roles are up, but each links to the manager in its own time.
  const adOfHead = (kind, constraint) => head.output(["status", kind, "-constraint", constraint, "-af", "Name"]);
  await until(() => adOfHead("-schedd", "isString(KunturAddress)"), "the access point");
  await until(() => adOfHead("-master", "isInteger(PID)"), "the master");
  const machines = [head];
  const links = [];

  /** With no `config`, the machine has no config file yet. */
  const machine = (name, text) => {
    const knobs = { NETWORK_HOSTNAME: `${name}.pool.test` };
    const other = prepareMachine({ knobs, config: `COLLECTOR_HOST = ${address}?sock=${name}\nNO_DNS = true\n${text}` });
    if (text === undefined) {
      rmSync(other.env.CONDOR_CONFIG);
      other.env._CONDOR_LOCAL_DIR = join(other.home, "state");
    }
    machines.push(other);
    return other;
  };

  return {
    head,
    address,
    machine,
    /** The words of the line that `kuntur invite` prints, less the first. */
    invite: async (...words) => (await head.output(["invite", ...words])).split(" ").slice(1),
    /** Returns its `id` and the `token`. */
    token: async (...words) => JSON.parse(await head.output(["token", "create", "--json", ...words])),
    /** A link to the manager that has been welcomed. */
    async link(token, greeting) {
      const link = await dialManagerWith([token, "the token"], [address]);
      links.push(link);
      await greet(link, { protocol: PROTOCOL_VERSION, ...greeting });
      return link;
    },
    async stop() {
      for (const link of links) link.close();
      for (const each of machines.reverse()) await each.stop();
    },
  };
}

/** Its `stop` also ends a master that a command has started in the background. */
function prepareMachine(options) {
  const machine = preparePool(options);
  return {
    ...machine,
    async stop() {
      const pid = pidOfMaster(machine);
      if (pid) signalIfAlive(pid, "SIGQUIT");
      await until(() => !isAlive(pid), "the machine to stop");
      await machine.stop();
    },
  };
}

function pidOfMaster(machine) {
  try {
    return machine.pidOf("master");
  } catch {
    return undefined;
  }
}

export function closingOf(link) {
  return new Promise((closed) => link.listen({ message() {}, closed }));
}
