import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";

const ROOT = join(import.meta.dirname, "../..");
const MANUAL = readdirSync(join(ROOT, "docs")).filter((name) => name.endsWith(".md"));
const PAGES = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", ...MANUAL.map((name) => `docs/${name}`)];

const proseOf = (page) => readFileSync(join(ROOT, page), "utf8").replace(/^```[^]*?^```/gm, "");
const found = (page, pattern) => Array.from(proseOf(page).matchAll(pattern), ([, text]) => text);
const anchorsOf = (page) =>
  found(page, /^#+ (.*)/gm).map((title) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

test.each(PAGES)("the links and source paths of %s lead somewhere", (page) => {
  const brokenLinks = found(page, /\]\(([\w./#-]+)\)/g).filter((link) => {
    const [file, anchor] = link.split("#");
    const target = file ? join(dirname(page), file) : page;
    return !existsSync(join(ROOT, target)) || (anchor && !anchorsOf(target).includes(anchor));
  });
  const missingPaths = found(page, /`((?:src\/[\w./-]+)|(?:[\w-]+\/)+[\w-]+\.ts)`/g).filter(
    (path) => !existsSync(join(ROOT, path)) && !existsSync(join(ROOT, "src", path)),
  );
  expect([...brokenLinks, ...missingPaths]).toEqual([]);
});

test("the manual's index lists every page", () => {
  const listed = found("docs/README.md", /\]\(([\w-]+\.md)\)/g);
  expect(MANUAL.filter((name) => name !== "README.md" && !listed.includes(name))).toEqual([]);
});
