import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { promisify } from "node:util";
import { gzip } from "node:zlib";
import { distFile } from "../os/system.ts";
import type { Routes } from "./api.ts";

/** All that scripts/build-console.js makes. No request names a path on disk. */
const TYPES = {
  "index.html": "text/html; charset=utf-8",
  "console.js": "text/javascript; charset=utf-8",
  "console.css": "text/css; charset=utf-8",
  "icon.svg": "image/svg+xml",
  "typeface.woff2": "font/woff2",
  "licences.txt": "text/plain; charset=utf-8",
};

interface Asset {
  readonly plain: Buffer;
  readonly zipped: Buffer;
  readonly tag: string;
}

async function load(name: string): Promise<Asset> {
  const plain = await readFile(distFile(`console/${name}`));
  const tag = `W/"${createHash("sha256").update(plain).digest("base64url")}"`;
  return { plain, zipped: await promisify(gzip)(plain), tag };
}

export const consoleRoutes: Routes = (app) => {
  for (const [name, type] of Object.entries(TYPES)) {
    let asset: Asset | undefined;
    app.get(name === "index.html" ? "/" : `/${name}`, { schema: { hide: true } }, async ({ headers }, reply) => {
      asset ??= await load(name);
      reply.headers({ etag: asset.tag, "cache-control": "no-cache", vary: "accept-encoding" });
      if (headers["if-none-match"] === asset.tag) return reply.code(304).send();
      reply.type(type);
      if (!/\bgzip\b/.test(headers["accept-encoding"] ?? "")) return reply.send(asset.plain);
      return reply.header("content-encoding", "gzip").send(asset.zipped);
    });
  }
};
