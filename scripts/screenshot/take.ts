import { setTimeout as sleep } from "node:timers/promises";
import { launchBrowser, signInLink } from "../../test/support/browser.ts";
import { fillPool, startEmptyPool } from "./busy-pool.ts";

/** For the charts to have something to show. */
const HISTORY_MS = 120_000;

const site = await startEmptyPool();
const browser = await launchBrowser();
try {
  const asOperator = await fillPool(site);
  await sleep(HISTORY_MS);
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, deviceScaleFactor: 1.5 });
  await page.goto(await signInLink(site.head, asOperator));
  await page.locator(".cards").waitFor();
  await page.screenshot({ path: "docs/console.png", fullPage: true });
} finally {
  await browser.close();
  await site.stop();
}
