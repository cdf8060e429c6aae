import { UserError } from "../../base/errors.ts";
import { charactersIn } from "../../core/queue/ad-size.ts";
import { checkSize } from "../../core/queue/admission.ts";
import { type AdRecord, ClassAd } from "../../languages/classad/index.ts";
import type { Context } from "../context.ts";

export interface Advertised {
  readonly type: string;
  readonly name: string;
  readonly ad: ClassAd;
  readonly expiresAtMs: number;
}

/** Ads that `condor_advertise` has sent. They are listed for a while and never claimed, so they are not stored. */
export class AdvertisedAds {
  private readonly ads = new Map<string, Advertised>();

  constructor(private readonly context: Context) {}

  get all(): Advertised[] {
    for (const [key, { expiresAtMs }] of this.ads) if (expiresAtMs <= this.context.clock.nowMs()) this.ads.delete(key);
    return [...this.ads.values()];
  }

  /** A generic ad says its own type. */
  add(givenType: string, records: readonly AdRecord[]): void {
    const { clock, env, settings } = this.context;
    const ads = records.map((record): Advertised => {
      checkSize(charactersIn(record));
      const ad = ClassAd.fromRecord(record);
      const name = ad.string("Name");
      if (!name)
        throw new UserError({
          code: "nameless-ad",
          problem: "an ad has no Name",
          cure: 'give each ad a line Name = "..."',
        });
      const type = givenType.toLowerCase() === "generic" ? (ad.string("MyType") ?? givenType) : givenType;
      ad.assign({ MyType: type, LastHeardFrom: env.nowSeconds() });
      const lifetimeSeconds = ad.number("ClassAdLifetime", undefined, env);
      return {
        type,
        name,
        ad,
        expiresAtMs: clock.nowMs() + (lifetimeSeconds ? 1000 * lifetimeSeconds : settings.adLifetimeMs),
      };
    });
    for (const advertised of ads) this.ads.set(keyOf(advertised), advertised);
  }

  remove(advertised: Advertised): void {
    this.ads.delete(keyOf(advertised));
  }
}

function keyOf({ type, name }: Advertised): string {
  return `${type} ${name}`.toLowerCase();
}
