import { getOrAdd } from "../base/collections.ts";
import type { RemotePeer } from "./link.ts";

/** The live connections of each token, so that they can end with it. */
export class TokenLinks {
  private readonly byToken = new Map<string, Set<RemotePeer>>();

  get tokens(): Iterable<string> {
    return this.byToken.keys();
  }

  add(token: string, peer: RemotePeer): void {
    const peers = getOrAdd(this.byToken, token, () => new Set<RemotePeer>());
    if (peers.has(peer)) return;
    peers.add(peer);
    peer.whenGone(() => {
      peers.delete(peer);
      if (peers.size === 0) this.byToken.delete(token);
    });
  }

  peersOf(token: string): RemotePeer[] {
    return [...(this.byToken.get(token) ?? [])];
  }

  cut(token: string, reason = `its token ${token} has ended`): void {
    for (const peer of this.peersOf(token)) peer.cutOff(reason);
  }
}
