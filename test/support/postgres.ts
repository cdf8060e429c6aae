import { execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { appendFileSync, chownSync, existsSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import pg from "pg";
import { isAlive, until } from "./pool.ts";
import { freePort } from "./ports.ts";

const DEBIAN = "/usr/lib/postgresql";

/** The folder of the newest server's programs, where Debian puts them or on the PATH. */
const programs = [
  ...(existsSync(DEBIAN) ? readdirSync(DEBIAN) : [])
    .sort((a, b) => b - a)
    .map((version) => join(DEBIAN, version, "bin")),
  ...process.env.PATH.split(":"),
].find((folder) => existsSync(join(folder, "initdb")));

export const hasPostgres = programs !== undefined;

export const POSTGRES = "PostgreSQL";

/** Runs SQL in a session of its own, and returns the rows. */
export async function sql(url, text, values = []) {
  const client = new pg.Client(url).on("error", () => {});
  await client.connect();
  try {
    return (await client.query(text, values)).rows;
  } finally {
    await client.end();
  }
}

/**
 * Starts a server in a scratch folder under `parent`. It trusts whoever reaches `address`, so that must be loopback or
 * lie in a test's own network. `prefix` is a command that executes the server, such as `["ip", "netns", "exec", NS]`.
 */
export async function startPostgres({
  address = "127.0.0.1",
  port = 0,
  prefix = [],
  settings = {},
  parent = tmpdir(),
} = {}) {
  const folder = mkdtempSync(join(parent, "kuntur-postgres-"));
  const data = join(folder, "data");
  // The server refuses to run as root.
  const asOwner = process.getuid() === 0 ? ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] : [];
  if (asOwner.length > 0) chownSync(folder, 65534, 65534);
  const [initdb, ...words] = [...asOwner, join(programs, "initdb"), "-D", data, "-U", "kuntur", "-A", "trust"];
  execFileSync(initdb, [...words, "-E", "UTF8", "--locale=C", "--no-sync", "--wal-segsize=1"], { cwd: folder });
  appendFileSync(join(data, "pg_hba.conf"), "host all all all trust\n");
  port ||= await freePort();
  const all = { listen_addresses: address, port, unix_socket_directories: folder, shared_buffers: "32MB", ...settings };
  for (const [name, value] of Object.entries(all))
    appendFileSync(join(data, "postgresql.conf"), `${name} = '${value}'\n`);

  // The socket's file reaches the server from any network namespace.
  const socketUrl = `postgresql://kuntur@/postgres?host=${folder}&port=${port}`;
  const urlOf = (database) => `postgresql://kuntur@${address}:${port}/${database}`;
  let child;
  const isRunning = () => child.exitCode === null && child.signalCode === null;
  const server = {
    data,
    port,
    socketUrl,
    url: urlOf("postgres"),
    log: "",
    get pid() {
      return child.pid;
    },
    /** The URL of a new, empty database. */
    async createDatabase(options = "") {
      const name = `pool_${randomUUID().slice(0, 8)}`;
      await sql(socketUrl, `CREATE DATABASE ${name} ${options}`);
      return urlOf(name);
    },
    /** Starts it again after `kill`. */
    async start() {
      const [command, ...rest] = [...prefix, ...asOwner, join(programs, "postgres"), "-D", data];
      child = spawn(command, rest, { cwd: folder, stdio: ["ignore", "ignore", "pipe"] });
      child.stderr.on("data", (text) => {
        server.log = `${server.log}${text}`.slice(-20_000);
      });
      await until(() => !isRunning() || sql(socketUrl, "SELECT").catch(() => false), "PostgreSQL");
      if (!isRunning()) throw new Error(`PostgreSQL did not start: ${server.log}`);
    },
    /** Signals every process of the server, as with SIGSTOP and SIGCONT, and returns their ids. */
    signal(signal) {
      if (!isRunning()) return [];
      // It must start no further process meanwhile.
      child.kill("SIGSTOP");
      const children = readFileSync(`/proc/${child.pid}/task/${child.pid}/children`, "utf8").match(/\d+/g) ?? [];
      const pids = [...children.map(Number), child.pid];
      for (const pid of pids) process.kill(pid, signal);
      if (signal !== "SIGSTOP") child.kill("SIGCONT");
      return pids;
    },
    async kill() {
      const pids = server.signal("SIGKILL");
      await until(() => !isRunning() && !pids.some(isAlive), "the end of PostgreSQL");
    },
    /** Ends it, and removes its files and shared memory. */
    async stop() {
      server.signal("SIGCONT");
      child.kill("SIGQUIT");
      await until(() => !isRunning(), "the end of PostgreSQL");
      rmSync(folder, { recursive: true, force: true });
    },
  };
  await server.start();
  return server;
}
