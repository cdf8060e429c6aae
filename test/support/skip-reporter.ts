// Lists the skipped tests of each file, with what `lacks` found missing. If KUNTUR_TEST_MAY_LACK is set, as in .ci/run,
// a skip fails the run unless that comma-separated list has everything that the file lacks.
export class SkipReporter {
  onInit(vitest) {
    this.vitest = vitest;
  }

  onTestRunEnd(modules) {
    const { logger, config } = this.vitest;
    const allowed = process.env.KUNTUR_TEST_MAY_LACK?.split(",").map((need) => need.trim());
    // Tests that `-t` leaves out count as skipped too.
    const isChosen = (test) =>
      !config.testNamePattern || config.testNamePattern.test(test.fullName.replaceAll(" > ", " "));
    for (const module of modules) {
      const skipped = [...module.children.allTests("skipped")].filter(isChosen);
      const lacking = module.meta().lacks ?? {};
      const needs = Object.keys(lacking);
      // So do those that a failed hook kept from running, and the hook's error says why.
      if (skipped.length === 0 || (needs.length === 0 && !module.ok())) continue;
      const isUnexpected = allowed && (needs.length === 0 || needs.some((need) => !allowed.includes(need)));
      const reason = needs.length > 0 ? `lacks ${Object.values(lacking).join("; ")}` : "gives no reason: use lacks()";
      logger.log(`${isUnexpected ? "UNEXPECTED SKIP" : "Skipped"}: ${module.relativeModuleId} ${reason}`);
      for (const test of skipped) logger.log(`    ${test.fullName}`);
      if (isUnexpected) process.exitCode = 1;
    }
  }
}
