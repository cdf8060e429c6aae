import { closeSync } from "node:fs";
import type { Hold } from "../core/queue/outcome.ts";
import type { Conversation } from "./conversation.ts";
import { holdFor } from "./problems.ts";
import { fillFile, recreateFile } from "./receive-tree.ts";
import { BrokenChannel } from "./wire.ts";

/** The names that arrived, each with its version unless it was changing. */
export type Received = Map<string, string | undefined>;

/** Fetches inputs that the access point has only offered. `paths` says, by name, where each is to be written. */
export async function fetchOffered(peer: Conversation, paths: ReadonlyMap<string, string>): Promise<Received | Hold> {
  await peer.say({ kind: "want", names: [...paths.keys()] });
  const received: Received = new Map();
  for (;;) {
    const heard = await peer.hear();
    if (heard.kind === "done") return heard.hold ?? received;
    if (heard.kind === "folder") continue;
    if (heard.kind === "version" && received.has(heard.name)) {
      received.set(heard.name, heard.version);
      continue;
    }
    const path = heard.kind === "file" ? paths.get(heard.name) : undefined;
    if (heard.kind !== "file" || path === undefined) throw new BrokenChannel(`unexpected ${heard.kind}`);
    try {
      const file = recreateFile(path);
      await fillFile(file, { ...heard, mode: 0o600 });
      closeSync(file);
    } catch (error) {
      return holdFor("writeInput", heard.name, error);
    }
    received.set(heard.name, undefined);
  }
}
