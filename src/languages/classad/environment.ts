/** All that evaluation may learn of the world outside the ads. */
export interface Environment {
  nowSeconds(): number;
  /** At least 0 and less than 1. */
  random(): number;
  /** For `userHome()`. */
  homeOf?(user: string): string | undefined;
  /** For `userMap()`: what the named map gives for `input`. */
  mapUser?(mapName: string, input: string): string | undefined;
  /** For `debug()`. */
  trace?(message: string): void;
}

export const SYSTEM_ENVIRONMENT: Environment = {
  nowSeconds: () => Math.floor(Date.now() / 1000),
  random: () => Math.random(),
};
