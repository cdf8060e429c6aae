import type { ReactNode } from "react";
import { Store, useStore } from "../data/store.ts";
import { duration, moment } from "./words.ts";

const tick = new Store(0);
setInterval(() => document.hidden || tick.set(tick.get() + 1), 1000);

/** The time that has passed since `at`, which keeps counting. */
export function Since({ at, suffix = "" }: { at: string; suffix?: string }): ReactNode {
  useStore(tick);
  return (
    <time dateTime={at} title={moment(at)}>
      {duration((Date.now() - Date.parse(at)) / 1000) + suffix}
    </time>
  );
}

export function Ago({ at }: { at: string }): ReactNode {
  return <Since at={at} suffix=" ago" />;
}
