import { type ClassAd, type Environment, type Expr, evaluate, isTrue, printExpr } from "../languages/classad/index.ts";
import type { Config } from "../languages/config/index.ts";

/** A condition on a daemon's ad under which it stops, and is not started again. */
export interface ShutdownRule {
  readonly pace: "fast" | "graceful";
  readonly when: Expr;
  readonly reason: string;
}

const KNOBS = [
  ["DAEMON_SHUTDOWN_FAST", "fast"],
  ["DAEMON_SHUTDOWN", "graceful"],
] as const;

export function shutdownRulesOf(config: Config): ShutdownRule[] {
  return KNOBS.flatMap(([knob, pace]) => {
    const when = config.expr(knob);
    return when ? { pace, when, reason: `${knob} is true: ${printExpr(when)}` } : [];
  });
}

export function dueShutdown(
  rules: readonly ShutdownRule[],
  ads: readonly ClassAd[],
  env: Environment,
): ShutdownRule | undefined {
  return rules.find(({ when }) => ads.some((ad) => isTrue(evaluate(when, ad, undefined, env))));
}
