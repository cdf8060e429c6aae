import { getOrAdd } from "./maps.ts";

/** Lets only a few tasks of each key run at once, so that whoever asks for much waits behind their own. */
export class Turns {
  private readonly lines = new Map<string, { running: number; waiting: (() => void)[] }>();

  constructor(private readonly mostAtOnce: number) {}

  async take<Result>(key: string, task: () => Promise<Result>): Promise<Result> {
    const line = getOrAdd(this.lines, key, () => ({ running: 0, waiting: [] }));
    if (line.running < this.mostAtOnce) line.running++;
    else await new Promise<void>((resolve) => line.waiting.push(resolve));
    try {
      return await task();
    } finally {
      const next = line.waiting.shift();
      if (next) next();
      else if (--line.running === 0) this.lines.delete(key);
    }
  }
}
