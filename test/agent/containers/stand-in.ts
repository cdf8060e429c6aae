import { type ChildProcess, spawn } from "node:child_process";
import { chmodSync, copyFileSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { distFile } from "../../../src/os/system.ts";

const CLIENT = `
const socket = require("node:net").connect(__dirname + "/socket");
socket.write(JSON.stringify(process.argv.slice(2)) + "\\n");
socket.on("data", (reply) => {
  const [status, text] = JSON.parse(reply);
  (status ? console.error : console.log)(text);
  process.exitCode = status;
});`;

type Reply = [status: number, text: string];

/**
 * Stands in for Docker: a client, and a daemon in the test's process whose "containers" are its own children, as
 * Docker's are. It isolates nothing and limits nothing.
 */
export class StandInEngine {
  readonly folder = mkdtempSync(join(tmpdir(), "kuntur-engine-"));
  readonly program = join(this.folder, "client.cjs");
  readonly host = join(this.folder, "kuntur-shim");
  readonly calls: string[][] = [];
  readonly images = new Map<string, object>([["local/plain", {}]]);
  /** What a pull can add to them. A pull of anything named "slow" never ends. */
  readonly pullable = new Map<string, object>();
  readonly containers = new Map<string, ChildProcess>();
  version = "Docker version 0.0 (stand-in)";
  /** Fails the commands for which it gives a complaint. */
  fault: (args: string[]) => string | false = () => false;
  private readonly server = createServer((socket) => this.serve(socket)).listen(join(this.folder, "socket"));

  constructor() {
    chmodSync(this.folder, 0o755);
    copyFileSync(distFile("kuntur-shim"), this.host);
    writeFileSync(this.program, `#!${process.execPath}${CLIENT}`, { mode: 0o755 });
  }

  last(verb: string): string[] | undefined {
    return this.calls.findLast(([first]) => first === verb);
  }

  close(): void {
    this.server.close();
    rmSync(this.folder, { recursive: true, force: true });
  }

  private serve(socket: Socket): void {
    const lines = createInterface(socket.on("error", () => {})).on("error", () => {});
    lines.once("line", (line) => void this.answer(JSON.parse(line)).then((reply) => socket.end(JSON.stringify(reply))));
  }

  private async answer(args: string[]): Promise<Reply> {
    this.calls.push(args);
    const name = args.at(-1)?.replace("docker://", "") ?? "";
    const complaint = this.fault(args);
    if (complaint) return [125, complaint];
    const Config = (args[0] === "pull" ? this.pullable : this.images).get(name);
    switch (args[0]) {
      case "image":
        return Config ? [0, JSON.stringify([{ Id: "sha256:abc", Config }])] : [1, `No such image: ${name}`];
      case "pull":
        if (name === "slow") return new Promise(() => {});
        if (!Config) return [1, `pull access denied for ${name}`];
        this.images.set(name, Config);
        return [0, name];
      case "run":
        return this.run(args);
      default:
        return [0, this.version];
    }
  }

  private run(args: string[]): Promise<Reply> {
    const line = args.join("\n");
    const [uid, gid] = (/^--user=(.*)/m.exec(line)?.[1] ?? "").split(":").map(Number);
    const entryPoint = /^--entrypoint=(.*)/m.exec(line)?.[1];
    const source = new RegExp(`source=([^,]*),destination=${entryPoint}`).exec(line)?.[1] ?? "";
    const child = spawn(source, args.slice(-2), { uid, gid, detached: true, stdio: "ignore", env: { PATH: "/bin" } });
    const name = /^--name=(.*)/m.exec(line)?.[1] ?? "";
    this.containers.set(name, child);
    return new Promise((resolve) =>
      child.on("exit", (status) => {
        this.containers.delete(name);
        resolve([status ?? 137, ""]);
      }),
    );
  }
}
