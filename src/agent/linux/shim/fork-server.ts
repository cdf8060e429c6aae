import { spawn } from "node:child_process";
import { Socket } from "node:net";
import { distFile } from "../../../os/paths.ts";
import { type Fact, parseFact } from "./facts.ts";

export interface ForkServerEvents {
  fact(name: string, fact: Fact): void;
  /** Some shim has died before its work was done. */
  casualty(): void;
  /** The last event. Launches that were sent may or may not have happened: the records tell. */
  gone(why: string): void;
}

/** The agent's end of one fork server process. */
export class ForkServer {
  private readonly socket: Socket;
  private unsent = "";
  private partialLine = "";
  private isOver = false;

  constructor(
    recordFolder: string,
    private readonly events: ForkServerEvents,
  ) {
    const child = spawn(distFile("kuntur-shim"), {
      cwd: recordFolder,
      env: {},
      // In a session of its own, it is safe from the terminal and from signals to the agent's group.
      detached: true,
      stdio: ["ignore", "ignore", "ignore", "pipe"],
    });
    child.unref();
    const socket = child.stdio?.[3];
    if (!(socket instanceof Socket)) {
      child.on("error", () => {});
      throw new Error("there are no descriptors left for a fork server");
    }
    child.on("error", (error) => this.end(error.message));
    child.on("exit", (code, signal) => this.end(`it ended with ${signal ?? `status ${code}`}`));
    this.socket = socket.setEncoding("latin1").on("data", (text: string) => this.receive(text));
    // A broken socket means a dead server, which "exit" reports.
    socket.on("error", () => {});
  }

  /** Launches that are sent in one turn of the event loop go in one write. */
  send(message: string): void {
    if (this.unsent === "") setImmediate(() => this.flush());
    this.unsent += message;
  }

  /** The server and its shims carry on until their jobs end. */
  close(): void {
    this.isOver = true;
    this.socket.destroy();
  }

  private flush(): void {
    if (!this.isOver) this.socket.write(this.unsent, "latin1");
    this.unsent = "";
  }

  private receive(text: string): void {
    const lines = (this.partialLine + text).split("\n");
    this.partialLine = lines.pop() ?? "";
    for (const line of lines) {
      const space = line.indexOf(" ");
      const fact = parseFact(line.slice(space + 1));
      if (fact) this.events.fact(line.slice(0, space), fact);
    }
    if (lines.includes("casualty")) this.events.casualty();
  }

  private end(why: string): void {
    if (this.isOver) return;
    this.close();
    this.events.gone(why);
  }
}
