import { expect, test } from "vitest";
import { maskUrls, maskUrlsIn, publicAd } from "../../src/core/queue/secrets.ts";
import { ClassAd, exprField } from "../../src/languages/classad/index.ts";

test.each([
  ["http://me:hush@host/data", "http://host/data"],
  ["https://hush@host:8443/a@b", "https://host:8443/a@b"],
  ["s3://KEY:hu/sh?x@bucket/a", "s3://bucket/a"],
  ["ftp://me@lab:hush@[::1]:21/a", "ftp://[::1]:21/a"],
  ["https://host/a?token=hush&next=http://b/&sig=hush", "https://host/a?..."],
  ["https://host/a#access_token=hush", "https://host/a#..."],
  ["https://host/my file?token=hush and more", "https://host/my file?... and more"],
  ["Why? Cannot get 'http://me:hush@a/x?hush': refused", "Why? Cannot get 'http://a/x?...': refused"],
  ["a=http://me:hush@one/a;b=http://me:hush@two/b", "a=http://one/a;b=http://two/b"],
  ["docker://ubuntu:24.04@sha256:abc", "docker://ubuntu:24.04@sha256:abc"],
  ["mail me@lab? yes", "mail me@lab? yes"],
])("%s is shown as %s", (text, shown) => {
  expect(maskUrls(text)).toBe(shown);
  expect(maskUrls(shown)).toBe(shown);
  expect(maskUrlsIn({ details: [text], count: 1 })).toEqual({ details: [shown], count: 1 });
});

test("the largest ad is masked in linear time", () => {
  for (const piece of ["://a:", "://[", "?", ":// ?a"])
    expect(maskUrls(`x://me:hush@h/ ${piece.repeat(400_000)}`)).not.toContain("hush");
});

test("a job's public ad has no secret of its own or of its cluster, and the ad stays whole", () => {
  const template = ClassAd.fromRecord({
    ENVIRONMENT: "KEY=hush",
    Copy: exprField("Environment"),
    TransferInput: "http://me:hu,sh@a/x?hush,plain.txt",
    Arguments: "-Dag a.dag -insert_env 'A=1;B=hush'",
  });
  const job = ClassAd.fromRecord(
    { Env: "KEY=hush", Mirrors: { expr: String.raw`{"http://a/x?\"hush\\", "b"}` } },
    template,
  );
  const before = job.toRecord();
  expect(publicAd(job).toRecord()).toEqual({
    Copy: { expr: "Environment" },
    TransferInput: "http://a/x?...,plain.txt",
    Arguments: "-Dag a.dag -insert_env ...",
    Mirrors: { expr: expect.stringMatching(/^{ ?"http:\/\/a\/x\?\.\.\.", ?"b" ?}$/) },
  });
  expect(publicAd(job).evaluate("Copy")).toBeUndefined();
  expect(job.toRecord()).toEqual(before);
});
