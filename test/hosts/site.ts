import { chownSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { Disk, eventually, Host, idOf, readOrEmpty } from "../support/hosts.ts";
import { sql, startPostgres } from "../support/postgres.ts";

export const SCRATCH_MIB = 32;
const SLOTS_PER_MACHINE = 8;

export const COMMON_KNOBS = {
  UID_DOMAIN: "site.test",
  DEFAULT_DOMAIN_NAME: "site.test",
  ALLOW_READ: "*",
  ALLOW_WRITE: "*",
  ALLOW_ADMINISTRATOR: "root@*",
  NUM_CPUS: SLOTS_PER_MACHINE,
  MEMORY: 4096,
  DISK: 2 ** 23,
  KUNTUR_MIN_FREE_DISK: 4,
  // Cgroups would outlive the namespaces.
  BASE_CGROUP: "",
};

/** PostgreSQL, two managers, two access points with a user each, and three machines, joined as a site would join them. */
export class Site {
  database = new Host("db");
  managers = [new Host("cm1"), new Host("cm2")];
  accessPoints = [];
  machines = [];

  async start() {
    this.databaseDisk = new Disk(join(this.database.folder, "disk"), 160);
    const { address, prefix } = this.database;
    const settings = { min_wal_size: "2MB", max_wal_size: "16MB" };
    this.postgres = await startPostgres({ address, prefix, port: 5432, settings, parent: this.databaseDisk.path });
    this.knobs = { ...COMMON_KNOBS, COLLECTOR_HOST: this.managers.map((host) => `${host.address}:9618`).join(", ") };
    for (const host of this.managers) {
      const DAEMON_LIST = "MASTER COLLECTOR NEGOTIATOR";
      host.configure({ ...this.knobs, DAEMON_LIST, KUNTUR_DATABASE_URL: this.postgres.url });
    }
    const [first, second] = this.managers;
    await first.startMaster();
    this.invitation = await this.invite();
    for (const host of this.managers) await host.output([...this.invitation, "--no-start"]);
    await second.startMaster();
    this.accessPoints = await Promise.all([this.addAccessPoint("ap1", "alice"), this.addAccessPoint("ap2", "bob")]);
    this.machines = await Promise.all(["node1", "node2", "node3"].map((name) => this.addMachine(name)));
    await this.whole();
    return this;
  }

  /** The words of the command that joins a host. */
  async invite(...flags) {
    const leader = await eventually(() => this.leader(), "a leader");
    const printed = async () => /kuntur (join \S+ \S+)/.exec((await leader.run(["invite", ...flags])).stdout);
    return (await eventually(printed, "an invitation"))[1].split(" ");
  }

  /** Its user has a `home`, and in it a small disk for `results`. */
  async addAccessPoint(name, user, domain = COMMON_KNOBS.UID_DOMAIN) {
    const host = new Host(name);
    const { home } = host.house(user);
    const results = new Disk(join(home, "results"), 48);
    chownSync(results.path, idOf(user), idOf(user, "-g"));
    host.configure({ ...this.knobs, DAEMON_LIST: "MASTER SCHEDD", UID_DOMAIN: domain });
    await host.output([...(await this.invite("--access", "--domain", domain)), "--no-start"]);
    await host.startMaster();
    await eventually(async () => (await host.run(["q"], { user })).status === 0, name);
    return Object.assign(host, { results });
  }

  async addMachine(name) {
    const host = new Host(name);
    const scratch = new Disk(join(host.folder, "execute"), SCRATCH_MIB);
    const spool = new Disk(join(host.folder, "spool"), 4);
    host.configure({ ...this.knobs, DAEMON_LIST: "MASTER STARTD" });
    await host.output([...this.invitation, "--no-start"]);
    await host.startMaster();
    return Object.assign(host, { scratch, spool });
  }

  /** Waits until each access point finds every machine fit for work. */
  async whole() {
    const fit = ["status", "-constraint", "PartitionableSlot && UnfitReason is undefined", "-af", "Machine"];
    for (const host of this.accessPoints) {
      const isWhole = async () => (await host.run(fit)).stdout.match(/node/g)?.length === this.machines.length;
      await eventually(isWhole, `all machines, as seen from ${host.name}`);
    }
  }

  /** Waits until each access point has a manager that answers. */
  async answering() {
    for (const host of this.accessPoints) {
      await eventually(async () => (await host.run(["q", "1.0"])).status === 0, `an answer at ${host.name}`);
    }
  }

  /** The manager that holds the lease, by the database's word. */
  async leader() {
    const query = "SELECT name FROM leader WHERE expires_at > clock_timestamp()";
    const [row] = await sql(this.postgres.socketUrl, query).catch(() => []);
    return this.managers.find(({ name }) => row?.name.includes(name));
  }

  /** The runs that have a sandbox just now. It is read off the disks, so it can be known while the pool is down. */
  runs() {
    return this.machines.flatMap((machine) =>
      readdirSync(machine.scratch.path).flatMap((folder) => {
        const ad = readOrEmpty(join(machine.scratch.path, folder, ".job.ad"));
        const [, origin, job] = /^GlobalJobId = "(.*)#(.*)#/m.exec(ad) ?? [];
        const accessPoint = this.accessPoints.find(({ name }) => name === origin);
        return accessPoint ? [{ machine, accessPoint, job }] : [];
      }),
    );
  }
}
